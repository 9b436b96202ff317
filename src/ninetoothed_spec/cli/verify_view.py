"""Prints the document of ``verify`` for a person."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ninetoothed_spec.cli import findings_view, output

_Row = dict[str, Any]

_COLOURS = {"passed": "green", "interpreted": "green", "failed": "bold red", "skipped": "dim"}

_JUDGES = {"reference": "the reference", "pytorch": "PyTorch", "stock": "stock"}


def show(document: dict[str, Any]) -> None:
    console, rows = output.console(), document["results"]

    for (kernel, launch), cells in _grouped(rows, "kernel", "launch").items():
        console.print(f"\n{kernel}({launch})" if launch else f"\n{kernel}", style="bold")
        console.print(_matrix(cells))

    for name, variants in document["unreached_variants"].items():
        if variants:
            console.print(f"\nNo cell ran these variants of {name}: {', '.join(variants)}.")

    # Failures come last, where a reader of a log looks first.
    unfinished = sorted((r for r in rows if r["cause"]), key=lambda r: r["status"] == "failed")

    for (status, cause), cells in _grouped(unfinished, "status", "cause").items():
        _show_cause(console, status, cause, cells)

    findings_view.show(console, document["findings"], document["unreviewed"])

    for change, cells in (document["changes"] or {}).items():
        console.print(f"\n{change.replace('_', ' ').capitalize()}: {len(cells)}", style="bold")

        for cell in cells:
            console.print(f"  {_name(cell)}: {cell['was']} → {cell['status']}", soft_wrap=True)

    counts = ", ".join(
        f"{count} {status}" for status, count in document["summary"].items() if count
    )
    versions = ", ".join(f"{name} {text}" for name, text in document["versions"].items() if text)
    place = document["hardware"]["gpu"] or "Triton's interpreter"
    console.print(f"\n{counts or 'No cell'} on {place} ({versions}).")

    if document["findings"]:
        console.print(findings_view.counted(document["findings"]))


def _grouped(rows: Iterable[_Row], *fields: str) -> dict[tuple[Any, ...], list[_Row]]:
    groups = collections.defaultdict(list)

    for row in rows:
        groups[tuple(row[field] for field in fields)].append(row)

    return groups


def _name(cell: _Row) -> str:
    return f"{cell['kernel']} at {cell['shape']}, {cell['dtype']}, {cell['layout']}"


def _matrix(cells: Sequence[_Row]) -> Table:
    """A line for each shape and layout, so that it fits 80 columns."""
    dtypes = [dtype for (dtype,) in _grouped(cells, "dtype")]
    against = "stock" if cells[0]["launch"] else "pytorch"
    against = "reference" if any("reference" in cell["errors"] for cell in cells) else against
    table = Table("Shape", "Layout", *dtypes, box=None, padding=(0, 0, 0, 2))
    table.caption = f"MERE/MARE against {_JUDGES[against]}"
    table.caption_justify = "right"

    for (shape, layout), line in _grouped(cells, "shape", "layout").items():
        texts = {cell["dtype"]: _status(cell, against) for cell in line}
        table.add_row(shape, layout, *(texts.get(dtype, "") for dtype in dtypes))

    return table


def _status(cell: _Row, against: str) -> Text:
    text = Text(cell["status"], _COLOURS.get(cell["status"], "yellow"))

    if errors := cell["errors"].get(against):
        numbers = (
            f"{error:.0e}".replace("e-0", "e-") if error else "0" for error in errors.values()
        )
        text.append(" " + "/".join(numbers), "not bold default")

    return text


def _show_cause(console: Console, status: str, cause: str, cells: Sequence[_Row]) -> None:
    kernels = ", ".join(kernel for (kernel,) in _grouped(cells, "kernel"))
    console.print(f"\n{len(cells)} {status}: {cause}", style=_COLOURS.get(status), soft_wrap=True)

    if status != "failed":
        detail = f"; {_name(cells[0])}: {cells[0]['detail']}" if cells[0]["detail"] else ""
        console.print(f"  in {kernels}{detail}", soft_wrap=True)

        return

    for first, *others in _grouped(cells, "kernel").values():
        detail = f": {first['detail']}" if first["detail"] else ""
        more = f" (and {len(others)} more cells)" * bool(others)
        console.print(f"  {_name(first)}{detail}{more}\n    {first['reproducer']}", soft_wrap=True)
