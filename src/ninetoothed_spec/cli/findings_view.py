"""Prints the findings about a launch for a person."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

_COLOURS = {"failed": "bold red", "warning": "yellow", "accepted": "dim"}


def paragraphs(findings: Sequence[dict[str, Any]]) -> Iterator[RenderableType]:
    for finding in findings:
        status, kind, argument = (finding[key] for key in ("status", "kind", "argument"))
        sizes = ", ".join(f"{name} = {size}" for name, size in finding["block_sizes"].items())
        at = f", at {sizes}" * bool(sizes and kind != "block-size")
        lines = [finding["problem"] + ".", finding["change"] + "."]

        yield Text(f"{status}: {kind} in `{argument}`{at}", _COLOURS[status])

        if status != "accepted":
            text = "\n".join([*lines, f"If it is intended: --accept {kind}:{argument}"])

            yield Padding(Text(text), (0, 0, 0, 2), expand=False)
