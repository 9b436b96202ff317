"""Checks, times and records benchmark cases."""

from __future__ import annotations

import concurrent.futures
import functools
import itertools
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ninetoothed
import results
import torch
import triton
from rich.console import Console
from rich.progress import track
from rich.table import Table

import ninetoothed_spec
from ninetoothed_spec.metrics import measure
from ninetoothed_spec.operators import Launch, Operator
from ninetoothed_spec.operators.operator import Make
from ninetoothed_spec.runtime.selection import CALLS_BEFORE_CONSTANTS
from ninetoothed_spec.workbench.document import has_gpu
from ninetoothed_spec.workbench.timing import gpu_ms

ROUNDS = 3

MAX_ERROR = 2e-3
"""For fp16, and for fp32 through tf32, which has as many bits. bf16 has three fewer."""

DTYPE_NAMES = {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float32: "fp32"}

_SHARDS = 4

Empty = Callable[..., torch.Tensor]


@dataclass(frozen=True)
class Case:
    """:param inputs: Builds the inputs from a function that makes a tensor of a shape."""

    number: int
    name: str
    operator: Operator
    inputs: Callable[[Empty], Sequence[torch.Tensor]]
    make: Make = ninetoothed_spec.make
    dtype: torch.dtype = torch.float16


def main(title: str, cases: Callable[[], Sequence[Case]]) -> None:
    """:param cases: A top-level function, so that compiling processes can call it too."""
    parser = results.new_parser(title)
    numbers = [case.number for case in cases()]
    parser.add_argument("--cases", type=int, nargs="+", choices=numbers, default=numbers)
    parser.add_argument("--jobs", type=int, default=1, help="processes that compile ahead")
    options = parser.parse_args()
    record(title, cases, options.cases, options.jobs, results.Results(title, options.output))


def record(
    title: str,
    cases: Callable[[], Sequence[Case]],
    numbers: Sequence[int],
    jobs: int,
    document: results.Results,
) -> None:
    chosen = [case for case in cases() if case.number in numbers]
    on_gpu = has_gpu()
    console = Console(stderr=True)

    if on_gpu and jobs > 1:
        _compile_ahead(cases, numbers, jobs, console)

    # Stock tunes in this process, and so must the plugin.
    with tempfile.TemporaryDirectory() as os.environ["NINETOOTHED_SPEC_CACHE_DIR"]:
        for case in track(chosen, "Measuring", console=console):
            document.add(_measure(case, on_gpu))

    Console().print(_table(title, document.rows))


def randn(*shape: int, device: str = "cuda", dtype: torch.dtype = torch.float16) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device=device)


def inputs_of(case: Case, device: str) -> Sequence[torch.Tensor]:
    return case.inputs(functools.partial(randn, device=device, dtype=case.dtype))


def check(case: Case, name: str, result: torch.Tensor, inputs: Sequence[torch.Tensor]) -> float:
    """The relative error of a contender's result, unless it is too large."""
    error = case.operator.error(result, *inputs)

    if not error < MAX_ERROR * (8 if case.dtype is torch.bfloat16 else 1):
        raise SystemExit(f"{case.name}: `{name}` is off by {error:.2g}.")

    return error


def _new_stock_kernel(launch: Launch) -> Any:
    # Stock's source holds this counter, and Triton's cache is keyed on the source.
    ninetoothed.Tensor.num_instances = 0

    return launch.build(ninetoothed.make, *launch.build_args)


def _contenders(
    case: Case, inputs: Sequence[torch.Tensor]
) -> dict[str, Callable[[], torch.Tensor]]:
    launch = case.operator.prepare(*inputs)
    stock = _new_stock_kernel(launch)
    torch.compiler.reset()
    compiled = torch.compile(lambda *args: case.operator.reference(*args), dynamic=False)

    def run(kernel: Any) -> torch.Tensor:
        kernel(*launch.args, **launch.kwargs)

        return launch.output

    return {
        "baseline": functools.partial(run, stock),
        "submitted": functools.partial(run, launch.kernel(case.make)),
        "eager": lambda: case.operator.reference(*inputs),
        "compiled": lambda: compiled(*inputs),
    }


def _measure(case: Case, on_gpu: bool) -> dict[str, Any]:
    inputs = inputs_of(case, "cuda" if on_gpu else "meta")
    launch = case.operator.prepare(*inputs)
    kernel = launch.kernel(case.make)
    samples: dict[str, list[float]] = {
        name: [] for name in ("baseline", "submitted", "eager", "compiled", "copy")
    }
    errors = {}

    if on_gpu:
        contenders = _contenders(case, inputs)

        for name, run in contenders.items():
            # The first calls tune and specialize, and may write the output with other code.
            for _ in range(CALLS_BEFORE_CONSTANTS):
                run().fill_(float("nan"))

            errors[name] = check(case, name, run(), inputs)

        contenders["copy"] = copy_of([*inputs, launch.output])

        for _, (name, run) in itertools.product(range(ROUNDS), contenders.items()):
            samples[name].append(gpu_ms(run))

    times = {name: statistics.median(ms) if ms else None for name, ms in samples.items()}
    report = ninetoothed_spec.explain(kernel, *launch.args, **launch.kwargs)
    baseline, submitted = times["baseline"], times["submitted"]

    return {
        "case": case.number,
        "name": case.name,
        **{f"{name}_runtime_ms": time for name, time in times.items()},
        "speedup": baseline / submitted if baseline and submitted else None,
        "specialization_hit": report.hit,
        "variant_name": report.variant_name,
        "config": report.config,
        "baseline_counts": dict(measure(report.stock_source)),
        "submitted_counts": dict(measure(report.source)),
        "relative_errors": errors,
        "rounds_ms": samples,
    }


def copy_of(tensors: Sequence[torch.Tensor]) -> Callable[[], torch.Tensor]:
    """A device copy that moves as many bytes as the tensors hold."""
    size = sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors) // 2
    source = torch.randint(256, (size,), dtype=torch.uint8, device=tensors[0].device)
    target = torch.empty_like(source)

    return lambda: target.copy_(source)


def _compile_ahead(
    cases: Callable[[], Sequence[Case]], numbers: Sequence[int], jobs: int, console: Console
) -> None:
    """Fill the caches of stock and Inductor, which compile one kernel at a time."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    parts = [("compiled", 0), *(("baseline", shard) for shard in range(_SHARDS))]
    context = multiprocessing.get_context("spawn")

    with concurrent.futures.ProcessPoolExecutor(jobs, context, _skip_timing) as pool:
        futures = [pool.submit(_compile, cases, n, *part) for n in numbers[::-1] for part in parts]

        for future in track(futures, "Compiling", console=console):
            future.result()


_turns = itertools.count()


def _skip_timing() -> None:
    """Make the tuners of this process run every ``_SHARDS``-th candidate, once."""

    def run_in_turn(run: Callable[[], None], quantiles: Sequence[float]) -> list[float]:
        turn = next(_turns)

        if turn % _SHARDS:
            return [float("inf")] * len(quantiles)

        run()

        return [float(turn)] * len(quantiles)

    triton.runtime.driver.active.get_benchmarker = lambda: run_in_turn


def _compile(cases: Callable[[], Sequence[Case]], number: int, side: str, shard: int) -> None:
    global _turns

    _turns = itertools.count(shard)
    case = next(case for case in cases() if case.number == number)
    inputs = inputs_of(case, "cuda")

    if side == "compiled":
        _contenders(case, inputs)[side]()
    else:
        # A new kernel, since one that this process has tuned would compile nothing.
        launch = case.operator.prepare(*inputs)
        _new_stock_kernel(launch)(*launch.args, **launch.kwargs)

    torch.cuda.empty_cache()


def _table(title: str, rows: Sequence[dict[str, Any]]) -> Table:
    times = {
        "Stock": "baseline",
        "Spec": "submitted",
        "Eager": "eager",
        "Compiled": "compiled",
        "Copy": "copy",
    }
    table = Table(
        "#", "Case", "Variant", *times, "Speed-up", "Masks", "Strides", title=f"{title} (µs)"
    )

    for result in rows:
        before, after = result["baseline_counts"], result["submitted_counts"]
        runtimes = (result[f"{key}_runtime_ms"] for key in times.values())
        table.add_row(
            *(str(result[key]) for key in ("case", "name", "variant_name")),
            *("-" if ms is None else f"{ms * 1000:.1f}" for ms in runtimes),
            "-" if result["speedup"] is None else f"{result['speedup']:.2f}",
            *(f"{before[key]}→{after[key]}" for key in ("mask_expr_count", "stride_expr_count")),
        )

    return table
