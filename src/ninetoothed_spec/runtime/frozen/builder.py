"""Builds and compiles a kernel's typed programs, task by task."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from ninetoothed_spec.compiler.program import Program
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.binder import Binder
from ninetoothed_spec.runtime.frozen import programs
from ninetoothed_spec.runtime.frozen.code import Code, Compiled
from ninetoothed_spec.runtime.frozen.examples import Example, Examples
from ninetoothed_spec.runtime.frozen.sketch import Sketch
from ninetoothed_spec.runtime.keys import typing_of
from ninetoothed_spec.runtime.loader import MAX_FUNCTIONS
from ninetoothed_spec.runtime.planner import Planner
from ninetoothed_spec.tuning.classes import point_of

LENGTHS, BATCHES, STRIDES, WIDTHS, GENERAL, WIDE, ALL_WIDE = range(7)
"""What a task's program may differ in from its call. The last three take any call that fits."""

_Built = tuple[Program, tuple[float, ...]]
"""A program, and the point of the call that it was built for."""


class Task(NamedTuple):
    """:param seen: The calls of the same typing."""

    kind: int
    sketch: Sketch
    seen: tuple[Sketch, ...] = ()

    @property
    def rank(self) -> int:
        return LENGTHS if self.kind == BATCHES else self.kind

    @property
    def is_portable(self) -> bool:
        return all(sketch.is_portable for sketch in (self.sketch, *self.seen))


class Pending(NamedTuple):
    """:param jobs: One for each launch. It is usable if none of them raises."""

    compiled: Compiled
    jobs: tuple[concurrent.futures.Future[None], ...]


class Builder:
    """It loads nothing onto a device, so it also works in a process that has none."""

    def __init__(self, planner: Planner, binder: Binder) -> None:
        self.planner, self.binder = planner, binder
        self._codes: Recent[Hashable, tuple[Code, concurrent.futures.Future[None]]]
        self._codes = Recent(MAX_FUNCTIONS)

    def start(
        self, pool: concurrent.futures.Executor, task: Task, is_kept: bool = True
    ) -> list[Pending]:
        """:param is_kept: Whether its programs go to the disk. Their code always does."""
        call, loader = task.sketch.bound(self.binder), self.planner.loader
        key = self._key(task) if is_kept else None

        def shared(code: Code) -> tuple[Code, concurrent.futures.Future[None]]:
            if (known := self._codes.get(code.key)) is None:
                known = self._codes[code.key] = code, pool.submit(code.job())

            return known

        def started(program: Program, point: tuple[float, ...]) -> Pending:
            codes, jobs = zip(*(shared(Code(loader, program, n, call)) for n in program.launches))

            return Pending(Compiled.of(program, codes, task.rank, point), jobs)

        built = self.planner.stored.typed(key, lambda: tuple(self._build(task)))

        return [started(*each) for each in built]

    def is_on_disk(self, task: Task) -> bool:
        return self.planner.stored.has_typed(self._key(task))

    def forget(self) -> None:
        self._codes.clear()

    def _key(self, task: Task) -> Any:
        if not task.is_portable:
            return None

        if task.kind < GENERAL:
            return task

        typing = typing_of(task.sketch.bound(self.binder), self.planner.freeable)

        return task.kind, repr(typing), task.sketch.schedule

    def _build(self, task: Task) -> Iterator[_Built]:
        call, schedule = task.sketch.bound(self.binder), task.sketch.schedule
        variants, entry = self.planner.variants, self.planner.loader.stock.entry

        if variants is None or variants.live(call.values).kernel.obstacle:
            if task.kind == GENERAL:
                yield programs.unchanged_program(entry, call, schedule), point_of(call)

            return

        if task.kind >= GENERAL:
            if program := programs.general_program(variants, call, schedule, task.kind - GENERAL):
                yield program, point_of(call)

            return

        def built(example: Example | None) -> list[_Built]:
            program = example and programs.fast_program(variants, example, schedule)

            return [(program, point_of(example.call))] if example and program else []

        seen = [sketch.bound(self.binder) for sketch in task.seen]
        examples = Examples(variants, self.binder, task.sketch, seen)
        ways = {
            LENGTHS: examples.of_other_lengths,
            BATCHES: examples.of_other_batches,
            STRIDES: examples.of_other_strides,
            WIDTHS: examples.of_other_widths,
        }
        yield from (found := built(ways[task.kind]()))

        if task.kind == LENGTHS and all(p.first_broken(call.numbers(schedule)) for p, _ in found):
            yield from built(examples.exact())
