"""Turns the command line into jobs, and runs them."""

import argparse
import contextlib
import functools
import math
import os
import pathlib
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from unittest import mock

import results

from comparison import summary
from comparison.cases import CASES
from comparison.cases.base import DTYPES, SETS
from comparison.job import COLUMNS, Job
from comparison.measure import Bench
from comparison.workers import WorkerError, Workers
from ninetoothed_spec.passes.pipeline import PIPELINE
from ninetoothed_spec.workbench.document import has_gpu


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(f"for the sets {' and '.join(SETS)}").add_argument
    passes = [step.name for step in PIPELINE]
    add("--dtypes", nargs="+", choices=DTYPES, help="default: one for main, more for other")
    add("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    add("--ablate", nargs="+", choices=passes, default=(), metavar="PASS", help="time each off")
    add("--retune", action="store_true", help="tune anew with a pass off")
    add("--seconds", type=float, default=math.inf, help="begin no case after so long")
    add("--rehearse", action="store_true", help="tiny shapes, on the interpreter if need be")


def jobs_of(options: argparse.Namespace, name: str, labels: Sequence[str]) -> Iterator[Job]:
    """:param name: Of a set."""
    wanted = {*options.columns, *["library"] * bool(options.ablate)}
    columns = tuple(field for column, field in COLUMNS.items() if column in wanted)
    rest = (columns, tuple(options.ablate), options.retune, options.rehearse)

    for label in labels:
        case = CASES[label]
        usual = [case.dtype] if name == "main" else case.other_dtypes
        # The interpreter computes bf16 wrongly, and keeps a sum with a Python float in fp16.
        dtypes = options.dtypes or (usual if has_gpu() else ["fp32"])

        yield from (Job(label, name, d, *rest) for d in case.operator.dtypes if d in dtypes)


def run(
    options: argparse.Namespace,
    sets: Sequence[str],
    labels: Sequence[str],
    document: results.Results,
) -> None:
    """One set after the other, so that a run which is cut off has results."""
    if not options.rehearse:
        results.require_gpu()

    start = time.monotonic()
    # Each worker has its share of the cores, which pools of its own would only fight over.
    variables = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
    variables |= {} if has_gpu() else {"TRITON_INTERPRET": "1"}
    batches = [list(jobs_of(options, name, labels)) for name in sets]
    # A worker without a job would keep its cores from the others.
    count = min(options.jobs, max(map(len, batches)))
    print(summary.heading(), file=sys.stderr)

    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, variables):
        create = functools.partial(Bench, pathlib.Path(folder))

        with contextlib.closing(Workers(create, count)) as workers:
            for jobs in batches:
                for job, row in workers.run(jobs, start + options.seconds):
                    if isinstance(row, WorkerError):
                        row = job.blank_row() | {"failures": {"case": str(row)}}

                    document.add(row)
                    print(
                        summary.line(row), f"at {time.monotonic() - start:.0f} s", file=sys.stderr
                    )
