"""A decoder's first token, with PyTorch's operators or ntops'. ``bench_startup.py`` starts it."""

import argparse
import json
import time

STARTED = time.perf_counter()

import torch  # noqa: E402
from serving.model import Decoder, Size, Weights, prefill  # noqa: E402
from serving.operator_sets import CONTENDERS, EAGER  # noqa: E402

import ninetoothed_spec  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", choices=["eager", "ntops"])
    parser.add_argument("--load", help="a file from `save_cache`")
    parser.add_argument("--save", help="call `save_cache` at the end")
    parser.add_argument("--imports-only", action="store_true", help="only fill the bytecode cache")
    options, start = parser.parse_args(), time.perf_counter()
    ops = CONTENDERS[options.operators].load()

    if options.imports_only:
        return

    imported = time.perf_counter()
    decoder, prompt = Decoder(Weights(Size())), prefill(1, Size.first_prompt)
    torch.cuda.synchronize()
    ready = time.perf_counter()

    if options.load:
        ninetoothed_spec.load_cache(options.load)

    found = decoder.forward(ops, prompt).to("cpu")
    end = time.perf_counter()

    if options.save:
        ninetoothed_spec.save_cache(options.save)

    expected = decoder.forward(EAGER, prompt)
    parts = {
        "torch": start - STARTED,
        "imports": imported - start,
        "weights": ready - imported,
        "token": end - ready,
    }
    times = {
        f"{name}_ms": seconds * 1000 for name, seconds in {**parts, "total": end - STARTED}.items()
    }
    print(json.dumps(times | {"relative_error": found.error(expected)}))


if __name__ == "__main__":
    main()
