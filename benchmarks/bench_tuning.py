"""What new shapes and first calls cost, and how good the staged search's winner is."""

import concurrent.futures
import functools
import multiprocessing
import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import host
import ninetoothed
import results
import torch
import triton
from harness import MAX_ERROR, randn
from rich.console import Console

import ninetoothed_spec
from ninetoothed_spec import operators
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.operators import linear
from ninetoothed_spec.tally import TALLY
from ninetoothed_spec.tuning import tuner
from ninetoothed_spec.tuning.search import Stopwatch
from ninetoothed_spec.tuning.space import Space
from ninetoothed_spec.workbench.timing import gpu_ms

WIDTH, SIDE = 2048, 4096


def lengths(name: str) -> dict[str, Any]:
    """One operator at 500 lengths, in random order."""
    operator, tokens = operators.OPERATORS[name], randn(1, 4096, WIDTH)
    compiled: list[str] = []
    triton.knobs.runtime.jit_post_compile_hook = lambda fn, **_: compiled.append(
        fn.jit_function.src
    )
    times, launched = [], set()

    for length in random.Random(0).sample(range(1, 4097), 500):
        x = tokens[:, :length]
        inputs = {"add": (x, x), "silu": (x,), "rms_norm": (x, tokens[0, 0])}[name]
        launch = operator.prepare(*inputs)
        kernel = launch.kernel(ninetoothed_spec.make)
        times.append(host.elapsed_ms(functools.partial(kernel, *launch.args)))
        launched.add(ninetoothed_spec.explain(kernel, *launch.args).source)

        if not operator.error(launch.output, *inputs) < MAX_ERROR:
            raise SystemExit(f"{name} is wrong at length {length}.")

    return {
        "name": f"{name}, 500 lengths",
        "median_first_call_ms": statistics.median(times),
        "total_ms": sum(times),
        "variants_built": len(set(compiled)),
        "variants_launched": len(launched),
        "compilations": len(compiled),
        "tunings": TALLY["tunings"],
    }


def new_matmul() -> Any:
    """With NineToothed's default bounds, and warps and stages left open."""
    blocks = {f"BLOCK_SIZE_{axis}": ninetoothed.block_size() for axis in "MNK"}
    tensors = [ninetoothed.Tensor(2) for _ in range(3)]

    with mock.patch.multiple(linear, create=False, **blocks):
        return ninetoothed_spec.make(linear.arrangement, linear.matmul_kernel, tensors)


def first_matmul(name: str) -> dict[str, Any]:
    args = [randn(SIDE, SIDE) for _ in range(3)]
    start = time.perf_counter()
    kernel = new_matmul()
    made = time.perf_counter()
    first_call = host.elapsed_ms(lambda: kernel(*args))

    if not operators.matmul.error(args[2], *args[:2]) < MAX_ERROR:
        raise SystemExit("The product is wrong.")

    return {
        "name": name,
        "make_ms": (made - start) * 1000,
        "first_call_ms": first_call,
        "tunings": TALLY["tunings"],
        "config": ninetoothed_spec.explain(kernel, *args).config,
    }


def against_exhaustive() -> dict[str, Any]:
    """Stock's block sizes, with 4 and 8 warps and 2 to 7 stages wherever those fit."""
    args = [randn(SIDE, SIDE) for _ in range(3)]
    kernels = {"staged": new_matmul(), "exhaustive": new_matmul().without()}
    tried: list[Schedule] = []

    def try_all(space: Space, *rest: Any) -> dict[Schedule, float]:
        stopwatch: Stopwatch = rest[-2]
        tried.extend(c for c in space.schedules if c.num_warps in (4, 8) and c.num_stages > 1)
        leaders = list(ranked(tried, stopwatch(tried)))[:8]

        return ranked(leaders, stopwatch(leaders, is_final=True))

    kernels["staged"](*args)

    with tempfile.TemporaryDirectory() as os.environ["NINETOOTHED_SPEC_CACHE_DIR"]:
        with mock.patch.object(tuner, "search", try_all):
            search_time = host.elapsed_ms(lambda: kernels["exhaustive"](*args))

        configs = {name: ninetoothed_spec.explain(k, *args).config for name, k in kernels.items()}

    runs = {name: functools.partial(kernel, *args) for name, kernel in kernels.items()}
    runs["eager"] = functools.partial(torch.mm, *args[:2], out=args[2])
    rounds = [[gpu_ms(run) for run in runs.values()] for _ in range(7)]

    return {
        "name": "matmul, staged against exhaustive",
        **{f"{name}_runtime_ms": statistics.median(ms) for name, ms in zip(runs, zip(*rounds))},
        "exhaustive_search_ms": search_time,
        "exhaustive_candidates": len(tried),
        "configs": configs,
    }


def ranked(configs: Sequence[Schedule], times: Sequence[float]) -> dict[Schedule, float]:
    return dict(sorted(zip(configs, times), key=lambda pair: pair[1]))


def in_new_process(task: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    context = multiprocessing.get_context("spawn")

    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        return pool.submit(task).result()


def main() -> None:
    parser = results.new_parser(__doc__)
    parser.add_argument("--no-exhaustive", action="store_true", help="skip the slowest part")
    options = parser.parse_args()
    results.require_gpu()
    document = results.Results("Tuning", options.output)
    tasks: list[Callable[[], dict[str, Any]]] = [
        functools.partial(first_matmul, "matmul, cold"),
        functools.partial(first_matmul, "matmul, second process"),
        *(functools.partial(lengths, name) for name in ("add", "silu", "rms_norm")),
        *[against_exhaustive] * (not options.no_exhaustive),
    ]

    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = os.environ["NINETOOTHED_SPEC_CACHE_DIR"] = folder

        for task in tasks:
            document.add(row := in_new_process(task))
            Console().print(row)


if __name__ == "__main__":
    main()
