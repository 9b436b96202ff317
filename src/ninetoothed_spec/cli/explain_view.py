"""Prints the results of ``explain``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from ninetoothed_spec.cli import findings_view, output
from ninetoothed_spec.cli.overview import Column, Row, overview, shares
from ninetoothed_spec.remarks import Remark

_LEGEND = (
    "Share is of an estimated time, not a measured one: 2 µs a call, plus its bytes at 2.5 TB/s "
    "or, for a product, the tuner's rough cost."
)


def show(rows: Sequence[Row], has_details: bool) -> None:
    console = output.console()
    ranked = sorted(rows, key=_total_ms, reverse=True)

    if len(rows) > 1:
        columns = (
            Column("Share", shares(rows, _total_ms)),
            Column("Variant", _variant, is_text=True),
            Column("Advice", lambda row: str(len(row["advice"]) or "")),
        )
        console.print(overview(ranked, columns))
        console.print(_LEGEND)

    if has_details or len(rows) == 1:
        for row in ranked:
            _show_details(console, row)
    else:
        console.print("--details or --kernel TEXT shows the advice, the remarks and the source.")

    # A wrong result matters more than any of the above, so it needs no request.
    gaps = [gap for row in ranked for gap in row["unreviewed"] if has_details or len(rows) == 1]
    findings_view.show(console, [finding for row in ranked for finding in row["findings"]], gaps)


def _total_ms(row: Row) -> float:
    return float(row["estimated_ms"] * (row["calls"] or 1))


def _variant(row: Row) -> Text:
    return Text(row["variant_name"], "" if row["specialization_hit"] else "yellow")


def _show_details(console: Console, row: Row) -> None:
    def section(title: str, *parts: Any) -> None:
        if parts:
            console.print(title, style="bold")

        for part in parts:
            console.print(Padding(part, (0, 0, 0, 2), expand=False))

    config = ", ".join(f"{name} = {value}" for name, value in row["config"].items())
    calls = f"; {row['calls']} call{'s' * (row['calls'] > 1)}" if row["calls"] else ""
    remarks = sorted((Remark(**remark) for remark in row["remarks"]), key=lambda r: not r.fired)

    console.rule(Text(f"{row['kernel']}: {row['variant_name']}", "bold"))
    section("Launch", row["launch"] + calls, config + " (not tuned)" * (not row["is_tuned"]))
    section("Guard", *["; ".join(row["guard"])] * bool(row["guard"]))
    console.print(_counts(row))
    section("Remarks", *(Text(str(r), "" if r.fired else "yellow") for r in remarks))
    previous = None

    for step in row["passes"] or ():
        if step["source"] == previous:
            console.print(f"After {step['name']}: no change", style="bold")
        else:
            section(f"After {step['name']}", _highlighted(step["source"]))

        previous = step["source"]

    if row["specialization_hit"] and previous is None:
        section("Source", _highlighted(row["source"].rpartition("\ndef launch_")[0]))

    section("Stock's source", Text(row["stock_path"], overflow="fold"))
    section("To go faster", *(f"{line}." for line in row["advice"] or ["Nothing found"]))
    console.print()


def _highlighted(module: str) -> Syntax:
    kernel = module.split("\n\n\n", 1)[-1].strip()

    return Syntax(kernel, "python", word_wrap=True, background_color="default", theme="ansi_dark")


def _counts(row: Row) -> Table:
    table = Table("Count", "Stock", "Specialized")

    for name, before in row["baseline_counts"].items():
        table.add_row(name, str(before), str(row["submitted_counts"][name]))

    for name in ("divisions", "loads", "stores") if row["ptx"] else ():
        table.add_row(f"PTX {name}", *(_ptx_cell(side, name) for side in row["ptx"].values()))

    return table


def _ptx_cell(summary: dict[str, Any], name: str) -> str:
    if "error" in summary or name == "divisions":
        return str(summary.get("error") or summary[name])

    return ", ".join(f"{count} of {width} B" for width, count in summary[name].items()) or "0"
