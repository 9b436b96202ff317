"""The long mode: ``PYTHONPATH=tests python -m fuzz.long --calls 20000 --jobs 2``."""

import argparse
import collections
import concurrent.futures
import itertools
import json
import multiprocessing
import os
import pathlib
import traceback

import torch

KERNELS_PER_BATCH = 3


def batch(seed):
    from fuzz.run import fuzz

    try:
        return fuzz(KERNELS_PER_BATCH, seed)
    except Exception:
        print(f"Seed {seed} failed.\n{traceback.format_exc()}", flush=True)

        return collections.Counter(failures=1)


def save(tally, seed, path):
    from ninetoothed_spec.passes.pipeline import PIPELINE
    from ninetoothed_spec.workbench.document import header

    rewrites = [*(step.name for step in PIPELINE), "constants", "padding"]
    row = {"name": "fuzz", "seed": seed, "fired": {name: tally[name] for name in rewrites}}
    row |= {key: tally[key] for key in ("calls", "hits", "failures")}
    path.write_text(json.dumps(header(benchmark="Fuzzer") | {"results": [row]}, indent=2) + "\n")


def main():
    parser = argparse.ArgumentParser(description="Compare random kernels with stock.")
    parser.add_argument("--calls", type=int, default=20000, help="stop after this many")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0, help="of the first batch")
    parser.add_argument("--output", type=pathlib.Path, help="write the counts here as JSON")
    options = parser.parse_args()
    os.environ["NINETOOTHED_SPEC"] = "strict"

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"

    seeds, tally = itertools.count(options.seed), collections.Counter(failures=0)
    context = multiprocessing.get_context("spawn")

    with concurrent.futures.ProcessPoolExecutor(options.jobs, context) as pool:
        running = {pool.submit(batch, next(seeds)) for _ in range(options.jobs)}

        while running:
            done, running = concurrent.futures.wait(running, return_when="FIRST_COMPLETED")

            for future in done:
                tally.update(future.result())
                print(dict(tally), flush=True)

                if tally["calls"] < options.calls and tally["failures"] < 5:
                    running.add(pool.submit(batch, next(seeds)))

    if options.output is not None:
        save(tally, options.seed, options.output)

    raise SystemExit(tally["failures"] > 0)


if __name__ == "__main__":
    main()
