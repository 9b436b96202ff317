"""The host's time for one warmed call, on tensors so small that the GPU keeps up."""

import functools
import itertools
import timeit
from collections.abc import Callable
from typing import Any

import bench_specialization
import host
import ninetoothed
import results
import torch
from bench_suite import shapes
from harness import MAX_ERROR, Case, inputs_of, randn
from rich.console import Console
from rich.progress import track
from rich.table import Table

import ninetoothed_spec
from ninetoothed_spec.operators import add, matmul

CALLS, ROUNDS = 2000, 9

QUEUED = 100
"""So few calls fit the driver's queue, and none waits."""


def copy(input: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(input)


def measure(case: Case, eager: Callable[..., Any]) -> dict[str, Any]:
    inputs = inputs_of(case, "cuda")
    launch = case.operator.prepare(*inputs)
    kernel = launch.kernel(case.make)
    contenders = {
        "baseline": functools.partial(launch.kernel(ninetoothed.make), *launch.args),
        "submitted": functools.partial(kernel, *launch.args),
        "eager": functools.partial(eager, *inputs, out=launch.output),
    }
    times = host.race(contenders, CALLS, ROUNDS)

    for name in ("baseline", "submitted"):
        launch.output.fill_(float("nan"))
        contenders[name]()

        if not case.operator.error(launch.output, *inputs) < MAX_ERROR:
            raise SystemExit(f"{case.name}: `{name}` is wrong.")

    report = ninetoothed_spec.explain(kernel, *launch.args)

    return {
        "case": case.number,
        "name": case.name,
        **times,
        "specialization_hit": report.hit,
        "variant_name": report.variant_name,
    }


def padded_product() -> dict[str, Any]:
    """Three launches and two buffers. The GPU falls behind, so the clock does not wait for it."""
    inputs = [randn(2049, 2049) for _ in range(2)]
    launch = matmul.prepare(*inputs)
    kernel = launch.kernel(ninetoothed_spec.make)
    contenders = {
        "baseline": functools.partial(launch.kernel(ninetoothed.make), *launch.args),
        "submitted": functools.partial(kernel, *launch.args),
        "eager": functools.partial(torch.mm, *inputs, out=launch.output),
    }
    samples: dict[str, list[float]] = {name: [] for name in contenders}

    for _, (name, run) in itertools.product(range(ROUNDS), contenders.items()):
        host.elapsed_ms(run, 3)
        samples[name].append(timeit.timeit(run, number=QUEUED) * 1000 / QUEUED)

    launch.output.fill_(float("nan"))
    kernel(*launch.args)
    report = ninetoothed_spec.explain(kernel, *launch.args)

    if not matmul.error(launch.output, *inputs) < MAX_ERROR:
        raise SystemExit("The padded product is wrong.")

    if not any(remark.fired and remark.pass_name == "padding" for remark in report.remarks):
        raise SystemExit("The product was not padded.")

    return {
        "name": "mm, 2049^3, padded",
        **host.summary(samples),
        "specialization_hit": report.hit,
        "variant_name": report.variant_name,
    }


def main() -> None:
    options = results.new_parser(__doc__).parse_args()
    results.require_gpu()
    document = results.Results("Launch", options.output)
    cases: list[tuple[Case, Callable[..., Any]]] = [
        (Case(0, "add, 2x16x256", add, shapes((2, 16, 256), (2, 16, 256))), torch.add),
        *((case, copy) for case in bench_specialization.cases()),
    ]
    table = Table("Case", "Hit", "Stock", "Spec", "Eager", "Speed-up", title="One call (µs)")

    for case, eager in track(cases, "Measuring", console=Console(stderr=True)):
        document.add(row := measure(case, eager))
        times = (row[f"{name}_runtime_ms"] for name in ("baseline", "submitted", "eager"))
        table.add_row(
            *(case.name, str(row["specialization_hit"])),
            *(f"{ms * 1000:.1f}" for ms in times),
            f"{row['speedup']:.2f}",
        )

    document.add(row := padded_product())
    Console().print(table)
    Console().print(f"{row['name']}: {row['submitted_runtime_ms'] * 1000:.1f} µs")


if __name__ == "__main__":
    main()
