"""One kernel's tuning results: recalled from memory or disk, guessed, or searched for."""

from __future__ import annotations

import functools
import itertools
import logging
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ninetoothed_spec.compiler import workload
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.ir.effects import Effects
from ninetoothed_spec.ir.expr import Evaluator
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lanewise import lanewise_obstacle
from ninetoothed_spec.mode import SpecializationWarning
from ninetoothed_spec.passes.branches import live_kernel
from ninetoothed_spec.passes.pipeline import PIPELINE, has_own_form, plainer
from ninetoothed_spec.stock.generate import Stock
from ninetoothed_spec.stock.identity import Identity
from ninetoothed_spec.tally import account_of
from ninetoothed_spec.tuning.classes import Classifier
from ninetoothed_spec.tuning.cost import Cost
from ninetoothed_spec.tuning.footprint import steady_outputs
from ninetoothed_spec.tuning.resources import Resources
from ninetoothed_spec.tuning.results import Results
from ninetoothed_spec.tuning.search import search
from ninetoothed_spec.tuning.snapshot import NoUndoError, Snapshot
from ninetoothed_spec.tuning.space import STAGE_COUNTS, WARP_COUNTS, Space
from ninetoothed_spec.tuning.timing import Candidate, Timer, progress
from ninetoothed_spec.tuning.winners import Winners

DEFAULT_BOUND = 1024
"""NineToothed's, for a block size. Past it a lane-wise program takes several tiles."""

TILE_COUNTS = (2, 4, 8)

_MAX_CHECKS = 3

_CLOSE, _NEAR = 3, 8
"""In octaves, how far a class may lie to take another's winner untimed, and to start from it."""


class Tuner:
    """:param may_grow: Whether the order of a lane-wise kernel's accesses may change.
    :ivar own: The schedules that stock's own tuner would time.
    :ivar may_time: ``False`` if the user allows one configuration, which leaves nothing to compare.
    """

    def __init__(
        self,
        stock: Stock,
        kernel: Kernel | None,
        identity: Identity,
        classifier: Classifier,
        may_grow: bool,
        is_large: Callable[[Call], bool],
    ) -> None:
        sizes = [size for schedule in stock.candidates for _, size in schedule.block_sizes]
        grows = (
            may_grow
            and kernel is not None
            and len(identity.blocks) == 1
            and min(sizes) < max(sizes) == DEFAULT_BOUND
            and not lanewise_obstacle(kernel, with_indices=True)
        )
        self._is_large = is_large
        self._stock = stock
        self._kernel = kernel
        self._identity = identity
        self._classifier = classifier
        self.own, self._bases = (
            tuple(replace(schedule, tiles=1 if grows else None) for schedule in schedules)
            for schedules in (stock.configs, stock.candidates)
        )
        largest = [s for s in self._bases if grows and s.block_sizes[0][1] == DEFAULT_BOUND]
        self._grown = tuple(replace(s, tiles=count) for count in TILE_COUNTS for s in largest)
        self.may_time = stock.max_num_configs is None or stock.max_num_configs > 1
        self.winners = Winners(stock.name, identity, classifier, self._as_allowed)

    def recall(self, call: Call) -> Schedule | None:
        return winner.schedule if (winner := self.winners.of(call)) else None

    def guesses(self, call: Call) -> list[Schedule]:
        """Schedules for a call that may not be timed, the likeliest first."""
        space = self.space(call)

        return [*self._nearby(call, space, _CLOSE), *self._seeds(space)]

    def tune(self, call: Call, effects: Effects, bind: Callable[[Schedule], Candidate]) -> Schedule:
        """One run of the winner then leaves what a single run would.

        :param effects: Of the code that any schedule may run.
        :raises NoUndoError: Before anything has run.
        """
        if effects.writes_anywhere:
            raise NoUndoError("it stores through a pointer that it casts")

        stock, space, bind = self._stock, self.space(call), functools.cache(bind)
        unsteady = effects.raw_writes | (effects.writes - self._steady_outputs(call, effects))
        snapshot = Snapshot(call.values, effects, unsteady)

        def switches(tuned: Schedule) -> list[Schedule]:
            filled = bind(tuned).program.schedule

            others = [other for step in PIPELINE for other in step.neighbours(tuned, filled)]

            return [*others, plainer(tuned)] if has_own_form(filled) else others

        try:
            with progress(stock.name) as advance:
                space = self._narrowed(call, space, bind)
                nearby, seeds = self._nearby(call, space, _NEAR), self._seeds(space)
                plain = [plainer(s) for s in seeds[:1] if has_own_form(bind(s).program.schedule)]
                timer = Timer(bind, call, snapshot, set(self.own), plain, advance)
                times = search(
                    space, nearby, seeds, self.own, stock.max_num_configs, timer, switches
                )
                best = self._first_right(times, plain, bind, Results(bind, call, snapshot, effects))
                milliseconds = times.get(best, min(times.values()))
        finally:
            snapshot.undo()

        account = account_of(stock.label)
        account.count("tunings")
        microseconds = {_config_of(s): round(time * 1000, 1) for s, time in times.items()}
        account.log(f"measures these microseconds: {microseconds}", logging.DEBUG)
        account.log(f"times {len(times)} configurations, and takes {_config_of(best)}")

        if milliseconds < math.inf:
            self.winners.add(call, best, milliseconds)

        return best

    def space(self, call: Call, like: Schedule | None = None) -> Space:
        """:param like: A schedule whose block sizes all are to have."""
        values = call.named(self.own[0])
        is_large = call.programs(self._bases[-1]) * DEFAULT_BOUND >= workload.LARGE_CALL
        resources, bases = Resources(self._kernel, values), self._bases + self._grown * is_large
        bases = tuple(base for base in bases if not like or base.block_sizes == like.block_sizes)
        cost = Cost(
            self._kernel, call, resources, self._identity.may_regroup and self._is_large(call)
        )

        return Space(self._stock, bases, resources, self._classifier.spans(values), cost)

    def _first_right(
        self,
        times: Mapping[Schedule, float],
        compiled: Sequence[Schedule],
        bind: Callable[[Schedule], Candidate],
        results: Results,
    ) -> Schedule:
        """A product in a form of the library's must compute what it does in its author's.

        :param compiled: In its author's form, and ready to run.
        """
        winner = next(iter(times))

        for schedule in itertools.islice((s for s in times if times[s] < math.inf), _MAX_CHECKS):
            # Other block sizes may rightly give another result, so only a match with them counts.
            references = dict.fromkeys([*compiled, own := plainer(schedule)])

            if not has_own_form(bind(schedule).program.schedule) or any(
                results.agree(schedule, reference, reference == own) for reference in references
            ):
                return schedule

            config = _config_of(schedule)
            message = (
                f"`{self._stock.name}` drops the configuration {config}, whose result differs."
            )
            warnings.warn(message, SpecializationWarning, stacklevel=1)

        return plainer(winner) if times[winner] < math.inf else winner

    def _narrowed(self, call: Call, space: Space, bind: Callable[[Schedule], Candidate]) -> Space:
        """Where the passes cut tiles of their own, one block size is as good as the next."""
        seed = next(iter(self._seeds(space)), None)

        if seed is None or self._kernel is None or len(seed.block_sizes) != 1:
            return space

        program, evaluate = bind(seed).program, Evaluator(call.named(seed))
        long = [name for name, lanes, _ in self._kernel.tiles if evaluate(lanes) != 1]
        misses = {remark.pass_name for remark in program.remarks if not remark.fired}
        # A tile with a second long axis keeps that one's size.
        is_swept = program.schedule.paces and "sweep" not in misses and len(set(long)) == len(long)

        return self.space(call, seed) if is_swept or program.schedule.opening else space

    def _nearby(self, call: Call, space: Space, within: float) -> list[Schedule]:
        """The nearest class's winner, if this call may take it."""
        winner = self.winners.nearest(call, within)

        return [winner] if winner and replace(winner, without=frozenset()) in space else []

    def _seeds(self, space: Space) -> list[Schedule]:
        # Where all times are equal stock takes its first configuration, and so must this.
        return [*self.own[: self._stock.is_interpreted], *space.seeds()]

    def _as_allowed(self, stored: Schedule) -> Schedule | None:
        """Unless it departs from something that the user fixed, or switches off a correction."""
        stock, warps, stages = self._stock, stored.num_warps, stored.num_stages
        optional = {step.name for step in PIPELINE if step.field}
        allowed = (
            replace(base, num_warps=warps, num_stages=stages, without=stored.without)
            for base in (*self._bases, *self._grown)
            if base.as_tuned().block_sizes == stored.block_sizes
            and warps in (base.num_warps, *WARP_COUNTS * stock.has_open_warps)
            and stages in (base.num_stages, *STAGE_COUNTS * stock.has_open_stages)
        )

        return next(allowed, None) if stored.without <= optional else None

    def _steady_outputs(self, call: Call, effects: Effects) -> set[str]:
        schedules = {schedule.block_sizes: schedule for schedule in self._bases}.values()

        if len(schedules) == 1:
            return set(effects.writes)

        if self._kernel is None or self._kernel.obstacle:
            return set()

        named = ((call.numbers(schedule), call.programs(schedule)) for schedule in schedules)

        return steady_outputs((live_kernel(self._kernel, v), v, grid) for v, grid in named)


def _config_of(schedule: Schedule) -> tuple[int | str, ...]:
    """The block sizes, warps and stages, and the passes that are off."""
    sizes = (size for _, size in schedule.as_tuned().block_sizes)

    return *sizes, schedule.num_warps, schedule.num_stages, *sorted(schedule.without)
