"""The programs that a frozen kernel has for one typing, and the work of adding to them."""

from __future__ import annotations

import concurrent.futures
import contextlib
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import triton

from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.ir.effects import Effects
from ninetoothed_spec.runtime.frozen import builder as kinds
from ninetoothed_spec.runtime.frozen.builder import GENERAL, Builder, Pending, Task
from ninetoothed_spec.runtime.frozen.code import Compiled
from ninetoothed_spec.runtime.frozen.sketch import Sketch
from ninetoothed_spec.runtime.keys import arrangement_of, region_of
from ninetoothed_spec.tuning.classes import point_of
from ninetoothed_spec.tuning.timing import UNUSABLE

# In stock's form, larger tiles of several dims take ten times as long to compile.
_LARGEST_BLOCKS = {GENERAL: 64, kinds.WIDE: 32, kinds.ALL_WIDE: 32}


@dataclass
class Cover:
    """On one device. Calls read ``usable`` without a lock.

    :param regions: Those that have a program of their own, or were promised one.
    """

    builder: Builder
    device: int
    effects: Effects
    sketches: tuple[Sketch, ...] = ()
    usable: tuple[Compiled, ...] = ()
    regions: set[Hashable] = field(default_factory=set)
    arrangements: set[Hashable] = field(default_factory=set)

    def steps_for(self, sketches: Sequence[Sketch]) -> list[Step]:
        """They count as covered once the steps are finished."""
        new = [(s, s.bound(self.builder.binder)) for s in sketches if s not in self.sketches]
        new.sort(key=lambda pair: -sum(point_of(pair[1])))
        seen, tasks = (*self.sketches, *(sketch for sketch, _ in new)), []
        arrangements = set(self.arrangements)

        if new and not any(each.rank == GENERAL for each in self.usable):
            tasks += [self._general(kind, new[0][0]) for kind in _LARGEST_BLOCKS]

        for sketch, call in new:
            is_first = (arrangement := arrangement_of(call)) not in arrangements
            arrangements.add(arrangement)
            wanted = [kinds.LENGTHS, *[kinds.BATCHES] * (1 in call.sizes)]
            wanted += [kinds.STRIDES, kinds.WIDTHS] * is_first
            tasks += (Task(kind, sketch, seen) for kind in wanted)

        return [Step(self, task) for task in tasks]

    def add(self, task: Task, found: Sequence[Compiled]) -> None:
        self.usable += tuple(found)

        if task.kind == kinds.LENGTHS:
            call = task.sketch.bound(self.builder.binder)
            self.sketches += (task.sketch,)
            self.regions.add(region_of(call, 1))
            self.arrangements.add(arrangement_of(call))

    def _general(self, kind: int, sketch: Sketch) -> Task:
        tuned = sketch.schedule
        wanted = [math.log2(min(size, _LARGEST_BLOCKS[kind])) for _, size in tuned.block_sizes]

        def distance(other: Schedule) -> float:
            return math.dist(wanted, [math.log2(size) for _, size in other.block_sizes])

        if len(wanted) > 1:
            nearest = min(self.builder.planner.loader.stock.candidates, key=distance)
            tuned = replace(tuned, block_sizes=nearest.block_sizes)

        return Task(kind, sketch._replace(schedule=tuned))


@dataclass(eq=False)
class Step:
    cover: Cover
    task: Task
    _pending: Sequence[Pending] = ()

    def start(self, pool: concurrent.futures.Executor) -> None:
        with self.working():
            self._pending = self.cover.builder.start(pool, self.task)

    def finish(self, pool: concurrent.futures.Executor) -> None:
        builder, task = self.cover.builder, self.task

        with self.working():
            found = list(self._usable(self._pending))

            # Stock's form may need more of the device than the winner's did.
            if task.kind >= GENERAL and self._pending and not found:
                smallest = min(builder.planner.schedules, key=_footprint)
                smaller = Task(task.kind, task.sketch._replace(schedule=smallest))
                found += self._usable(builder.start(pool, smaller))

            self.cover.add(task, found)

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """On its device, and on its kernel's account."""
        planner, driver = self.cover.builder.planner, triton.runtime.driver.active

        with planner.loader.account.waiting(lambda: "`freeze()`"), contextlib.ExitStack() as undo:
            if (current := driver.get_current_device()) != self.cover.device:
                driver.set_current_device(self.cover.device)
                undo.callback(driver.set_current_device, current)

            with planner.boundary():
                yield

    def _usable(self, pending: Sequence[Pending]) -> Iterator[Compiled]:
        for each, jobs in pending:
            # Triton refuses what some applications do with 64-bit indices.
            refusals = (triton.CompilationError,) if each.program.name.endswith("int64") else ()

            with contextlib.suppress(*UNUSABLE, *refusals):
                for code, job in zip(each.codes, jobs):
                    job.result()
                    code.load(is_direct=self.cover.builder.planner.direct is not None)

                yield each


def _footprint(schedule: Schedule) -> int:
    return math.prod(size for _, size in schedule.block_sizes) * max(schedule.num_stages, 1)
