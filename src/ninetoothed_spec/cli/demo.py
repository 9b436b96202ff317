"""``ninetoothed-spec demo``: a few operators, before and after."""

from __future__ import annotations

import argparse
import functools
import textwrap

import ninetoothed
import torch
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table

import ninetoothed_spec
from ninetoothed_spec.compat.pytorch import accelerator, device_module
from ninetoothed_spec.compat.settings import is_interpreting
from ninetoothed_spec.metrics import measure
from ninetoothed_spec.operators import add, rms_norm, silu
from ninetoothed_spec.workbench.timing import gpu_ms

# Each operator's input shapes on the interpreter, then on a GPU.
_EXAMPLES = (
    (add, [(2, 4, 8, 16)] * 2, [(32, 64, 128, 128)] * 2),
    (silu, [(31, 33)], [(8191, 8193)]),
    (rms_norm, [(2, 4, 128), (128,)], [(8, 2048, 4096), (4096,)]),
)

_COUNTS = {
    "Masks": "mask_expr_count",
    "Compares": "mask_complexity",
    "Strides": "stride_expr_count",
    "Div/mod": "div_mod_count",
}

_MAX_ERROR = 2e-3

_STOCK_EXCERPT = 480


def run(options: argparse.Namespace) -> int:
    console = Console(highlight=False)
    on_gpu = not is_interpreting()
    device, dtype = (accelerator(), torch.float16) if on_gpu else ("cpu", torch.float32)
    place = device_module().get_device_name() if on_gpu else "Triton's interpreter (no times)"
    times = ["Stock µs", "Spec µs", "PyTorch µs"] * on_gpu
    table = Table("Operator", "Result", *_COUNTS, *times, title=f"Stock → specialized, on {place}")
    all_match = True

    for operator, small, large in _EXAMPLES:
        shapes = large if on_gpu else small
        inputs = [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]
        launch = operator.prepare(*inputs)
        runs = [
            functools.partial(launch.run, ninetoothed.make),
            functools.partial(launch.run, ninetoothed_spec.make),
            functools.partial(operator.reference, *inputs),
        ]

        with console.status(f"Running {operator.name}"):
            matches = operator.error(launch.run(ninetoothed_spec.make), *inputs) < _MAX_ERROR
            medians = [gpu_ms(r) for r in runs if on_gpu]

        report = ninetoothed_spec.explain(launch.kernel(ninetoothed_spec.make), *launch.args)
        console.rule(f"{operator.name} {'x'.join(map(str, shapes[0]))}: {report.variant_name}")
        _show_sources(console, report)

        before, after = measure(report.stock_source), measure(report.source)
        all_match &= matches
        table.add_row(
            operator.name,
            "matches PyTorch" if matches else "[red]WRONG",
            *(f"{before[key]} → {after[key]}" for key in _COUNTS.values()),
            *(f"{milliseconds * 1000:.0f}" for milliseconds in medians),
        )

    console.print(table)

    return 0 if all_match else 1


def _show_sources(console: Console, report: ninetoothed_spec.Report) -> None:
    longest = max(report.stock_source.splitlines(), key=len)
    console.print(f"Before: {len(report.stock_source):,} characters. The longest line starts:")
    console.print(textwrap.shorten(longest, _STOCK_EXCERPT), style="dim", markup=False)

    if report.hit:
        kernel = report.source.split("\n\n\n")[1]
        console.print("\nAfter:")
        console.print(Syntax(kernel, "python", word_wrap=True, background_color="default"))

    console.print()
