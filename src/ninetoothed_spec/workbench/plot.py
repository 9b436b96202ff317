"""Draws the results of ``bench``."""

from __future__ import annotations

import itertools
import pathlib
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

COLOURS = {"stock": "#9aa0a6", "specialized": "#1a73e8", "pytorch": "#e8710a"}

_PANEL_INCHES = (5.5, 2.6)


@matplotlib.rc_context({"text.parse_math": False, "font.size": 9})
def draw(rows: Sequence[dict[str, Any]], path: pathlib.Path) -> None:
    """A panel of times for each launch, and beside it the sweep if there is one."""
    columns = 1 + any(row["sweep"] for row in rows)
    width, height = _PANEL_INCHES
    figure = Figure((width * columns, height * len(rows)), layout="constrained")

    for row, panels in zip(rows, figure.subplots(len(rows), columns, squeeze=False)):
        _draw_times(panels[0], row)

        if columns > 1:
            _draw_sweep(panels[1], row["sweep"] or [])

    figure.savefig(path, dpi=130)


def _draw_times(panel: Any, row: dict[str, Any]) -> None:
    times = {name: each for name, each in row["times"].items() if "error" not in each}

    for place, (name, each) in enumerate(times.items()):
        gpu = panel.barh(place - 0.14, each["gpu_ms"] * 1000, 0.5, color=COLOURS[name])
        host = panel.barh(place + 0.26, each["host_ms"] * 1000, 0.2, color=COLOURS[name], alpha=0.4)
        label = f"GPU {each['gpu_ms'] * 1000:.1f}, {each['of_ceiling']:.0%} of the ceiling"
        panel.bar_label(gpu, [label], padding=3)
        panel.bar_label(host, fmt="host %.1f", padding=3, fontsize=7)

    title = textwrap.shorten(f"{row['kernel']}({row['launch']})", 60)
    panel.set(yticks=range(len(times)), yticklabels=list(times), xlabel="µs", title=title)
    panel.margins(x=0.7)
    panel.invert_yaxis()


def _draw_sweep(panel: Any, sweep: Sequence[dict[str, Any]]) -> None:
    timed = sorted((p for p in sweep if p["gpu_ms"]), key=lambda point: point["num_warps"])
    blocks = sorted({tuple(point["block_sizes"].values()) for point in timed})

    for warps, group in itertools.groupby(timed, lambda point: point["num_warps"]):
        points = sorted(
            (blocks.index(tuple(p["block_sizes"].values())), p["gpu_ms"]) for p in group
        )
        places, times = zip(*points)
        panel.plot(
            places,
            [ms * 1000 for ms in times],
            marker="o",
            label=f"{warps} warp{'s' * (warps > 1)}",
        )

    labels = ["x".join(map(str, block)) or "fixed" for block in blocks]
    panel.set_xticks(range(len(blocks)), labels, rotation=30, ha="right")
    panel.set(xlabel="block size", ylabel="GPU µs", ylim=(0, None))

    if timed:
        # The worst configurations would flatten the rest.
        fastest, slowest = (pick(p["gpu_ms"] for p in timed) * 1000 for pick in (min, max))
        panel.set_ylim(top=min(slowest * 1.1, fastest * 4))
        panel.legend(fontsize=7)
