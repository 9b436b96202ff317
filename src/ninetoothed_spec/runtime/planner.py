"""The first call of a layout: recalling, selecting, tuning, and falling back after a fault."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import torch
import triton

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.program import Program
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.premises import Premises
from ninetoothed_spec.guards.resolve import check_tiled_dims, resolve
from ninetoothed_spec.guards.tiles import check_tiles
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.effects import Effects, find_effects, unknown_effects
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.read import read_kernel
from ninetoothed_spec.ir.signature import Signature, UnsupportedKernelError
from ninetoothed_spec.mode import (
    Mode,
    RequestError,
    SpecializationWarning,
    TooWideError,
    current_mode,
    warn_of_fault,
)
from ninetoothed_spec.passes.pipeline import plainer
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.direct import Direct
from ninetoothed_spec.runtime.history import History
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.layout import Layout
from ninetoothed_spec.runtime.loader import Loader
from ninetoothed_spec.runtime.reading import Live
from ninetoothed_spec.runtime.selection import MAX_VARIANTS, Found, Variants, as_stock
from ninetoothed_spec.runtime.stored import Stored
from ninetoothed_spec.runtime.verify import run_verified
from ninetoothed_spec.stock.cpu import has_device
from ninetoothed_spec.stock.generate import Stock
from ninetoothed_spec.stock.helpers import definitions
from ninetoothed_spec.stock.identity import Identity
from ninetoothed_spec.stock.lifetime import is_capturing
from ninetoothed_spec.tuning.classes import Classifier
from ninetoothed_spec.tuning.snapshot import NoUndoError, Snapshot
from ninetoothed_spec.tuning.store import Record
from ninetoothed_spec.tuning.timing import UNUSABLE
from ninetoothed_spec.tuning.tuner import Tuner

_Bind = Callable[[Call, Schedule, bool], Bound]
"""Takes the tuner's part of a schedule, and whether the layout counts as recurring."""


class Planner:
    """It reads the kernel's IR when the first call comes that the disk has no program for.

    :param without: The passes that are switched off.
    """

    def __init__(
        self,
        stock: Stock,
        signature: Signature,
        hint: TilingHint | None,
        identity: Identity,
        without: frozenset[str],
    ) -> None:
        self._stock = stock
        self._signature = signature
        self._hint = hint and resolve(hint, signature.arguments)
        self._identity = identity
        self._without = without
        self._has_warned = False
        self._has_guessed = False
        self._obstacle = "a fault in the library"
        self._classes: Recent[Program, str | None] = Recent(MAX_VARIANTS)
        self.made_from = (stock, hint, identity, without)
        self.history = History(signature)
        self.loader = Loader(stock, signature)
        self.stored = Stored(stock, identity.token, sorted(without))

        if self._hint is not None and self.kernel is not None:
            check_tiled_dims(self._hint, self.kernel)

    @cached_property
    def variants(self) -> Variants | None:
        with self.boundary():
            try:
                helpers = definitions(self._stock.helpers)
                kernel = read_kernel(self._stock.tree, self._signature, helpers)

                return Variants(kernel, self._hint, self._identity.may_regroup)
            except UnsupportedKernelError as error:
                self._obstacle = str(error)

        return None

    @property
    def kernel(self) -> Kernel | None:
        return self.variants.kernel if self.variants else None

    @cached_property
    def freeable(self) -> frozenset[str]:
        return self.variants.freeable if self.variants else frozenset()

    @cached_property
    def effects(self) -> Effects:
        with self.boundary():
            if self.kernel is not None:
                return find_effects(self.kernel)

        return unknown_effects(self._signature)

    @cached_property
    def classifier(self) -> Classifier:
        return Classifier(self._stock, self._signature, self.kernel, self._identity.blocks)

    @cached_property
    def tuner(self) -> Tuner | None:
        may_reorder = self._hint is None or self._hint.disjoint_outputs
        may_grow = may_reorder and self._without.isdisjoint(("growth", "retile"))

        with self.boundary():
            if len(self._stock.candidates) > 1:
                return Tuner(
                    self._stock,
                    self.kernel,
                    self._identity,
                    self.classifier,
                    may_grow,
                    self.is_large,
                )

        return None

    @cached_property
    def direct(self) -> Direct | None:
        """Other backends specialize on more than a layout holds, such as a storage's size."""
        if self._stock.is_interpreted or not has_device():
            return None

        with self.boundary():
            if triton.runtime.driver.active.get_current_target().backend == "cuda":
                return Direct(self._signature, self._stock.hooks, self.loader.account)

        return None

    @property
    def schedules(self) -> tuple[Schedule, ...]:
        """Those that stock's own tuner would time."""
        return self.tuner.own if self.tuner else self._stock.configs

    @contextlib.contextmanager
    def boundary(self) -> Iterator[None]:
        """A fault within ends the block, with one warning for the kernel."""
        try:
            yield
        except (TooWideError, RequestError):
            raise
        except Exception as error:
            self._fault(error)

    def effects_of(self, call: Call) -> Effects:
        """Of the code that the call's constants leave, whatever the block sizes."""
        with self.boundary():
            if self.variants is not None:
                return self.variants.live(call.values).effects

        return self.effects

    def is_large(self, call: Call) -> bool:
        return self.variants.is_large(call) if self.variants else call.is_large

    def recall(self, call: Call, layout: Layout, recurs: bool) -> Bound | None:
        """What an earlier process ran for this layout, if its tuning result still stands."""
        with self.boundary():
            if current_mode() is Mode.VERIFY or not (found := self.stored.by_layout(layout)):
                return None

            program, kind = found
            tuned = program.schedule.as_tuned()
            result = (
                tuned if kind is None else Record(self._stock.name, self._identity, kind).load()
            )
            is_current = result is not None and tuned == self._off(result)

            if is_current and not (recurs and program.is_provisional):
                return None if self._breaks(call, program) else self.bind(program, call)

        return None

    def preview(self, call: Call, recurs: bool) -> tuple[Bound, bool]:
        """What the tuned schedule gives, or else the first, and whether it is the first."""
        tuned = self.tuner.recall(call) if self.tuner else self.schedules[0]
        self.check_tiles(call)

        return self.specialized(call, tuned or self.schedules[0], recurs), tuned is None

    def bind(self, program: Program, call: Call) -> Bound:
        def without_buffers(call: Call) -> Bound:
            tuned = program.schedule.tuners_part()
            off = tuned.without | {"padding", "split", "share"}

            return self.specialized(call, replace(tuned, without=off), False)

        return Bound(program, call, self.loader, self.direct, without_buffers)

    def select(self, call: Call, schedule: Schedule, recurs: bool, may_recall: bool) -> Found:
        """:param may_recall: Whether a stored program may save running the passes."""
        schedule = self._off(schedule)

        def through(
            live: Live, premises: Premises, is_built: bool, run: Callable[[], Found]
        ) -> Found:
            def accepts(program: Program) -> bool:
                return not (recurs and program.is_provisional) and not self._breaks(call, program)

            name = stored = None

            with self.boundary():
                kind = self.classifier.classify(call), self.is_large(call)
                name = self.stored.class_name(call, live, premises, schedule, kind)
                stored = None if is_built else self.stored.by_class(name, call, accepts)

            program, variant = (stored, None) if stored else run()
            self._classes[program] = name

            return program, variant

        if self.variants is None:
            return self._as_stock(call, schedule, self._obstacle), None

        try:
            changes, stored = self.history.changes(call.values), through if may_recall else None

            return self.variants.select(call, schedule, recurs, changes, stored)
        except TooWideError:
            raise
        except Exception as error:
            return self._corrected(call, schedule, self._fault(error)), None

    def specialized(self, call: Call, schedule: Schedule, recurs: bool) -> Bound:
        return self.bind(self.select(call, schedule, recurs, may_recall=True)[0], call)

    def reference(self, call: Call, schedule: Schedule) -> Bound:
        """Stock's kernel with the corrections that it needs, as Triton launches it."""
        return Bound(self._corrected(call, schedule, ""), call, self.loader)

    def run(self, call: Call, layout: Layout, recurs: bool, may_time: bool) -> tuple[Bound, bool]:
        """Launch ``call`` once. Gives what ran, and whether its schedule is settled."""
        self.check_tiles(call)

        # The interpreter can fail halfway through a kernel; a compiler fails before it.
        snapshot = Snapshot(call.values if self._stock.is_interpreted else {}, self.effects, ())
        failures: list[Exception] = []

        def after_failure(make: Callable[[Call, Schedule, str], Program]) -> _Bind:
            def bind(call: Call, schedule: Schedule, recurs: bool) -> Bound:
                reason = f"the variant failed ({type(failures[0]).__name__}: {failures[0]})"

                return Bound(make(call, schedule, reason), call, self.loader)

            return bind

        def in_authors_form(call: Call, schedule: Schedule, recurs: bool) -> Bound:
            """Another may need more shared memory than the author's tiles leave."""
            off = replace(schedule, without=schedule.without | {"padding", "reorder", "stages"})

            return self.specialized(call, plainer(off), recurs)

        tune_and_run = functools.partial(self._tune_and_run, may_time=may_time)
        # Each is the next best way, if the one before it fails.
        ways = [
            (bind, launch)
            for bind in (
                self.specialized,
                *[in_authors_form] * bool(self.kernel and "dot" in self.kernel.flow.names),
                after_failure(self._corrected),
                after_failure(self._as_stock),
            )
            for launch in [tune_and_run] * bool(self.tuner) + [self._guess_and_run]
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
                    self._fault(fault)

                if self.variants is not None:
                    self.variants.keep_constants(bound.program)

                if is_settled and not failures and not self._has_warned:
                    with self.boundary():
                        self._save(call, layout, bound)

                return bound, is_settled

        # Stock's own kernel fails too, so the error is the application's.
        raise failures[-1]

    def launch(self, bound: Bound, call: Call) -> None:
        if bound.program.hit and current_mode() is Mode.VERIFY:
            reference = self.reference(call, bound.program.schedule.tuners_part())
            run_verified(self._stock.name, self.effects, bound, reference, call)
        else:
            bound.run(call)

    def guess(self, call: Call) -> Schedule:
        """For a call that may not be timed."""
        with self.boundary():
            if self.tuner is not None:
                return self._off(self.tuner.recall(call) or self.tuner.guesses(call)[0])

        return self._off(self.schedules[0])

    def forget(self) -> None:
        self.stored.forget()
        self.loader.forget()

        self.forget_direct()

        # One that was never needed knows nothing.
        if tuner := vars(self).get("tuner"):
            tuner.winners.clear()

    def forget_direct(self) -> None:
        """Python then sees each layout once more."""
        if direct := vars(self).get("direct"):
            direct.clear()

    def check_tiles(self, call: Call) -> None:
        if self.kernel is not None:
            check_tiles(self.kernel, call.named(self.schedules[0]), self.effects_of(call).indexed)

    def _save(self, call: Call, layout: Layout, bound: Bound) -> None:
        program = bound.program
        bound.save_code(call)

        if program.hit and (name := self._classes.get(program)):
            self.stored.save_class(name, call, program)

        if not any(remark.pass_name in ("tuning", "limit") for remark in program.remarks):
            tuner = self.tuner if self.tuner and self.tuner.may_time and bound.grid > 0 else None
            winner = tuner and tuner.winners.of(call)

            if winner or not tuner:
                self.stored.save_layout(layout, program, winner.kind if winner else None)

    def _tune_and_run(
        self, call: Call, bind: _Bind, recurs: bool, may_time: bool
    ) -> tuple[Bound, bool]:
        assert self.tuner is not None
        run = functools.partial(self._run, call, bind, recurs)

        if call.programs(self.schedules[0]) <= 0:
            return run(self.schedules[0]), True

        # What suits the call's class may still be too large for this call.
        with contextlib.suppress(*UNUSABLE):
            if (known := self.tuner.recall(call)) is not None:
                return run(known), True

        # Timing waits for the GPU, which a graph that is being captured forbids.
        if not may_time or is_capturing() or not self.tuner.may_time:
            return self._guess_and_run(call, bind, recurs)[0], not self.tuner.may_time

        try:
            # A candidate is timed as it will run once the layout recurs.
            tuned = self.tuner.tune(call, self.effects_of(call), lambda s: bind(call, s, True))
        except NoUndoError as error:
            cause = f"a run cannot be undone: {error}"
        except torch.OutOfMemoryError:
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
        guesses = self.schedules

        with self.boundary():
            guesses = (*self.tuner.guesses(call), *guesses) if self.tuner else guesses

        *others, last = dict.fromkeys(guesses)

        for guess in others:
            with contextlib.suppress(*UNUSABLE):
                return self._run(call, bind, recurs, guess), True

        return self._run(call, bind, recurs, last), True

    def _run(self, call: Call, bind: _Bind, recurs: bool, schedule: Schedule) -> Bound:
        self.launch(bound := bind(call, schedule, recurs), call)

        return bound

    def _off(self, schedule: Schedule) -> Schedule:
        return replace(schedule, without=schedule.without | self._without)

    def _breaks(self, call: Call, program: Program) -> bool:
        return program.first_broken(call.numbers(program.schedule)) is not None

    def _corrected(self, call: Call, schedule: Schedule, reason: str) -> Program:
        with self.boundary():
            if self.variants is not None:
                return self.variants.fall_back(call, self._off(schedule), reason)[0]

        return self._as_stock(call, schedule, reason or self._obstacle)

    def _as_stock(self, call: Call, schedule: Schedule, reason: str) -> Program:
        return as_stock(
            self._stock.entry, call, schedule, self._hint, Remark("guard", False, reason)
        )

    def _fault(self, error: Exception) -> str:
        if current_mode().raises_faults:
            raise error

        if not self._has_warned:
            self._has_warned = True
            warn_of_fault(self._stock.name, error)

        return f"a fault in the library ({type(error).__name__}: {error})"
