"""Chooses among a frozen kernel's compiled programs."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence

import triton

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.pool import Pool
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.binder import Binder
from ninetoothed_spec.runtime.frozen.background import Background
from ninetoothed_spec.runtime.frozen.builder import GENERAL, LENGTHS, Builder, Task
from ninetoothed_spec.runtime.frozen.code import Code, Compiled, Served
from ninetoothed_spec.runtime.frozen.cover import Cover, Step
from ninetoothed_spec.runtime.frozen.process import Reply, job_for
from ninetoothed_spec.runtime.frozen.seen import MAX_TYPINGS, Seen
from ninetoothed_spec.runtime.frozen.sketch import Sketch
from ninetoothed_spec.runtime.keys import has_far_scalar, region_of, typing_of
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.planner import Planner
from ninetoothed_spec.tuning.classes import point_of

MAX_REGIONS = 256
"""Ranges of sizes, for one typing, that get a program of their own. Others take the nearest."""


class Dispatcher:
    def __init__(self, planner: Planner, binder: Binder) -> None:
        self._planner, self._binder = planner, binder
        self.seen = Seen(planner)
        self._builder = Builder(planner, binder)
        self._covers: Recent[Hashable, Cover] = Recent(MAX_TYPINGS)

    def steps_for(self, sketches: Sequence[tuple[int, Sketch]]) -> list[Step]:
        """What is left to compile for these calls on their devices."""
        by_typing: dict[Hashable, tuple[Cover, list[Sketch]]] = {}

        for device, sketch in sketches:
            call = sketch.bound(self._binder)

            if (key := (device, typing_of(call, self._planner.freeable))) not in self._covers:
                self._covers[key] = Cover(self._builder, device, self._planner.effects_of(call))

            _, own = by_typing.setdefault(key, (self._covers[key], []))
            own += [sketch] * (sketch not in own)

        return [step for cover, own in by_typing.values() for step in cover.steps_for(own)]

    def cover_call(self, call: Call) -> None:
        device = triton.runtime.driver.active.get_current_device()
        steps = self.steps_for([(device, Sketch.of(call, self._planner.guess(call)))])

        with Pool() as pool:
            for step in steps:
                step.start(pool)

            for step in steps:
                step.finish(pool)

    def choose(
        self, call: Call, background: Background | None = None, is_preview: bool = False
    ) -> Bound | None:
        """The nearest program whose guard holds.

        :param background: Is asked for a better one, if the call's region has none of its own.
        :param is_preview: Whether nothing will run, so that the tensors may be on the CPU.
        """
        device = triton.runtime.driver.active.get_current_device()
        cover = self._covers.get((device, typing_of(call, self._planner.freeable)))

        if cover is None or has_far_scalar(call):
            return None

        needs_device = not (is_preview or self._planner.loader.stock.is_interpreted)
        self._binder.check(call, cover.effects, needs_device)

        if (chosen := _nearest(cover.usable, call)) is None:
            return None

        if background and self._planner.direct and len(cover.regions) < MAX_REGIONS:
            self._ask(background, cover, call, chosen)

        def without_buffers(call: Call) -> Bound:
            plain = _nearest([each for each in cover.usable if not each.program.buffers], call)

            return bind(plain) if plain else self._planner.reference(call, chosen.program.schedule)

        def bind(each: Compiled) -> Bound:
            return Served(each, call, self._planner.loader, self._planner.direct, without_buffers)

        return bind(chosen)

    def forget(self) -> None:
        self.seen.forget()
        self._builder.forget()

    def _ask(self, background: Background, cover: Cover, call: Call, chosen: Compiled) -> None:
        if (region := region_of(call, 1)) in cover.regions:
            return

        cover.regions.add(region)
        fast = [each for each in cover.usable if each.rank < GENERAL] or [chosen]
        nearest = min(fast, key=functools.partial(_distance, point_of(call)))
        task = Task(LENGTHS, Sketch.of(call, nearest.program.schedule), cover.sketches)

        def swap_in(replies: Sequence[Reply]) -> None:
            example, loader = task.sketch.bound(self._binder), self._planner.loader

            for program, point, binaries in replies:
                codes = [Code(loader, program, launch, example) for launch in program.launches]

                for code, binary in zip(codes, binaries):
                    code.binary = binary

                cover.usable += (Compiled.of(program, codes, LENGTHS, point),)
                loader.account.log(f"swaps in `{program.name}` from the background")

            if replies:
                self._planner.forget_direct()

        if task.sketch.is_portable:
            job = job_for(self._planner, task, is_kept=False)
            background.ask(job, swap_in, is_urgent=chosen.rank > LENGTHS)


def _nearest(programs: Sequence[Compiled], call: Call) -> Compiled | None:
    point = point_of(call)

    for each in sorted(programs, key=lambda each: (each.rank, _distance(point, each))):
        if each.holds(call.numbers(each.program.schedule)):
            return each

    return None


def _distance(point: tuple[float, ...], compiled: Compiled) -> float:
    return math.dist(point, compiled.point)
