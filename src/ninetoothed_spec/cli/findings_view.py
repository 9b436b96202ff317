"""Prints findings for a person."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

_Row = dict[str, Any]

_COLOURS = {"accepted": "dim", "warning": "yellow", "failed": "bold red"}


def show(console: Console, findings: Sequence[_Row], unreviewed: Sequence[_Row] = ()) -> None:
    """A mistake that several launches of a kernel show is printed once. Failures come last."""
    kernels: dict[str, dict[str, None]] = collections.defaultdict(dict)

    for gap in unreviewed:
        kernels[gap["reason"]][gap["kernel"]] = None

    for reason, names in kernels.items():
        console.print(f"\nFindings may be missing for {', '.join(names)}: {reason}.", style="dim")

    for finding, count in _distinct(findings):
        _show_finding(console, finding, count)


def counted(findings: Sequence[_Row]) -> Text:
    counts = collections.Counter(finding["status"] for finding, _ in _distinct(findings))
    parts = (Text(f"{count} {status}", _COLOURS[status]) for status, count in counts.items())

    return Text.assemble("Findings: ", Text(", ").join(parts), ".")


def _distinct(findings: Sequence[_Row]) -> list[tuple[_Row, int]]:
    groups = collections.defaultdict(list)

    for finding in sorted(findings, key=lambda each: list(_COLOURS).index(each["status"])):
        groups[tuple(finding[key] for key in ("status", "kernel", "kind", "argument"))].append(
            finding
        )

    return [(group[0], len(group)) for group in groups.values()]


def _show_finding(console: Console, finding: _Row, count: int) -> None:
    status, kind, argument = (finding[key] for key in ("status", "kind", "argument"))
    sizes = ", ".join(f"{name} = {size}" for name, size in finding["block_sizes"].items())
    lines = [
        f"In the call ({finding['launch']})"
        + f" at {sizes}" * bool(sizes and kind != "block-size")
        + f", and in {count - 1} more" * (count > 1)
        + ":",
        finding["problem"] + ".",
        finding["change"] + ".",
        f"If it is intended: --accept {kind}:{argument}",
    ]
    console.print(
        f"\n{status}: {kind} in `{argument}` of {finding['kernel']}", style=_COLOURS[status]
    )

    if status != "accepted":
        console.print(Padding(Text("\n".join(lines)), (0, 0, 0, 2), expand=False))
