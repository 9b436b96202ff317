"""``ninetoothed-spec bench``: how far is each kernel from the hardware's limit?"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import importlib.util
import pathlib
from collections.abc import Sequence
from typing import Any

from rich.table import Table

from ninetoothed_spec.cli import output, targets
from ninetoothed_spec.workbench import examples
from ninetoothed_spec.workbench.compiler import Compiler
from ninetoothed_spec.workbench.document import has_gpu, header
from ninetoothed_spec.workbench.errors import CommandError, one_line
from ninetoothed_spec.workbench.measurement import measure

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def run(options: argparse.Namespace) -> int:
    targets.check(options)
    plot = _plot_path(options.plot) if options.plot else None

    if not has_gpu():
        raise CommandError(
            "`bench` needs a CUDA GPU, and kernels run on the interpreter here. "
            "`explain --ptx` shows divisions and load widths without one."
        )

    found = targets.of_options(options, examples.real_device())

    rows, is_cut_short = [], False

    with contextlib.closing(Compiler()) as compiler:
        try:
            for build in output.tracked(found.builders, "Timing", found.names):
                rows.append(measure(build(), compiler, options.sweep))
        except RuntimeError as error:
            # Out of memory, or a fault after which the GPU takes no more work.
            output.say(
                f"ninetoothed-spec: `{found.names[len(rows)]}` ended the run ({one_line(error)})."
            )
            is_cut_short = True

    document = header(command="bench") | {"failure": found.failure, "results": rows}
    output.print_json(document) if options.json else _show(document)

    if plot is not None and rows:
        importlib.import_module("ninetoothed_spec.workbench.plot").draw(rows, plot)

    has_errors = any("error" in row["times"]["specialized"] for row in rows)

    return targets.status_after(found, has_errors or is_cut_short)


def _plot_path(path: pathlib.Path) -> pathlib.Path:
    """Checked before the work, so that a bad one costs none of it."""
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise CommandError(
            f"--plot takes a file ending in {', '.join(_PLOT_SUFFIXES)}, not {path}."
        )

    if not path.parent.is_dir():
        raise CommandError(f"--plot cannot write to {path.parent}, which is no folder.")

    if importlib.util.find_spec("matplotlib") is None:
        raise CommandError("--plot needs matplotlib. Run `pip install matplotlib`.")

    return path.resolve()


def _show(document: dict[str, Any]) -> None:
    console = output.console()

    for row in document["results"]:
        config = ", ".join(f"{name} = {value}" for name, value in row["config"].items())
        speedup = f", {row['speedup']:.2f} times as fast as stock" if row["speedup"] else ""
        console.print(f"\n{row['kernel']}({row['launch']})", style="bold")
        console.print(f"{row['variant_name']} ({config}){speedup}")
        console.print(_times(row))

        for name, each in row["times"].items():
            if "error" in each:
                console.print(f"{name} failed: {each['error']}", style="red")

        if row["sweep"]:
            console.print(_sweep(row["sweep"]))

    console.print(
        f"\nOn {document['hardware']['gpu']}. Ceilings are a large copy and product there."
    )


def _times(row: dict[str, Any]) -> Table:
    units = {"gb_per_s": "GB/s"} | ({"tflop_per_s": "TFLOP/s"} if row["flops"] else {})
    table = _numbers("", "Host µs", "GPU µs", *units.values(), "Of ceiling")

    for name, each in row["times"].items():
        if "error" not in each:
            times = (f"{each[key] * 1000:.1f}" for key in ("host_ms", "gpu_ms"))
            rates = (_rate(each[key]) for key in units)
            table.add_row(name, *times, *rates, f"{each['of_ceiling']:.0%}")

    table.add_row("ceiling", "", "", *(_rate(row["ceilings"][key]) for key in units), style="dim")

    return table


def _rate(value: float | None) -> str:
    return "" if value is None else f"{value:.{0 if value >= 100 else 1}f}"


def _sweep(points: Sequence[dict[str, Any]]) -> Table:
    times = {(tuple(p["block_sizes"].values()), p["num_warps"]): p["gpu_ms"] for p in points}
    blocks, warps = (sorted(set(axis)) for axis in zip(*times))
    best = min(filter(None, times.values()), default=None)
    table = _numbers("Block size", *(f"{count} warp{'s' * (count > 1)}" for count in warps))
    table.caption = "GPU µs, * the fastest"

    for block in blocks:
        line = (times.get((block, count)) for count in warps)
        cells = (f"{'*' * (ms == best)}{ms * 1000:.1f}" if ms else "-" for ms in line)
        table.add_row("x".join(map(str, block)) or "fixed", *cells)

    return table


def _numbers(first: str, *others: str) -> Table:
    table = Table(first)

    for name in others:
        table.add_column(name, justify="right")

    return table
