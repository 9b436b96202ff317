"""Prints the results of ``bench``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ninetoothed_spec.cli import output
from ninetoothed_spec.cli.overview import Column, Row, overview, shares
from ninetoothed_spec.workbench.agreement import OWNERS

_RANKS = {
    "time": ("total_ms", "Ranked by the GPU's time over all calls."),
    "gain": ("gain_ms", "Ranked by what is left to gain."),
}

_VERDICTS = {"passed": ("ok", ""), "failed": ("WRONG", "bold red"), "unchecked": ("?", "yellow")}


def show(document: dict[str, Any], rank: str, has_details: bool) -> None:
    console, rows, (key, legend) = output.console(), document["results"], _RANKS[rank]
    ranked = sorted(rows, key=lambda row: row[key] or 0, reverse=True)

    if len(rows) > 1:
        console.print(overview(ranked, _columns(rows)))
        console.print(
            f"{legend} Share and Gain are parts of the total, "
            f"{sum(row['total_ms'] or 0 for row in rows):.3f} ms. Gain is what the GPU's ceiling "
            "would save. Speed is against stock."
        )

    if has_details or len(rows) == 1:
        for row in ranked:
            _show_details(console, row)
    else:
        _show_footnotes(console, ranked)

    console.print(
        f"\nOn {document['hardware']['gpu']}. Ceilings are a large copy and product there."
    )


def _columns(rows: Sequence[Row]) -> list[Column]:
    return [
        Column("GPU µs", lambda row: _rate(row["total_ms"] and _ours(row)["gpu_ms"] * 1000)),
        Column("Share", shares(rows, lambda row: row["total_ms"])),
        Column("Gain", shares(rows, lambda row: row["gain_ms"], lambda row: row["total_ms"])),
        Column("Speed", _speed),
        Column("Check", _verdict),
    ]


def _ours(row: Row) -> Any:
    return row["times"]["specialized"]


def _is_cut(row: Row) -> bool:
    return bool(row["stock_tuning"] and row["stock_tuning"]["is_cut"])


def _speed(row: Row) -> str:
    return f"{'*' * _is_cut(row)}{row['speedup']:.2f}" if row["speedup"] else ""


def _verdict(row: Row) -> Text:
    return (
        Text("ERROR", "bold red")
        if "error" in _ours(row)
        else Text(*_VERDICTS[row["check"]["status"]])
    )


def _show_footnotes(console: Console, rows: Sequence[Row]) -> None:
    if any(map(_is_cut, rows)):
        console.print("* Stock's tuner was cut short, so stock may be faster: see --stock-seconds.")

    for row in rows:
        for problem in _problems(row):
            console.print(f"{row['kernel']}({row['launch']}): {problem}", style=problem.style)

    console.print("--details or --kernel TEXT shows each side's times and rates.")


def _problems(row: Row) -> Iterator[Text]:
    for name, each in row["times"].items():
        if "error" in each:
            yield Text(f"{name} failed: {each['error']}", "red")

    if row["check"]["status"] == "failed":
        yield Text(f"Wrong result: {row['check']['detail']}.", "red")
    elif row["check"]["status"] == "unchecked" and "error" not in _ours(row):
        yield Text(f"The result was not checked: {row['check']['detail']}.", "yellow")

    if not row["bytes_are_counted"] and "error" not in _ours(row):
        yield Text("Its accesses could not be followed, so GB/s counts whole tensors.", "yellow")


def _show_details(console: Console, row: Row) -> None:
    config = ", ".join(f"{name} = {value}" for name, value in row["config"].items())
    speedup = f", {row['speedup']:.2f} times as fast as stock" if row["speedup"] else ""
    console.print(f"\n{row['kernel']}({row['launch']})", style="bold")
    console.print(f"{row['variant_name']} ({config}){speedup}")
    console.print(_times(row))

    if row["check"]["status"] == "passed":
        owners = (OWNERS[side] for side in row["check"]["errors"])
        console.print(f"The result matches {' and '.join(owners)}.")

    if _is_cut(row):
        console.print(
            "Stock's tuner was cut short after {tried} of {configs} configurations, so stock may "
            "be faster: see --stock-seconds.".format(**row["stock_tuning"])
        )

    for problem in _problems(row):
        console.print(problem)

    if row["sweep"]:
        console.print(_sweep(row["sweep"]))


def _times(row: Row) -> Table:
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
