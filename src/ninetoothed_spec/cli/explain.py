"""``ninetoothed-spec explain``: the code that each launch gets, and why."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
from typing import Any

from ninetoothed_spec.cli import explain_view, findings, output, targets
from ninetoothed_spec.compiler.build import sources_by_pass
from ninetoothed_spec.metrics import measure
from ninetoothed_spec.report import report_of
from ninetoothed_spec.workbench import ptx, work
from ninetoothed_spec.workbench.advice import advise
from ninetoothed_spec.workbench.compiler import Compiler
from ninetoothed_spec.workbench.document import header
from ninetoothed_spec.workbench.review import QUICK
from ninetoothed_spec.workbench.subject import Subject


def run(options: argparse.Namespace) -> int:
    targets.check(options)
    found = targets.of_options(options, device="meta")

    with contextlib.closing(Compiler()) as compiler:
        rows = targets.rows_of(
            found, "Explaining", lambda subject: _explained(subject, compiler, options), options.ptx
        )

    if options.json:
        output.print_json(header(command="explain") | {"failure": found.failure, "results": rows})
    else:
        explain_view.show(rows, any((options.details, options.kernel, options.ptx, options.passes)))

    sides = (side for row in rows for side in (row["ptx"] or {}).values())
    has_errors = any("error" in side for side in sides)

    return targets.status_after(found, has_errors or len(rows) < len(found.names))


def _explained(subject: Subject, compiler: Compiler, options: argparse.Namespace) -> dict[str, Any]:
    probe = subject.probe()
    bound = probe.bound(recurs=subject.recurs)
    report, variant = report_of(subject.handle, bound.program), probe.variant(recurs=subject.recurs)
    summaries, passes = None, None

    if options.ptx:
        sides = {"stock": probe.stock(), "specialized": bound}
        compiled = {side: compiler.compile(probe, each) for side, each in sides.items()}
        summaries = {
            side: {"error": each.error} if each.error else ptx.summarize(each.ptx)
            for side, each in compiled.items()
        }

    if options.passes:
        steps = sources_by_pass(variant) if variant and report.hit else ()
        passes = [{"name": name, "source": source} for name, source in steps]

    return {
        "kernel": subject.name,
        "launch": subject.describe(),
        "shapes": work.shapes_used(probe),
        "calls": subject.calls,
        "estimated_ms": work.estimated_ms(probe),
        "specialization_hit": report.hit,
        "variant_name": report.variant_name,
        "config": report.config,
        "is_tuned": probe.tuned is not None,
        "guard": report.guard,
        "baseline_counts": dict(measure(report.stock_source)),
        "submitted_counts": dict(measure(report.source)),
        "remarks": [dataclasses.asdict(remark) for remark in report.remarks],
        "advice": advise(subject, compiler),
        **findings.of_launch(subject, QUICK, options.accept),
        "source": report.source,
        "stock_path": subject.handle.stock.path,
        "ptx": summaries,
        "passes": passes,
    }
