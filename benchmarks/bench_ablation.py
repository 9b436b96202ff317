"""The suite with each rewrite switched off in turn, at the configuration tuned with all on."""

import functools
import math
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import bench_suite
import harness
import results
import torch
from comparison.turns import ROUND_MS, interleaved
from rich.console import Console
from rich.progress import track
from rich.table import Table

import ninetoothed_spec
from ninetoothed_spec import operators
from ninetoothed_spec.operators import Launch
from ninetoothed_spec.passes import pipeline
from ninetoothed_spec.runtime.selection import CALLS_BEFORE_CONSTANTS
from ninetoothed_spec.workbench.timing import gpu_ms

# Constants hide what reciprocals buy, and padding what `loops` does. Without growth a
# kernel tunes again, so that comes last.
ABLATIONS = [
    *((step.name,) for step in pipeline.PIPELINE),
    *(("constants", "reciprocals"), ("padding", "loops")),
    ("growth",),
]


def cases() -> list[harness.Case]:
    """The suite, and two cases in which a tile repeats a value."""
    scalar = bench_suite.shapes((8192, 8192), (1,))
    bias = bench_suite.shapes((8192,), (8192, 256), (256, 8192))

    return [
        *bench_suite.cases(),
        harness.Case(19, "add, 8192x8192 and a scalar", operators.add, scalar),
        harness.Case(20, "addmm, 8192x256x8192", operators.addmm, bias),
    ]


def settled(launch: Launch, without: tuple[str, ...]) -> tuple[Callable[[], None], str]:
    """A new kernel that has been called until its layout counts as recurring, and its source."""
    kernel = launch.build(ninetoothed_spec.make, *launch.build_args).without(*without)
    run = functools.partial(kernel, *launch.args, **launch.kwargs)

    for _ in range(CALLS_BEFORE_CONSTANTS + 1):
        run()

    return run, ninetoothed_spec.explain(kernel, *launch.args, **launch.kwargs).source


def measure(case: harness.Case) -> Iterator[dict[str, Any]]:
    inputs = harness.inputs_of(case, "cuda")
    launch = case.operator.prepare(*inputs)
    by_source: dict[str, tuple[tuple[str, ...], Callable[[], None]]] = {}

    for names in [(), *ABLATIONS]:
        run, source = settled(launch, names)

        if source not in by_source:
            by_source[source] = names, run
            launch.output.fill_(math.nan)
            run()
            harness.check(case, f"without {names}", launch.output, inputs)

    rounds: dict[str, list[float]] = {source: [] for source in by_source}

    for source in interleaved(list(by_source), harness.ROUNDS):
        rounds[source].append(gpu_ms(by_source[source][1], **ROUND_MS))

    for source, (names, _) in by_source.items():
        yield {
            "case": case.number,
            "name": case.name,
            "without": list(names),
            "submitted_runtime_ms": statistics.median(rounds[source]),
            "source_bytes": len(source),
        }

    torch.cuda.empty_cache()


def main() -> None:
    parser = results.new_parser(__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=range(1, 21))
    options = parser.parse_args()
    results.require_gpu()
    document = results.Results("Ablation", options.output)
    chosen = [case for case in cases() if case.number in options.cases]

    with tempfile.TemporaryDirectory() as os.environ["NINETOOTHED_SPEC_CACHE_DIR"]:
        for case in track(chosen, "Measuring", console=Console(stderr=True)):
            for row in measure(case):
                document.add(row)

    table = Table("Without", "Time over that with all on, by case", title="Ablation")
    full = {r["case"]: r["submitted_runtime_ms"] for r in document.rows if not r["without"]}

    for names in ABLATIONS:
        rows = (row for row in document.rows if row["without"] == list(names))
        ratios = (f"{r['case']}: {r['submitted_runtime_ms'] / full[r['case']]:.2f}" for r in rows)
        table.add_row(" and ".join(names), ", ".join(ratios) or "no source changes")

    Console().print(table)


if __name__ == "__main__":
    main()
