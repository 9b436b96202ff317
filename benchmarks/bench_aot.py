"""Suite cases 2 to 8 through AOT, beside the JIT and stock's AOT, and the time of a build."""

import concurrent.futures
import contextlib
import functools
import importlib
import multiprocessing
import os
import pathlib
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import bench_specialization
import bench_suite
import host
import ninetoothed
import results
import torch
from harness import MAX_ERROR, ROUNDS, Case, inputs_of, randn
from rich.console import Console
from rich.progress import track
from rich.table import Table

import ninetoothed_spec
from ninetoothed_spec.operators import Launch, elementwise, rows
from ninetoothed_spec.operators.operator import Make
from ninetoothed_spec.workbench.timing import gpu_ms

BLOCK_SIZE = 1024


def cases() -> list[Case]:
    return bench_suite.cases()[1:8]


def launch_of(case: Case, device: str) -> tuple[Launch, list[torch.Tensor]]:
    inputs = inputs_of(case, device)

    return case.operator.prepare(*inputs), list(inputs)


def name_of(case: Case) -> str:
    return f"{case.operator.name}_{launch_of(case, 'meta')[0].output.ndim}d"


def build(case: Case, make: Make, folder: pathlib.Path) -> Any:
    """The case's operator with a fixed block size, and the warps that suit its kind."""

    def make_aot(arrangement: Any, application: Any, tensors: Any) -> Any:
        for tensor in tensors:
            tensor.dtype = ninetoothed.float16 if tensor.ndim else ninetoothed.float32

        warps = 8 if case.operator is rows.rms_norm else 4

        return make(arrangement, application, tensors, "cuda", name_of(case), folder, warps)

    launch, _ = launch_of(case, "meta")

    with contextlib.ExitStack() as patches:
        for module in (elementwise, rows):
            patches.enter_context(mock.patch.object(module, "BLOCK_SIZE", BLOCK_SIZE))

        return launch.build(make_aot, *launch.build_args)


def build_with_stock(number: int, folder: pathlib.Path) -> None:
    (case,) = (case for case in cases() if case.number == number)
    build(case, ninetoothed.make, folder)


def cold_build(folder: pathlib.Path) -> dict[str, Any]:
    """A 2-D copy, with Triton's cache empty."""
    tensors = [ninetoothed.Tensor(2, dtype=ninetoothed.float16) for _ in range(2)]
    parts = (bench_specialization.arrangement, bench_specialization.identity_kernel, tensors)
    start = time.perf_counter()
    kernel = ninetoothed_spec.make(*parts, "cuda", "copy", folder)
    seconds = time.perf_counter() - start
    x, y = randn(64, 64), randn(64, 64)
    calls = [host.elapsed_ms(lambda: kernel(x, y), 2000) for _ in range(5)]

    if not torch.equal(x, y):
        raise SystemExit("The copy is wrong.")

    return {
        "name": "copy, 2-D",
        "build_ms": seconds * 1000,
        "variants": len(kernel.dispatch.programs),
        "call_ms": statistics.median(calls),
    }


def measure(case: Case, ours: Any, stock: Any) -> dict[str, Any]:
    launch, inputs = launch_of(case, "cuda")
    kernels = {"baseline": stock, "submitted": ours, "jit": launch.kernel(ninetoothed_spec.make)}
    runs: dict[str, Callable[[], Any]] = {
        name: functools.partial(kernel, *launch.args) for name, kernel in kernels.items()
    }
    samples: dict[str, list[float]] = {name: [] for name in (*runs, "eager")}

    for name, run in runs.items():
        run()
        launch.output.fill_(float("nan"))
        run()

        if not case.operator.error(launch.output, *inputs) < MAX_ERROR:
            raise SystemExit(f"{case.name}: `{name}` is wrong.")

    runs["eager"] = functools.partial(case.operator.reference, *inputs)

    for _ in range(ROUNDS):
        for name, run in runs.items():
            samples[name].append(gpu_ms(run))

    report = ninetoothed_spec.explain(ours, *launch.args)

    return {
        "case": case.number,
        "name": case.name,
        **host.summary(samples),
        "specialization_hit": report.hit,
        "variant_name": report.variant_name,
        "config": {"block_size": BLOCK_SIZE, **report.config},
    }


def main(scratch: pathlib.Path) -> None:
    parser = results.new_parser(__doc__)
    parser.add_argument(
        "--stock-dir",
        type=pathlib.Path,
        default=scratch / "stock",
        help="keep stock's builds here and reuse them, since each takes minutes",
    )
    options = parser.parse_args()
    results.require_gpu()
    document, console = results.Results("AOT", options.output), Console(stderr=True)
    document.add(row := cold_build(scratch))
    Console().print(row)

    distinct = {name_of(case): case for case in cases()}
    options.stock_dir.mkdir(parents=True, exist_ok=True)
    missing = [c for n, c in distinct.items() if not (options.stock_dir / f"{n}.so").exists()]
    context = multiprocessing.get_context("spawn")

    with concurrent.futures.ProcessPoolExecutor(mp_context=context) as pool:
        jobs = [pool.submit(build_with_stock, case.number, options.stock_dir) for case in missing]

        for job in track(jobs, "Building with stock", console=console):
            job.result()

    ours = {name: build(case, ninetoothed_spec.make, scratch) for name, case in distinct.items()}
    load = importlib.import_module("ninetoothed.aot")._load_launch_func
    table = Table("#", "Case", "Variant", "Stock AOT", "AOT", "JIT", "Eager", title="AOT (µs)")

    for case in track(cases(), "Measuring", console=console):
        name = name_of(case)
        document.add(row := measure(case, ours[name], load(name, options.stock_dir)))
        times = (row[f"{side}_runtime_ms"] for side in ("baseline", "submitted", "jit", "eager"))
        table.add_row(
            *(str(case.number), case.name, row["variant_name"]),
            *(f"{ms * 1000:.1f}" for ms in times),
        )

    Console().print(table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = os.environ["NINETOOTHED_SPEC_CACHE_DIR"] = folder
        main(pathlib.Path(folder))
