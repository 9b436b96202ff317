"""Finds the program for a call and a schedule: from the disk, from the passes, or stock's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ninetoothed_spec.compat.features import C_LAUNCHER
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
    TooWideError,
    current_mode,
)
from ninetoothed_spec.passes.pipeline import allows_growth, without_buffers
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.direct import Direct
from ninetoothed_spec.runtime.faults import Faults
from ninetoothed_spec.runtime.history import History
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.layout import Layout
from ninetoothed_spec.runtime.loader import Loader
from ninetoothed_spec.runtime.reading import Live
from ninetoothed_spec.runtime.selection import MAX_VARIANTS, Found, Variants, as_stock
from ninetoothed_spec.runtime.stored import Stored
from ninetoothed_spec.runtime.verify import run_verified
from ninetoothed_spec.stock.generate import Stock
from ninetoothed_spec.stock.helpers import definitions
from ninetoothed_spec.stock.identity import Identity
from ninetoothed_spec.tuning.classes import Classifier
from ninetoothed_spec.tuning.store import Record
from ninetoothed_spec.tuning.tuner import Tuner


class Recipe(NamedTuple):
    """What another process needs to make the same runner."""

    stock: Stock
    hint: TilingHint | None
    identity: Identity
    without: frozenset[str]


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
        self._obstacle = "a fault in the library"
        self._classes: Recent[Program, str | None] = Recent(MAX_VARIANTS)
        self.made_from = Recipe(stock, hint, identity, without)
        self.faults = Faults(stock.name)
        self.boundary = self.faults.boundary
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
        return Classifier(
            self._stock, self._signature, self.kernel, self._identity.blocks, self.freeable
        )

    @cached_property
    def tuner(self) -> Tuner | None:
        may_reorder = self._hint is None or self._hint.disjoint_outputs
        may_grow = may_reorder and allows_growth(self._without)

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
        with self.boundary():
            if not self._stock.is_interpreted and C_LAUNCHER.is_on:
                return Direct(self._signature, self._stock.hooks, self.loader.account)

        return None

    @property
    def schedules(self) -> tuple[Schedule, ...]:
        """Those that stock's own tuner would time."""
        return self.tuner.own if self.tuner else self._stock.configs

    def effects_of(self, call: Call) -> Effects:
        """Without the branches that the call's constants rule out, whatever the block sizes."""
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
        def unbuffered(call: Call) -> Bound:
            return self.specialized(call, without_buffers(program.schedule.tuners_part()), False)

        return Bound(program, call, self.loader, self.direct, unbuffered)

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
            return self.as_stock(call, schedule, self._obstacle), None

        try:
            changes, stored = self.history.changes(call.values), through if may_recall else None

            return self.variants.select(call, schedule, recurs, changes, stored)
        except TooWideError:
            raise
        except Exception as error:
            return self.corrected(call, schedule, self.faults.report(error)), None

    def specialized(self, call: Call, schedule: Schedule, recurs: bool) -> Bound:
        return self.bind(self.select(call, schedule, recurs, may_recall=True)[0], call)

    def reference(self, call: Call, schedule: Schedule) -> Bound:
        """What results are compared with. Triton launches it."""
        return Bound(self.corrected(call, schedule, ""), call, self.loader)

    def corrected(self, call: Call, schedule: Schedule, reason: str) -> Program:
        """Stock's kernel, with the barriers and the 64-bit indices that the call needs."""
        with self.boundary():
            if self.variants is not None:
                return self.variants.fall_back(call, self._off(schedule), reason)[0]

        return self.as_stock(call, schedule, reason or self._obstacle)

    def as_stock(self, call: Call, schedule: Schedule, reason: str) -> Program:
        return as_stock(
            self._stock.entry, call, schedule, self._hint, Remark("guard", False, reason)
        )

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

    def save(self, call: Call, layout: Layout, bound: Bound) -> None:
        """So that a later process can :meth:`recall` it."""
        program = bound.program
        bound.save_code(call)

        if program.hit and (name := self._classes.get(program)):
            self.stored.save_class(name, call, program)

        if not any(remark.pass_name in ("tuning", "limit") for remark in program.remarks):
            tuner = self.tuner if self.tuner and self.tuner.may_time and bound.grid > 0 else None
            winner = tuner and tuner.winners.of(call)

            if winner or not tuner:
                self.stored.save_layout(layout, program, winner.kind if winner else None)

    def _off(self, schedule: Schedule) -> Schedule:
        return replace(schedule, without=schedule.without | self._without)

    def _breaks(self, call: Call, program: Program) -> bool:
        return program.first_broken(call.numbers(program.schedule)) is not None
