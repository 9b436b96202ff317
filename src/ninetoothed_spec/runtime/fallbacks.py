"""Runs the first call of a layout in the best way that works.

It tries the specialized kernel, then a product in its author's form, then stock's kernel with
its corrections, and then stock's own. Each is first tuned, and failing that takes a guess.
"""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence

import torch

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.program import Program
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.mode import SpecializationWarning, TooWideError, current_mode
from ninetoothed_spec.passes.pipeline import in_authors_form
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.layout import Layout
from ninetoothed_spec.runtime.planner import Planner
from ninetoothed_spec.stock.lifetime import is_capturing
from ninetoothed_spec.tuning.snapshot import NoUndoError, Snapshot
from ninetoothed_spec.tuning.timing import UNUSABLE

_Bind = Callable[[Call, Schedule, bool], Bound]
"""Takes the tuner's part of a schedule, and whether the layout counts as recurring."""


class Fallbacks:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._stock = planner.made_from.stock
        self._has_guessed = False

    def run(self, call: Call, layout: Layout, recurs: bool, may_time: bool) -> tuple[Bound, bool]:
        """Launch ``call`` once. Gives what ran, and whether its schedule is settled."""
        planner = self._planner
        planner.check_tiles(call)

        # The interpreter can fail halfway through a kernel; a compiler fails before it.
        snapshot = Snapshot(call.values if self._stock.is_interpreted else {}, planner.effects, ())
        failures: list[Exception] = []
        tune_and_run = functools.partial(self._tune_and_run, may_time=may_time)
        ways = [
            (bind, launch)
            for bind in self._kernels(failures)
            for launch in [tune_and_run] * bool(planner.tuner) + [self._guess_and_run]
        ]

        for bind, launch in ways:
            try:
                bound, is_settled = launch(call, bind, recurs)
            except Exception as error:
                is_fault = not isinstance(error, UNUSABLE)

                if isinstance(error, TooWideError) or (is_fault and current_mode().raises_faults):
                    raise

                failures.append(error)
                snapshot.undo()
            else:
                for fault in (error for error in failures if not isinstance(error, UNUSABLE)):
                    planner.faults.report(fault)

                if planner.variants is not None:
                    planner.variants.keep_constants(bound.program)

                if is_settled and not failures and not planner.faults.has_warned:
                    with planner.boundary():
                        planner.save(call, layout, bound)

                return bound, is_settled

        # Stock's own kernel fails too, so the error is the application's.
        raise failures[-1]

    def _kernels(self, failures: Sequence[Exception]) -> list[_Bind]:
        """The best first.

        :param failures: Has those of the better kernels by the time a later one is bound.
        """
        planner = self._planner
        is_product = bool(planner.kernel and "dot" in planner.kernel.flow.names)

        def as_written(call: Call, schedule: Schedule, recurs: bool) -> Bound:
            return planner.specialized(call, in_authors_form(schedule), recurs)

        def after_failure(make: Callable[[Call, Schedule, str], Program]) -> _Bind:
            def bind(call: Call, schedule: Schedule, recurs: bool) -> Bound:
                reason = f"the variant failed ({type(failures[0]).__name__}: {failures[0]})"

                return Bound(make(call, schedule, reason), call, planner.loader)

            return bind

        return [
            planner.specialized,
            *[as_written] * is_product,
            after_failure(planner.corrected),
            after_failure(planner.as_stock),
        ]

    def _tune_and_run(
        self, call: Call, bind: _Bind, recurs: bool, may_time: bool
    ) -> tuple[Bound, bool]:
        planner, tuner = self._planner, self._planner.tuner
        assert tuner is not None
        run = functools.partial(self._run, call, bind, recurs)

        if call.programs(planner.schedules[0]) <= 0:
            return run(planner.schedules[0]), True

        # What suits the call's class may still be too large for this call.
        with contextlib.suppress(*UNUSABLE):
            if (known := tuner.recall(call)) is not None:
                return run(known), True

        # Timing waits for the GPU, which a graph that is being captured forbids.
        if not may_time or is_capturing() or not tuner.may_time:
            return self._guess_and_run(call, bind, recurs)[0], not tuner.may_time

        try:
            # A candidate is timed as it will run once the layout recurs.
            tuned = tuner.tune(call, planner.effects_of(call), lambda s: bind(call, s, True))
        except NoUndoError as error:
            cause = f"a run cannot be undone: {error}"
        except torch.cuda.OutOfMemoryError:
            cause = "there is no memory to time and undo its runs"
        else:
            # The winner is compiled already, with its constants.
            return self._run(call, bind, True, tuned), True

        reason = f"`{self._stock.name}` takes its first guess instead of tuning, since {cause}"

        if not self._has_guessed:
            self._has_guessed = True
            warnings.warn(f"{reason}.", SpecializationWarning, stacklevel=1)

        bound, _ = self._guess_and_run(call, bind, recurs)
        bound.program = bound.program.noting(
            Remark("tuning", False, reason, "block sizes given as integers")
        )

        return bound, True

    def _guess_and_run(self, call: Call, bind: _Bind, recurs: bool) -> tuple[Bound, bool]:
        guesses, tuner = self._planner.schedules, self._planner.tuner

        with self._planner.boundary():
            guesses = (*tuner.guesses(call), *guesses) if tuner else guesses

        *others, last = dict.fromkeys(guesses)

        for guess in others:
            with contextlib.suppress(*UNUSABLE):
                return self._run(call, bind, recurs, guess), True

        return self._run(call, bind, recurs, last), True

    def _run(self, call: Call, bind: _Bind, recurs: bool, schedule: Schedule) -> Bound:
        self._planner.launch(bound := bind(call, schedule, recurs), call)

        return bound
