"""The table with which ``explain`` and ``bench`` open: one line for each launch."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from ninetoothed_spec.workbench.notation import shape_text

Row = dict[str, Any]
"""One of a command's JSON results."""

_Amount = Callable[[Row], float | None]

_SHAPES_SHOWN = 2


class Column(NamedTuple):
    """:param is_text: Whether it may be cut to fit the terminal. A number never is."""

    title: str
    cell: Callable[[Row], str | Text]
    is_text: bool = False


def overview(rows: Sequence[Row], own: Sequence[Column]) -> Table:
    """:param own: The command's columns, which follow those that name a launch."""
    names = _short_names([row["kernel"] for row in rows])
    columns = [
        Column("Kernel", lambda row: names[row["kernel"]], is_text=True),
        Column("Shapes", _shapes, is_text=True),
        *[Column("Calls", lambda row: str(row["calls"]))] * any(row["calls"] for row in rows),
        *own,
    ]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))

    for title, _, is_text in columns:
        table.add_column(title, justify="left" if is_text else "right", no_wrap=not is_text)

    for row in rows:
        table.add_row(*(Text.assemble(column.cell(row), no_wrap=True) for column in columns))

    return table


def shares(
    rows: Sequence[Row], part: _Amount, whole: _Amount | None = None
) -> Callable[[Row], str]:
    """Gives a row's ``part`` as a percentage of the sum of ``whole``, or else of all the parts."""
    total = sum((whole or part)(row) or 0 for row in rows)

    return lambda row: "" if (amount := part(row)) is None else f"{amount / total:.0%}"


def _shapes(row: Row) -> str:
    return " ".join(list(dict.fromkeys(map(shape_text, row["shapes"].values())))[:_SHAPES_SHOWN])


def _short_names(names: Sequence[str]) -> dict[str, str]:
    """Without the packages that all share, and the ``application`` that says nothing."""
    packages = zip(*(name.split(".")[:-2] for name in names))
    shared = len(list(itertools.takewhile(lambda words: len(set(words)) == 1, packages)))

    return {name: name.split(".", shared)[-1].removesuffix(".application") for name in names}
