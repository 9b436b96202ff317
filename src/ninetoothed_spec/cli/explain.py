"""``ninetoothed-spec explain``: the code that each launch gets, and why."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from ninetoothed_spec.cli import output, targets
from ninetoothed_spec.compiler.build import sources_by_pass
from ninetoothed_spec.metrics import measure
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.report import report_of
from ninetoothed_spec.workbench import ptx
from ninetoothed_spec.workbench.advice import advise
from ninetoothed_spec.workbench.compiler import Compiler
from ninetoothed_spec.workbench.document import header
from ninetoothed_spec.workbench.subject import Subject


def run(options: argparse.Namespace) -> int:
    targets.check(options)
    found = targets.of_options(options, device="meta")

    with contextlib.closing(Compiler()) as compiler:
        rows = [
            _explained(build(), compiler if options.ptx else None, options.passes)
            for build in output.tracked(found.builders, "Explaining", found.names, options.ptx)
        ]

    if options.json:
        output.print_json(header(command="explain") | {"failure": found.failure, "results": rows})
    else:
        for row in rows:
            _show(output.console(), row)

    sides = (side for row in rows for side in (row["ptx"] or {}).values())

    return targets.status_after(found, any("error" in side for side in sides))


def _explained(subject: Subject, compiler: Compiler | None, by_pass: bool) -> dict[str, Any]:
    probe = subject.probe()
    bound = probe.bound(recurs=subject.recurs)
    report, variant = report_of(subject.handle, bound.program), probe.variant(recurs=subject.recurs)
    summaries, passes = None, None

    if compiler is not None:
        sides = {"stock": probe.stock(), "specialized": bound}
        compiled = {side: compiler.compile(probe, each) for side, each in sides.items()}
        summaries = {
            side: {"error": each.error} if each.error else ptx.summarize(each.ptx)
            for side, each in compiled.items()
        }

    if by_pass:
        steps = sources_by_pass(variant) if variant and report.hit else ()
        passes = [{"name": name, "source": source} for name, source in steps]

    return {
        "kernel": subject.name,
        "launch": subject.describe(),
        "calls": subject.calls,
        "specialization_hit": report.hit,
        "variant_name": report.variant_name,
        "config": report.config,
        "is_tuned": probe.tuned is not None,
        "guard": report.guard,
        "baseline_counts": dict(measure(report.stock_source)),
        "submitted_counts": dict(measure(report.source)),
        "remarks": [dataclasses.asdict(remark) for remark in report.remarks],
        "advice": advise(probe, subject.recurs),
        "source": report.source,
        "stock_path": subject.handle.stock.path,
        "ptx": summaries,
        "passes": passes,
    }


def _show(console: Console, row: dict[str, Any]) -> None:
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
    section(
        "To go faster", *(f"{line}." for line in row["advice"] or ["The layout blocks nothing"])
    )
    console.print()


def _highlighted(module: str) -> Syntax:
    kernel = module.split("\n\n\n", 1)[-1].strip()

    return Syntax(kernel, "python", word_wrap=True, background_color="default", theme="ansi_dark")


def _counts(row: dict[str, Any]) -> Table:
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
