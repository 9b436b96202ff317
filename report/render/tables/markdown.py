"""Writes a table, a paragraph, a figure, and the line that says where figures come from."""

import textwrap
from collections.abc import Iterable, Sequence

from data import Row, document, micros


def table(
    head: Sequence[str], lines: Iterable[Sequence[object]], text: Sequence[int] = (0,)
) -> str:
    """:param text: The columns that are not numbers."""
    rule = ["---" if index in text else "--:" for index in range(len(head))]

    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in (head, rule, *lines))


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)


def source_of(name: str) -> str:
    found = document(name)
    place = found["hardware"].get("gpu") or "no GPU"
    labels = {"torch": "PyTorch", "triton": "Triton", "python": "Python"}
    versions = (f"{label} {found['versions'][key]}" for key, label in labels.items())

    return f"[`{name}.json`]({name}.json): {found['date']}, {place}, {', '.join(versions)}."


def with_source(name: str, *parts: str) -> str:
    return "\n\n".join([*parts, source_of(name)])


def times(row: Row, *sides: str, digits: int = 0) -> list[str]:
    return [f"{micros(row, side):.{digits}f}" for side in sides]


def figure(row: Row, field: str, scale: float = 1, digits: int = 2) -> str:
    """Empty for what was not measured."""
    return "" if row.get(field) is None else f"{row[field] * scale:,.{digits}f}"
