"""Chooses among a frozen kernel's compiled programs."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import triton

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.ir.effects import Effects
from ninetoothed_spec.pool import Pool
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.binder import Binder
from ninetoothed_spec.runtime.frozen.background import Background, Reply, job_for
from ninetoothed_spec.runtime.frozen.builder import (
    ALIGNED,
    GENERAL,
    STRIDED,
    UNALIGNED,
    Builder,
    Pending,
    compiled,
)
from ninetoothed_spec.runtime.frozen.code import Code, Compiled, Served
from ninetoothed_spec.runtime.frozen.keys import (
    arrangement_of,
    has_far_scalar,
    region_of,
    typing_of,
)
from ninetoothed_spec.runtime.frozen.seen import MAX_TYPINGS, Seen
from ninetoothed_spec.runtime.frozen.sketch import Sketch
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.planner import Planner
from ninetoothed_spec.tuning.classes import point_of
from ninetoothed_spec.tuning.timing import UNUSABLE

MAX_REGIONS = 256
"""Those of one typing that get a program of their own. Further ones take the nearest."""

_MODEST_BLOCK = 64


@dataclass
class _Programs:
    """Those of one typing on one device. Calls read ``usable`` without a lock."""

    effects: Effects
    sketches: list[Sketch] = field(default_factory=list)
    usable: tuple[Compiled, ...] = ()
    regions: set[Hashable] = field(default_factory=set)
    arrangements: set[Hashable] = field(default_factory=set)


class Dispatcher:
    def __init__(self, planner: Planner, binder: Binder) -> None:
        self._planner, self._binder = planner, binder
        self.seen = Seen(planner)
        self._builder = Builder(planner, binder)
        self._typings: Recent[Hashable, _Programs] = Recent(MAX_TYPINGS)

    def cover(
        self, pool: concurrent.futures.Executor, sketches: Sequence[tuple[int, Sketch]]
    ) -> Callable[[], None]:
        """Starts to compile for these calls on their devices. The result waits for that."""
        new: dict[Any, list[Sketch]] = {}

        for device, sketch in sketches:
            key = (device, typing_of(sketch.bound(self._binder), self._planner.freeable))

            covered = self._typings[key].sketches if key in self._typings else ()

            if sketch not in (*covered, *new.get(key, ())):
                new.setdefault(key, []).append(sketch)

        finishers = [self._cover(pool, key, each) for key, each in new.items()]

        def finish() -> None:
            for finisher in finishers:
                finisher()

        return finish

    def cover_call(self, call: Call) -> None:
        device = triton.runtime.driver.active.get_current_device()

        with Pool() as pool:
            self.cover(pool, [(device, Sketch.of(call, self._planner.guess(call)))])()

    def choose(
        self, call: Call, background: Background | None = None, is_preview: bool = False
    ) -> Bound | None:
        """The nearest program whose guard holds.

        :param background: Is asked for a better one, if the call's region has none of its own.
        """
        device = triton.runtime.driver.active.get_current_device()
        programs = self._typings.get((device, typing_of(call, self._planner.freeable)))

        if programs is None or has_far_scalar(call):
            return None

        needs_device = not (is_preview or self._planner.loader.stock.is_interpreted)
        self._binder.check(call, programs.effects, needs_device)

        if (chosen := _nearest(programs.usable, call)) is None:
            return None

        if background and len(programs.regions) < MAX_REGIONS:
            self._ask(background, device, programs, call, chosen)

        def without_buffers(call: Call) -> Bound:
            plain = _nearest([each for each in programs.usable if not each.program.buffers], call)

            return bind(plain) if plain else self._planner.reference(call, chosen.program.schedule)

        def bind(each: Compiled) -> Bound:
            return Served(each, call, self._planner.loader, self._planner.direct, without_buffers)

        return bind(chosen)

    def forget(self) -> None:
        self.seen.forget()
        self._builder.forget()

    def _cover(
        self, pool: concurrent.futures.Executor, key: Any, sketches: list[Sketch]
    ) -> Callable[[], None]:
        calls = [sketch.bound(self._binder) for sketch in sketches]
        programs = self._typings.get(key) or _Programs(self._planner.effects_of(calls[0]))
        seen = [*(sketch.bound(self._binder) for sketch in programs.sketches), *calls]
        largest_first = sorted(zip(sketches, calls), key=lambda pair: -sum(point_of(pair[1])))
        largest, general = largest_first[0][0], []
        fast: list[Pending] = []

        with _on_device(key[0]):
            if not any(each.rank == GENERAL for each in programs.usable):
                with self._planner.boundary():
                    general = self._builder.general(pool, largest, self._modest(largest.schedule))

            for sketch, call in largest_first:
                is_first = (arrangement := arrangement_of(call)) not in programs.arrangements
                programs.arrangements.add(arrangement)
                programs.regions.add(region_of(call, 1))
                ranks = [ALIGNED, *[STRIDED, UNALIGNED] * is_first]

                with self._planner.boundary():
                    fast += self._builder.fast(pool, sketch, seen, ranks)

        def finish() -> None:
            with _on_device(key[0]):
                found = [*self._usable(fast), *self._usable_general(pool, largest, general)]

            programs.sketches += sketches
            programs.usable += tuple(found)
            self._typings[key] = programs

        return finish

    def _modest(self, tuned: Schedule) -> Schedule:
        """In stock's form, large tiles of several dims take ten times as long to compile."""
        wanted = [math.log2(min(size, _MODEST_BLOCK)) for _, size in tuned.block_sizes]

        def distance(other: Schedule) -> float:
            return math.dist(wanted, [math.log2(size) for _, size in other.block_sizes])

        if len(wanted) < 2:
            return tuned

        nearest = min(self._planner.loader.stock.candidates, key=distance)

        return replace(tuned, block_sizes=nearest.block_sizes)

    def _usable_general(
        self, pool: concurrent.futures.Executor, sketch: Sketch, pending: list[Pending]
    ) -> list[Compiled]:
        """Stock's form may need more of the device than the winner's did."""
        smaller = iter(sorted(self._planner.schedules, key=_footprint)[:1] * bool(pending))

        while not (found := list(self._usable(pending))) or found[0].rank != GENERAL:
            if (schedule := next(smaller, None)) is None:
                break

            pending = self._builder.general(pool, sketch, schedule)

        return found

    def _usable(self, pending: Sequence[Pending]) -> Iterator[Compiled]:
        for each, jobs in pending:
            # Triton refuses what some applications do with 64-bit indices.
            refusals = (triton.CompilationError,) if each.program.name.endswith("int64") else ()

            with self._planner.boundary(), contextlib.suppress(*UNUSABLE, *refusals):
                for code, job in zip(each.codes, jobs):
                    job.result()
                    code.load(is_direct=self._planner.direct is not None)

                yield each

    def _ask(
        self, background: Background, device: int, programs: _Programs, call: Call, chosen: Compiled
    ) -> None:
        if (region := region_of(call, 1)) in programs.regions or self._planner.direct is None:
            return

        programs.regions.add(region)
        fast = [each for each in programs.usable if each.rank < GENERAL] or [chosen]
        nearest = min(fast, key=functools.partial(_distance, point_of(call)))
        sketch = Sketch.of(call, nearest.program.schedule)

        def swap_in(replies: Sequence[Reply]) -> None:
            example = sketch.bound(self._binder)

            for program, point, binaries in replies:
                codes = [Code(self._planner.loader, program, n, example) for n in program.launches]

                for code, binary in zip(codes, binaries):
                    code.binary = binary

                programs.usable += (compiled(program, codes, ALIGNED, point),)
                self._planner.loader.account.log(f"swaps in `{program.name}` from the background")

            if replies:
                self._planner.forget_direct()

        if sketch.is_portable:
            job = job_for(self._planner, sketch, programs.sketches)
            background.ask(job, swap_in, is_urgent=chosen.rank > ALIGNED)


def _nearest(programs: Sequence[Compiled], call: Call) -> Compiled | None:
    point, numbers = point_of(call), {}

    for each in sorted(programs, key=lambda each: (each.rank, _distance(point, each))):
        if (blocks := each.program.schedule.block_sizes) not in numbers:
            numbers[blocks] = call.numbers(each.program.schedule)

        if each.holds(numbers[blocks]):
            return each

    return None


def _distance(point: tuple[float, ...], compiled: Compiled) -> float:
    return math.dist(point, compiled.point)


def _footprint(schedule: Schedule) -> int:
    return math.prod(size for _, size in schedule.block_sizes) * max(schedule.num_stages, 1)


@contextlib.contextmanager
def _on_device(device: int) -> Iterator[None]:
    driver = triton.runtime.driver.active

    with contextlib.ExitStack() as undo:
        if (current := driver.get_current_device()) != device:
            driver.set_current_device(device)
            undo.callback(driver.set_current_device, current)

        yield
