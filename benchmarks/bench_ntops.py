"""The kernels of the ntops operator library, which must be installed.

The set `suite` has the suite's cases, in fp16. `main` has reductions, norms, windows and copies,
and `other` has those at other shapes. Both also have products, convolutions and attention, which
run only when named: `--cases P` for ntops', and `--cases O` for the example operators'. For ntops'
products, stock gets 3 stages and at most 12 tilings, since with ntops' own it tunes for minutes.
"""

import dataclasses
import importlib
import json
import pathlib
from collections.abc import Callable
from typing import Any

import bench_suite
import harness
import ninetoothed
import results
import torch
from comparison import command, summary
from comparison.cases import CASES, DEFAULT, SERIES
from comparison.cases.base import SETS
from comparison.cases.products import PRODUCT_BLOCKS
from harness import Case

from ninetoothed_spec.operators import Launch, Operator, linear
from ninetoothed_spec.operators.operator import Make

BLOCK_SIZE = ninetoothed.block_size()

WINDOW = {"stride": 1, "padding": 1, "dilation": 1}

TF32 = 1


def in_both_dims(**numbers: int) -> dict[str, int]:
    return {f"{name}_{dim}": number for name, number in numbers.items() for dim in "hw"}


def of_ntops(
    operator: Operator,
    module: str,
    premake: dict[str, Any],
    options: dict[str, int],
    arguments: Callable[..., tuple[Any, ...]],
) -> Operator:
    """``operator`` with ntops' kernel, whose ``arguments`` follow from those of its own."""

    def build(make: Make) -> Any:
        return make(
            *importlib.import_module(f"ntops.kernels.{module}").premake(**premake), **options
        )

    def prepare(*inputs: torch.Tensor) -> Launch:
        launch = operator.prepare(*inputs)

        return Launch(build, (), launch.output, arguments(*launch.args))

    return dataclasses.replace(operator, prepare=prepare)


def cases() -> list[Case]:
    tiled, staged = {"block_size": BLOCK_SIZE}, {"num_stages": linear.NUM_STAGES}
    pooling = in_both_dims(kernel_size=3, stride=2, padding=1, dilation=1)
    kernels: dict[int, tuple[str, dict[str, Any], dict[str, int], Callable[..., Any]]] = {
        10: ("add", {"ndim": 4, **tiled}, {}, lambda x, z, y: (x, z, 1, y)),
        11: ("add", {"ndim": 2, **tiled}, {}, lambda x, z, y: (x, z, 1, y)),
        12: (
            "rotary_position_embedding",
            {"ndim": 4, "interleaved": False},
            {"num_warps": 1},
            lambda *args: args,
        ),
        13: ("max_pool2d", {**pooling, **tiled}, {}, lambda *args: args),
        14: ("softmax", {"ndim": 2, "dim": -1, **tiled}, {}, lambda *args: args),
        16: ("mm", PRODUCT_BLOCKS, staged, lambda *args: (*args, TF32)),
        17: (
            "conv2d",
            {**in_both_dims(**WINDOW), **PRODUCT_BLOCKS},
            staged,
            lambda x, weight, y: (x, weight, weight.new_zeros(len(weight)), y, TF32),
        ),
        18: (
            "scaled_dot_product_attention",
            {"with_kv_cache": False, "block_size_m": 128, "block_size_n": 64},
            staged,
            lambda q, k, v, y, *_: (q, k, v, q, False, q.size(-1) ** -0.5, y, False, 1),
        ),
    }

    return [
        dataclasses.replace(case, operator=of_ntops(case.operator, *kernels[case.number]))
        for case in bench_suite.cases()
        if case.number in kernels
    ]


def print_summary(rows: list[dict[str, Any]]) -> int:
    """Gives the exit status."""
    rows = [row for row in rows if "label" in row]

    if rows:
        print(*summary.lines(rows), sep="\n")

    return int(any(any(summary.problems(row)) for row in rows))


def main() -> int:
    parser = results.new_parser(__doc__)
    in_suite = [str(case.number) for case in cases()]
    add = parser.add_argument
    add("--sets", nargs="+", choices=("suite", *SETS), help="default: suite, or main for R1 and on")
    add("--cases", nargs="+", choices=(*in_suite, *CASES, *SERIES), help="R is R1 and on")
    add("--jobs", type=int, default=1, help="processes that compile ahead")
    add("--show", type=pathlib.Path, metavar="JSON", help="print an earlier run of main or other")
    command.add_options(parser)
    options = parser.parse_args()

    if options.show:
        return print_summary(json.loads(options.show.read_bytes())["results"])

    sets = options.sets or ["suite", *["main"] * bool(options.cases)]
    named = options.cases or [*in_suite, *DEFAULT]
    chosen = [label for name in named for label in SERIES.get(name, [name])]
    numbers = [int(number) for number in in_suite if number in chosen and "suite" in sets]
    sets = [name for name in SETS if name in sets]
    labels = [label for label in CASES if label in chosen and sets]

    if not numbers and not labels:
        parser.error("none of these cases is in these sets")

    for name in ("dtypes", "columns", "ablate", "retune", "seconds", "rehearse"):
        if not labels and getattr(options, name) != parser.get_default(name):
            parser.error(f"--{name} is for the sets {' and '.join(SETS)}")

    document = results.Results("ntops", options.output)

    if numbers:
        harness.record("ntops", cases, numbers, options.jobs, document)

    if labels:
        command.run(options, sets, labels, document)

    return print_summary(document.rows)


if __name__ == "__main__":
    raise SystemExit(main())
