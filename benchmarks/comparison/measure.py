"""What a worker process does for a job: first compile, tune and check it, later time it."""

import contextlib
import dataclasses
import functools
import os
import pathlib
import statistics
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import harness
import ninetoothed
import torch
from host import synchronize

import ninetoothed_spec
from comparison import accuracy, routing
from comparison.cases.base import Operator
from comparison.job import Job
from comparison.routing import Side
from comparison.turns import ROUND_MS, SHORT_RUN_MS, Turns, interleaved
from ninetoothed_spec import operators
from ninetoothed_spec.metrics import measure
from ninetoothed_spec.runtime.selection import CALLS_BEFORE_CONSTANTS
from ninetoothed_spec.stock import cpu
from ninetoothed_spec.workbench.document import has_gpu
from ninetoothed_spec.workbench.errors import one_line
from ninetoothed_spec.workbench.timing import gpu_ms

WITHOUT = "without "
"""With a pass's name after it, the name of a contender."""

_PYTORCH = ("eager", "compiled")

_Contenders = dict[str, Callable[..., Any]]


class Bench:
    """One to a process, whose ``ninetoothed.make`` it replaces.

    :param folder: For the library's caches, and the lock that all workers share.
    """

    def __init__(self, folder: pathlib.Path) -> None:
        self._folder = folder
        self._turns = Turns(folder / "gpu.lock")
        self._device = "cuda" if has_gpu() else "cpu"
        self._prepared: dict[Job, tuple[_Contenders, dict[str, Any]]] = {}
        cpu.prepare()
        routing.install()
        torch.backends.cudnn.benchmark = True
        # Stock reads half a file if two processes write one text, which holds this counter.
        ninetoothed.Tensor.num_instances = os.getpid() * 10**4

        # What a process pays once belongs to no case's first call.
        with self._caches(f"start-{os.getpid()}"), self._turns.for_triton(**SHORT_RUN_MS):
            launch = operators.silu.prepare(torch.ones(8, device=self._device))
            launch.run(functools.partial(ninetoothed_spec.make, max_num_configs=1))

    def prepare(self, job: Job) -> None:
        row, operator = job.blank_row(), job.operator
        contenders: _Contenders = {}

        # Loading PyTorch's kernels takes time that no other worker should wait for.
        with accuracy.poisoned():
            tiny = self._inputs(dataclasses.replace(job, is_tiny=True))

        accuracy.expected_of(operator, tiny)
        operator.reference(*tiny)

        with self._turns.take():
            inputs = self._inputs(job)

        for column in job.columns:
            with _noting_failure(row, column):
                if column == "baseline":
                    contenders[column] = self._stock(job, inputs)
                elif column == "submitted":
                    contenders[column] = self._library(job, inputs, row)
                elif column == "compiled":
                    contenders[column] = self._compiled(job, inputs)
                elif column == "eager":
                    contenders[column] = operator.reference

        for name in (name for name in job.ablated if name in row["fired"]):
            with _noting_failure(row, WITHOUT + name):
                contenders[WITHOUT + name] = self._without(name, job, inputs)

        with self._turns.take():
            self._prepared[job] = _checked(contenders, operator, inputs, row), row

        del inputs
        torch.cuda.empty_cache()

    def finish(self, job: Job) -> dict[str, Any]:
        """No other worker runs meanwhile."""
        contenders, row = self._prepared.pop(job)
        inputs = self._inputs(job)
        runs: dict[str, Callable[[], Any]] = {
            name: functools.partial(each, *inputs) for name, each in contenders.items()
        }

        if "copy" in job.columns and job.case.has_copy:
            outputs = accuracy.tensors_of(job.operator.reference(*inputs))
            read = inputs if job.operator.reads_all else outputs
            runs["copy"] = harness.copy_of([*read, *outputs])

        for name, run in interleaved(list(runs.items()), job.case.rounds):
            with _noting_failure(row, name):
                row["rounds_ms"][name] = [*row["rounds_ms"].get(name, ()), _milliseconds(run)]

        for name, rounds in row["rounds_ms"].items():
            if name.startswith(WITHOUT):
                row["without_ms"][name.removeprefix(WITHOUT)] = statistics.median(rounds)
            else:
                row[f"{name}_runtime_ms"] = statistics.median(rounds)

        if row["baseline_runtime_ms"] and row["submitted_runtime_ms"]:
            row["speedup"] = row["baseline_runtime_ms"] / row["submitted_runtime_ms"]

        torch.cuda.empty_cache()

        return row

    def _inputs(self, job: Job) -> Sequence[torch.Tensor]:
        torch.manual_seed(0)

        return job.inputs(self._device)

    @contextlib.contextmanager
    def _caches(self, name: str) -> Iterator[None]:
        places = ("NINETOOTHED_SPEC_CACHE_DIR", "TRITON_CACHE_DIR")

        with mock.patch.dict(os.environ, {p: str(self._folder / name / p) for p in places}):
            yield

    def _stock(self, job: Job, inputs: Sequence[torch.Tensor]) -> Callable[..., Any]:
        side = Side(routing.stock_make(job.operator.stock_blocks))
        run = functools.partial(side.run, job.operator.run)

        with self._turns.for_triton(**SHORT_RUN_MS):
            run(*inputs)

        return run

    def _library(
        self, job: Job, inputs: Sequence[torch.Tensor], row: dict[str, Any]
    ) -> Callable[..., Any]:
        side = Side(ninetoothed_spec.make)

        # These caches start empty, also when a job is prepared again after a crash.
        with self._caches(f"{job}-{os.getpid()}"):
            row["first_call_ms"] = self._warm_up(side, job, inputs)
            report = side.explain(job.operator.run, *inputs)

        row |= {
            "first_call_cores": len(os.sched_getaffinity(0)),
            "specialization_hit": report.hit,
            "variant_name": report.variant_name,
            "config": report.config,
            "baseline_counts": dict(measure(report.stock_source)),
            "submitted_counts": dict(measure(report.source)),
            "fired": sorted({remark.pass_name for remark in report.remarks if remark.fired}),
            "source": report.source,
        }

        return functools.partial(side.run, job.operator.run)

    def _without(self, name: str, job: Job, inputs: Sequence[torch.Tensor]) -> Callable[..., Any]:
        side = Side(lambda *args, **options: ninetoothed_spec.make(*args, **options).without(name))

        with self._caches(f"{job}-{os.getpid()}" + f"-{name}" * job.retunes):
            self._warm_up(side, job, inputs)

        return functools.partial(side.run, job.operator.run)

    def _warm_up(self, side: Side, job: Job, inputs: Sequence[torch.Tensor]) -> float:
        """Call until the layout counts as recurring. Gives the first call's milliseconds."""
        with self._turns.for_triton():
            start = time.perf_counter() - self._turns.seconds_waited
            side.run(job.operator.run, *inputs)
            synchronize()
            seconds = time.perf_counter() - self._turns.seconds_waited - start

            for _ in range(CALLS_BEFORE_CONSTANTS):
                side.run(job.operator.run, *inputs)

        return seconds * 1000

    def _compiled(self, job: Job, inputs: Sequence[torch.Tensor]) -> Callable[..., Any]:
        backend = "inductor" if has_gpu() else "eager"
        run = torch.compile(job.operator.reference, dynamic=False, fullgraph=True, backend=backend)

        # Cases share a function, and each must keep its compiled code until it is timed.
        with torch._dynamo.config.patch(recompile_limit=256), self._turns.for_inductor():
            run(*inputs)

        return run


def _checked(
    contenders: _Contenders, operator: Operator, inputs: Sequence[torch.Tensor], row: dict[str, Any]
) -> _Contenders:
    """Those that run. Their errors go into ``row``."""
    expected, outputs = accuracy.expected_of(operator, inputs), {}

    for name, run in contenders.items():
        # Under that setting PyTorch would take other kernels than those that are timed.
        poison = contextlib.nullcontext() if name in _PYTORCH else accuracy.poisoned()

        with _noting_failure(row, name):
            with poison:
                results = run(*inputs), run(*inputs)

            found = accuracy.check(*results, operator, inputs, expected)
            row["relative_errors"][name], row["max_errors"][name] = found.relative, found.largest
            row["same_bits"][name], outputs[name] = found.repeats, found.outputs

    if {"baseline", "submitted"} <= outputs.keys():
        row["equals_stock"] = accuracy.have_same_bits(outputs["baseline"], outputs["submitted"])

    return {name: contenders[name] for name in outputs}


def _milliseconds(run: Callable[[], Any]) -> float:
    if has_gpu():
        return gpu_ms(run, **ROUND_MS)

    start = time.perf_counter()
    run()

    return (time.perf_counter() - start) * 1000


@contextlib.contextmanager
def _noting_failure(row: dict[str, Any], name: str) -> Iterator[None]:
    """After an error that ruins CUDA's context, ``synchronize`` raises and ends the worker."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ninetoothed_spec.SpecializationWarning)

            yield

        synchronize()

        # After a fault in the library, the times are those of a fallback.
        for warning in (w for w in caught if w.category is ninetoothed_spec.SpecializationWarning):
            row["failures"][name] = str(warning.message)
    except Exception as error:
        traceback.print_exc(limit=-6, chain=False)
        row["failures"][name] = one_line(error)

        try:
            synchronize()
        except RuntimeError:
            raise RuntimeError(f"`{name}` ruined CUDA's context: {one_line(error)}") from None
