"""``ninetoothed-spec verify``: is each kernel right on awkward inputs?"""

from __future__ import annotations

import argparse
import collections
import contextlib
import hashlib
import os
import pathlib
import re
import shlex
from collections.abc import Sequence
from typing import Any
from unittest import mock

from ninetoothed_spec.cli import findings, output, targets, verify_script, verify_view
from ninetoothed_spec.workbench import examples, history, matrix
from ninetoothed_spec.workbench.capacity import is_gpu_lost
from ninetoothed_spec.workbench.checks import check
from ninetoothed_spec.workbench.compiler import Compiler
from ninetoothed_spec.workbench.document import header
from ninetoothed_spec.workbench.errors import CommandError
from ninetoothed_spec.workbench.outcome import STATUSES, Outcome
from ninetoothed_spec.workbench.review import THOROUGH


def run(options: argparse.Namespace) -> int:
    targets.check(options)
    # Before the work, so that a bad path costs none of it.
    old = history.read(options.compare) if options.compare else None

    if options.keep:
        options.keep = options.keep.resolve()
        options.keep.mkdir(parents=True, exist_ok=True)

    axes = matrix.Axes(options.shape, options.dtype, options.layout)

    if options.script is None:
        if options.reference is not None:
            raise CommandError("--reference is for a script. An operator has a reference already.")

        found, launches = targets.Targets([], []), verify_script.Launches()
        names = examples.operator_names(options.op)
        cells = [cell for name in names for cell in matrix.cells_of_operator(name, axes)]
    else:
        found, launches = verify_script.record(options)
        cells = list(matrix.cells_of_script(launches, axes))

    subjects = [subject for subject, _ in launches]
    reviews = [
        findings.of_launch(subject, THOROUGH, options.accept)
        for subject in output.tracked(subjects, "Reviewing", [each.name for each in subjects])
    ]
    mistakes = [finding for review in reviews for finding in review["findings"]]
    rows = _checked(cells, options)
    counts = collections.Counter(row["status"] for row in rows)

    if counts["skipped"] == len(rows) and not mistakes:
        reason = rows[0]["cause"] if rows else "`launched` has only the script's shape and dtype"

        raise CommandError(f"Nothing could be checked: {reason}.")

    document = header(command="verify") | {
        "failure": found.failure,
        "summary": {status: counts[status] for status in STATUSES},
        "changes": None if old is None else history.changes(old, rows),
        "unreached_variants": verify_script.unreached_variants(launches, rows),
        "findings": mistakes,
        "unreviewed": [gap for review in reviews for gap in review["unreviewed"]],
        "results": rows,
    }
    output.print_json(document) if options.json else verify_view.show(document)

    has_failed = any(each["status"] == "failed" for each in (*rows, *mistakes))

    return targets.status_after(found, has_failed)


def _checked(cells: Sequence[matrix.Cell], options: argparse.Namespace) -> list[dict[str, Any]]:
    rows, is_lost = [], False

    # A fault in the library must fail its cell, not hide behind stock.
    with (
        mock.patch.dict(os.environ, NINETOOTHED_SPEC="strict"),
        contextlib.closing(Compiler()) as compiler,
    ):
        for cell in output.tracked(cells, "Verifying", [cell.kernel for cell in cells]):
            if is_lost:
                outcome = Outcome(cause="an earlier cell left the GPU unusable")
            else:
                outcome = check(cell, None if options.no_compile else compiler)
                is_lost = outcome.status == "failed" and is_gpu_lost()

            rows.append(_row(cell, outcome, options))

    return rows


def _row(cell: matrix.Cell, outcome: Outcome, options: argparse.Namespace) -> dict[str, Any]:
    command = ["ninetoothed-spec", "verify"]
    command += [f"--{axis}={getattr(cell, axis)}" for axis in ("shape", "dtype", "layout")]

    if options.script is None:
        command += [f"--op={cell.kernel}"]
    else:
        command += [f"--kernel={cell.kernel}", f"--limit={options.limit}"]
        command += [f"--reference={options.reference}"] * (options.reference is not None)
        command += [options.script, *options.arguments]

    return {
        **{field: getattr(cell, field) for field in history.KEY},
        **{name: value for name, value in vars(outcome).items() if name != "code"},
        "aot": cell.aot,
        "reproducer": shlex.join(command),
        "files": _keep(options.keep, cell, outcome) if options.keep else [],
    }


def _keep(folder: pathlib.Path, cell: matrix.Cell, outcome: Outcome) -> list[str]:
    """Cells with the same code share their files."""
    names = []

    for source, ptx in outcome.code.items():
        digest = hashlib.sha256((source + ptx).encode()).hexdigest()[:8]
        stem = re.sub(r"[^\w.]", "_", cell.kernel) + f"-{outcome.variant_name}-{digest}"

        for suffix, text in ((".py", source), (".ptx", ptx)):
            if text:
                (folder / (stem + suffix)).write_text(text, encoding="utf-8")
                names.append(stem + suffix)

    return names
