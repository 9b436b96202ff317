"""Builds and compiles the typed programs for the calls that a kernel has seen."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from ninetoothed_spec.arith.guard_function import guard_function
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.program import Program
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.binder import Binder
from ninetoothed_spec.runtime.frozen import programs
from ninetoothed_spec.runtime.frozen.code import Code, Compiled
from ninetoothed_spec.runtime.frozen.examples import Example, Examples
from ninetoothed_spec.runtime.frozen.keys import typing_of
from ninetoothed_spec.runtime.frozen.sketch import Sketch
from ninetoothed_spec.runtime.loader import MAX_FUNCTIONS
from ninetoothed_spec.runtime.planner import Planner
from ninetoothed_spec.tuning.classes import point_of

ALIGNED, STRIDED, UNALIGNED, GENERAL = range(4)
"""The ranks of programs: for other lengths, for other strides or widths too, and for any call."""


class Pending(NamedTuple):
    """:param jobs: One for each launch. It is usable if none of them raises."""

    compiled: Compiled
    jobs: tuple[concurrent.futures.Future[None], ...]


class Builder:
    """It loads nothing onto a device, so it also works in a process that has none."""

    def __init__(self, planner: Planner, binder: Binder) -> None:
        self._planner, self._binder = planner, binder
        self._codes: Recent[Hashable, tuple[Code, concurrent.futures.Future[None]]]
        self._codes = Recent(MAX_FUNCTIONS)

    def fast(
        self,
        pool: concurrent.futures.Executor,
        sketch: Sketch,
        seen: Sequence[Call],
        ranks: Sequence[int],
    ) -> Iterator[Pending]:
        """:param seen: The calls of the same typing.
        :param ranks: Empty if only calls of about its size are to come.
        """
        variants, call, schedule = (
            self._planner.variants,
            sketch.bound(self._binder),
            sketch.schedule,
        )

        if variants is None or variants.live(call.values).kernel.obstacle:
            return

        def started(example: Example, rank: int) -> list[Pending]:
            sizes = [Sketch.of(each, schedule) for each in example.samples]
            found = self._planner.stored.typed(
                (sizes, sorted(example.changing)) if sketch.is_portable else None,
                lambda: tuple(filter(None, [programs.fast_program(variants, example, schedule)])),
            )

            return [self.start(pool, p, call, rank, point_of(example.call)) for p in found]

        examples = Examples(variants, self._binder, sketch, seen)
        yield from (first := started(examples.of_other_lengths(), ALIGNED))

        if not any(each.compiled.holds(call.numbers(schedule)) for each in first):
            yield from started(examples.exact(), ALIGNED)

        for example in examples.of_other_batches() if ALIGNED in ranks else ():
            yield from started(example, ALIGNED)

        if STRIDED in ranks:
            yield from started(examples.of_other_strides(), STRIDED)

        for example in examples.of_other_widths() if UNALIGNED in ranks else ():
            yield from started(example, UNALIGNED)

    def general(
        self, pool: concurrent.futures.Executor, sketch: Sketch, schedule: Schedule
    ) -> list[Pending]:
        """The narrowest comes first."""
        variants, call = self._planner.variants, sketch.bound(self._binder)

        def build() -> tuple[Program, ...]:
            if variants is None or variants.live(call.values).kernel.obstacle:
                return (
                    programs.unchanged_program(self._planner.loader.stock.entry, call, schedule),
                )

            return tuple(programs.general_programs(variants, call, schedule))

        key = (repr(typing_of(call, self._planner.freeable)), schedule)
        found = self._planner.stored.typed(key if sketch.is_portable else None, build)

        return [self.start(pool, p, call, GENERAL + i, point_of(call)) for i, p in enumerate(found)]

    def start(
        self,
        pool: concurrent.futures.Executor,
        program: Program,
        call: Call,
        rank: int,
        point: tuple[float, ...],
    ) -> Pending:
        def shared(code: Code) -> tuple[Code, concurrent.futures.Future[None]]:
            if (known := self._codes.get(code.key)) is None:
                known = self._codes[code.key] = code, pool.submit(code.job())

            return known

        loader = self._planner.loader
        codes, jobs = zip(*(shared(Code(loader, program, each, call)) for each in program.launches))

        return Pending(compiled(program, codes, rank, point), jobs)

    def forget(self) -> None:
        self._codes.clear()


def compiled(
    program: Program, codes: Sequence[Code], rank: int, point: tuple[float, ...]
) -> Compiled:
    holds = guard_function(check.condition for check in program.guard)

    return Compiled(program, tuple(codes), holds, rank, point)
