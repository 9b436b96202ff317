"""Takes one cell of ``verify`` as far as it goes: generate, compile, run, compare."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ninetoothed_spec.compat.pytorch import device_module
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.tuning.timing import UNUSABLE
from ninetoothed_spec.workbench import interpreter
from ninetoothed_spec.workbench.aot.built import Built
from ninetoothed_spec.workbench.compiler import Compiler
from ninetoothed_spec.workbench.document import has_gpu
from ninetoothed_spec.workbench.errors import one_line
from ninetoothed_spec.workbench.judge import Judge
from ninetoothed_spec.workbench.matrix import Cell
from ninetoothed_spec.workbench.notation import LAUNCHED
from ninetoothed_spec.workbench.outcome import Outcome, StopError
from ninetoothed_spec.workbench.replay import Bind, Replay
from ninetoothed_spec.workbench.subject import UnfitError

_DOES_NOT_RUN = "does not run"

# For one run of stock, in each of the many variations at a script's own size.
_MAX_VARIED_SECONDS = 1

_NO_LIBRARY = (
    "without a GPU the library cannot run, so the interpreter ran the variant that its "
    "dispatcher would choose"
)


def check(cell: Cell, compiler: Compiler | None) -> Outcome:
    outcome = Outcome()

    try:
        _Check(cell, compiler, outcome).run()
    except UnfitError as error:
        outcome.status, outcome.cause = "skipped", str(error)
    except StopError as stop:
        outcome.status, outcome.cause, detail = stop.args
        outcome.detail = detail or outcome.detail
    except Exception as error:
        outcome.status, outcome.cause = "failed", one_line(error)

    return outcome


class _Check:
    def __init__(self, cell: Cell, compiler: Compiler | None, outcome: Outcome) -> None:
        self._cell = cell
        self._compiler = compiler
        self._outcome = outcome
        self._subject = cell.build()

        with self._blaming("cannot be generated", lambda: self._subject.probe().stock()):
            self._probe = self._subject.probe()

    def run(self) -> None:
        """The estimate of what fits the GPU can be wrong, so a configuration may give way."""
        if self._subject.aot:
            return self._run_built(self._subject.aot)

        for schedule in self._probe.schedules[:-1]:
            with contextlib.suppress(*UNUSABLE):
                return self._run_at(schedule)

        return self._run_at(self._probe.schedules[-1])

    def _run_at(self, schedule: Schedule) -> None:
        probe, outcome = self._probe, self._outcome

        with self._blaming("cannot be generated", lambda: probe.stock(schedule)):
            # A layout that recurs may get a second variant, with constant sizes.
            distinct = {
                self._source(p): p for p in (probe.bound(schedule, r) for r in (False, True))
            }

        first = next(iter(distinct.values()))
        outcome.status, outcome.variant_name = "generated", first.program.name
        outcome.code = dict.fromkeys(distinct, "")
        self._reject_missing_tiles(first)

        if self._compiler is not None:
            outcome.code = {
                text: self._ptx(self._compiler, p, schedule) for text, p in distinct.items()
            }
            outcome.status = "compiled"

        self._reject_if_uninterpretable(schedule)

        binds = [functools.partial(Probe.bound, schedule=schedule, recurs=r) for r in (False, True)]
        # The interpreter neither reorders nor fuses.
        self._compare(schedule, binds[: len(distinct)], is_exact=not has_gpu())
        outcome.status = "passed"

    def _run_built(self, built: Built) -> None:
        probe, outcome, schedule = self._probe, self._outcome, self._probe.schedules[0]

        try:
            chosen = built.chosen(probe)
        except OverflowError as error:
            raise UnfitError("the library refuses so large a call") from error

        outcome.status = "compiled" if built.is_compiled else "generated"
        outcome.variant_name = chosen.program.name if chosen else "empty"
        outcome.code = {self._source(chosen): ""} if chosen else {}
        self._reject_missing_tiles(probe.stock(schedule))
        self._reject_if_uninterpretable(schedule)

        if built.obstacle:
            raise StopError(outcome.status, built.obstacle)

        self._compare(
            schedule, [built.bind], is_exact=not (has_gpu() or built.blueprint.may_regroup)
        )
        outcome.status, outcome.cause = (
            ("passed", None) if has_gpu() else ("interpreted", _NO_LIBRARY)
        )

    def _reject_if_uninterpretable(self, schedule: Schedule) -> None:
        cell = self._cell
        is_varied = cell.shape in (LAUNCHED, "ragged", "aligned") and cell.layout != LAUNCHED
        budget = _MAX_VARIED_SECONDS if is_varied else interpreter.MAX_SECONDS

        obstacle = interpreter.obstacle(self._probe, self._probe.stock(schedule), budget)

        if self._cell.reference is not None:
            obstacle = obstacle or interpreter.misreading(self._probe)

        if obstacle:
            raise StopError(self._outcome.status, obstacle)

    def _source(self, bound: Bound) -> str:
        return bound.program.listing or self._probe.handle.stock.text

    def _reject_missing_tiles(self, bound: Bound) -> None:
        values, kernel = self._probe.values(bound), self._probe.kernel
        divisors = (division.right for division in (kernel.divisions if kernel else ()))

        if bound.grid > 0 and any(d.is_uniform and evaluate(d, values) == 0 for d in divisors):
            raise UnfitError("a tensor has no tiles at this shape, so stock would divide by zero")

    def _ptx(self, compiler: Compiler, bound: Bound, schedule: Schedule) -> str:
        assembly = compiler.compile(self._probe, bound)

        if assembly.error is None:
            return assembly.ptx

        if compiler.compile(self._probe, self._probe.stock(schedule)).error:
            raise self._rejection("does not compile", assembly.error)

        raise StopError("failed", f"the variant does not compile ({assembly.error})")

    @contextlib.contextmanager
    def _blaming(self, problem: str, with_stock: Callable[[], Any]) -> Iterator[None]:
        try:
            yield
        except UNUSABLE:
            raise
        except Exception as error:
            # After a fault on the GPU every call fails, and that would look like stock's doing.
            if has_gpu():
                device_module().synchronize()

            try:
                with_stock()
            except Exception:
                raise self._rejection(problem, one_line(error)) from None

            raise StopError("failed", f"the variant {problem} ({one_line(error)})") from None

    def _rejection(self, problem: str, error: str) -> StopError:
        cause = f"the kernel {problem}, with stock too ({error})"

        if problem == _DOES_NOT_RUN and not has_gpu():
            return StopError(self._outcome.status, f"the interpreter cannot run it ({error})")

        return StopError("failed" if self._cell.is_required else "skipped", cause)

    def _compare(self, schedule: Schedule, binds: Sequence[Bind], is_exact: bool) -> None:
        """:param binds: What a first call runs, and what a recurring one does if that differs."""
        stock, doubts = functools.partial(Probe.stock, schedule=schedule), []
        judge = Judge(self._cell, self._subject, self._probe, self._outcome)

        for bind in binds:
            with self._blaming(_DOES_NOT_RUN, lambda: Replay(self._subject, stock)):
                ours = Replay(self._subject, bind)

            doubts.append(judge.doubt(ours, stock, binds[0], is_exact))

        if any(doubts):
            raise StopError("ran", next(filter(None, doubts)))
