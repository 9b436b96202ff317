"""The long mode: ``PYTHONPATH=tests python -m fuzz.long --calls 20000 --jobs 2``."""

import argparse
import collections
import itertools
import json
import math
import os
import pathlib
import tempfile
import time

import torch

SECONDS_BETWEEN_LINES = 60

TOTALS = ("kernels", "calls", "hits", "tuned", "examined", "failures")


def parse():
    parser = argparse.ArgumentParser(description="Compare random kernels with stock.")
    add = parser.add_argument
    add("--calls", type=int, default=20000, help="stop after this many")
    add("--seconds", type=float, default=math.inf, help="stop after this long")
    add("--failures", type=int, default=5, help="stop after this many")
    add("--jobs", type=int, default=1)
    add("--seed", type=int, default=0, help="of the first kernel")
    add("--output", type=pathlib.Path, help="write the counts here as JSON")
    add("--scripts", type=pathlib.Path, help="save each failure's script in this folder")
    add("--shrink-seconds", type=float, default=20, help="for each failure")
    add("--families", nargs="+", default=(), help="draw only these, such as `draw_folds`")
    add("--aot", action="store_true", help='build with `caller="cuda"`')
    add("--served", action="store_true", help="freeze kernels, and make sizes `constexpr`")
    add("--without-barriers", action="store_true", help="plant a fault that must be found")
    add(
        "--rehearse",
        choices=["interpret", "compile"],
        help="with no GPU, draw a GPU's programs, and interpret them or compile them for sm_90",
    )

    return parser.parse_args()


def prepare_environment(options):
    """Triton reads it on import. Gives whether the programs are drawn for a GPU."""
    os.environ["NINETOOTHED_SPEC"] = "strict"

    if options.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        os.environ["TRITON_INTERPRET"] = str(int(options.rehearse == "interpret"))
    elif not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"

    return bool(options.rehearse) or os.environ.get("TRITON_INTERPRET") != "1"


def report(seed, finding, settings, folder):
    from fuzz.programs import draw_for

    kind, message, script = finding
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"seed_{seed}.py"
    path.write_text(script or draw_for(seed, settings).text())
    print(f"Seed {seed} failed ({kind}): {message}\n  {path}", flush=True)

    return {"seed": seed, "kind": kind, "message": message}


def summarize(tally):
    from fuzz.reach import all_rewrites

    def group(prefix):
        return {k.removeprefix(prefix): n for k, n in tally.most_common() if k.startswith(prefix)}

    return {key: tally[key] for key in TOTALS} | {
        "fired": {name: tally[name] for name in all_rewrites()},
        "left_out": group("left out: "),
        "variants": group("variant: "),
        "served": group("served: "),
    }


def listed(counts):
    return ", ".join(f"{name} {count}" for name, count in counts.items())


def print_totals(tally, seconds):
    print(f"{seconds:.0f} s: {listed({key: tally[key] for key in TOTALS})}", flush=True)


def save(row, path):
    from ninetoothed_spec.workbench.document import header

    path.write_text(json.dumps(header(benchmark="Fuzzer") | {"results": [row]}, indent=2) + "\n")


def main():
    options, start = parse(), time.time()
    is_parallel = prepare_environment(options)

    from fuzz.scripts import Target
    from fuzz.workers import Settings, results

    target, deadline = Target(is_parallel, options.aot), start + options.seconds
    settings = Settings(
        *(target, options.without_barriers, options.shrink_seconds, deadline),
        *(options.families, options.served),
    )
    folder = options.scripts or pathlib.Path(tempfile.gettempdir(), f"fuzz_{os.getpid()}")
    tally, findings, last_line = collections.Counter(), [], start
    seeds = itertools.takewhile(
        lambda _: tally["calls"] < options.calls, itertools.count(options.seed)
    )

    for seed, counts, finding in results(seeds, options.jobs, settings):
        tally.update(counts)

        if finding is not None:
            tally["failures"] += 1
            findings.append(report(seed, finding, settings, folder))

        if tally["failures"] >= options.failures:
            break

        if time.time() > last_line + SECONDS_BETWEEN_LINES:
            last_line = time.time()
            print_totals(tally, last_line - start)

    summary, seconds = summarize(tally), round(time.time() - start)
    print_totals(tally, seconds)

    for key in ("left_out", "variants" if options.aot else "fired"):
        print(f"{key.replace('_', ' ')}: {listed(summary[key]) or 'none'}")

    if options.output is not None:
        row = {"name": "fuzz", "seed": options.seed, "seconds": seconds, "findings": findings}
        mode = {key: getattr(options, key) for key in ("aot", "without_barriers", "rehearse")}
        save(row | mode | summary, options.output)

    # A run that compared nothing shows nothing.
    raise SystemExit(tally["failures"] > 0 or tally["calls"] == 0)


if __name__ == "__main__":
    main()
