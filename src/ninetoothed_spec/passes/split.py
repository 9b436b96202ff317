"""Divides the steps of each loop among several programs, where a call has too few programs.

Each program leaves its part of a fold in a buffer. The next launch merges the parts in a fixed
order, so every run gives the same bits.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch

from ninetoothed_spec.arith.polynomial import ONE, ZERO, Polynomial
from ninetoothed_spec.compiler.schedule import EVERY_STEP, Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import code, load_into, local, store_of
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.flow import Step, Touch
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Access, Bound, Site, Statement, rewrite_sites
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.moves import lane_along, moved
from ninetoothed_spec.passes.obstacles import require_at_most
from ninetoothed_spec.passes.partials import partial_access, with_partials
from ninetoothed_spec.passes.programs import MAX_PROGRAMS, grid_of, independent, require_stages
from ninetoothed_spec.passes.radices import below, ravel, unravel
from ninetoothed_spec.passes.scoping import with_private_locals
from ninetoothed_spec.passes.sites import program_of
from ninetoothed_spec.passes.sweep import Swept, needed_steps, sweeps_of
from ninetoothed_spec.passes.tilings import choose_tiling
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant


@dataclass(frozen=True)
class Split(Pass):
    name: str = "split"

    field = "parts"

    def options(self, variant: Variant, call: Workload) -> Options:
        tiling = choose_tiling(variant, call)

        return [tiling.parts] * bool(tiling.parts), tiling.misses(self.name)

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        """The tuner switches it off together with ``sweep``."""
        return []

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if not (parts := facts.schedule.parts):
            return kernel, []

        kernel = independent(kernel, facts)
        require_stages(kernel, facts)
        *earlier, last = _Launches(kernel, sweeps_of(kernel, facts), facts).all()
        reason = f"{parts} programs share each row, over {len(earlier) + 1} launches"

        if parts == EVERY_STEP:
            reason = "each step of a loop is a program"

        return replace(last, earlier=tuple(earlier)), [Remark(self.name, True, reason)]


class _Launches:
    def __init__(self, kernel: Kernel, sweeps: Mapping[Step, Swept], facts: Facts) -> None:
        self._kernel, self._sweeps, self._facts = kernel, sweeps, facts
        self._steps = needed_steps(kernel, sweeps)
        self._parts, self._grid = facts.schedule.parts, grid_of(kernel, facts)
        atom = program_of(kernel.sites)
        self._program = Polynomial.of(atom) if atom else below("pid", self._grid)
        self._starts: dict[tuple[Swept, str], Polynomial] = {}
        self._counts: dict[torch.dtype, Polynomial] = {}

        for sweep in sweeps.values():
            for name, dtype, _ in (each for a in sweep.accumulators for each in a.state):
                self._starts[sweep, name] = start = self._counts.get(dtype, ZERO)
                size = self._parts * math.prod(sweep.row.shape(1))
                self._counts[dtype] = start + self._grid * size

        for count in self._counts.values():
            require_at_most(count, MAX_PROGRAMS, facts)

    def all(self) -> list[Kernel]:
        *loops, last = self._sweeps
        ends: list[Step | None] = [*loops, last, *[None] * bool(self._sweeps[last].accumulators)]

        return [self._launch(loop, loop is ends[-1], turn) for turn, loop in enumerate(ends)]

    def _launch(self, loop: Step | None, is_last: bool, turn: int) -> Kernel:
        """:param loop: The one that it runs. It merges the results of those before it."""
        kernel, facts = self._kernel, self._facts
        count = ONE if loop is None else Polynomial.of(self._parts)

        if loop and self._parts == EVERY_STEP:
            count = self._sweeps[loop].steps()

        part, body = below("part", count), list[Statement]()

        for step in self._steps:
            if step is loop:
                # The end of a row that was just read is the part that is still in the cache.
                sweep = self._sweeps[step]
                backwards = turn % 2 == 1 and not sweep.row.keeps_order
                body += [*sweep.loop(self._parts, part, backwards), *self._stores(sweep, part)]

                if not is_last:
                    break
            elif step in self._sweeps:
                body += self._merges(self._sweeps[step])
            elif not any(value.touch & Touch.WRITE for value in step.touches):
                body.append(step.statement)
            elif is_last:
                body += rewrite_sites((step.statement,), lambda site: _in_first(site, part))

        grid = count * self._grid
        require_at_most(grid, MAX_PROGRAMS, facts)
        pairs = zip((part, self._program), unravel(below("pid", grid), [count, self._grid], facts))
        values = {atom: value for old, value in pairs if (atom := old.as_atom())}
        launch = with_private_locals(with_partials(kernel.with_body(body), self._counts))

        return replace(
            launch.rewrite(lambda site: moved(site, values, facts)),
            name=kernel.name if is_last else f"{kernel.name}_stage_{turn + 1}",
            grid=Normal(grid),
            radices=(count, *(kernel.radices or ())),
        )

    def _stores(self, sweep: Swept, part: Polynomial) -> Iterator[Statement]:
        for each in sweep.accumulators:
            yield from each.merge()

            for name, dtype, _ in each.state:
                yield store_of(self._access(sweep, name, dtype, part), local(name))

    def _merges(self, sweep: Swept) -> Iterator[Statement]:
        for each in sweep.accumulators:
            yield from each.save()

            for name, dtype, _ in each.state:
                yield load_into(name, self._access(sweep, name, dtype, None), code("None"))

        yield from sweep.finish()

    def _access(
        self, sweep: Swept, name: str, dtype: torch.dtype, part: Polynomial | None
    ) -> Access:
        """A store of one part, or a load of all along the row's axis."""
        row, facts = sweep.row, self._facts
        shape = row.shape(self._parts if part is None else 1)
        lanes = [lane_along(shape, axis, facts) for axis in range(len(shape))]
        first, sizes = lanes.pop(row.axis), list(map(Polynomial.of, row.shape(1)))
        del sizes[row.axis]
        digits = [first if part is None else part, self._program, *lanes]
        offset = self._starts[sweep, name] + ravel(digits, [ONE, self._grid, *sizes])

        return partial_access(dtype, offset, shape, is_store=part is not None)


def _in_first(site: Site, part: Polynomial) -> Site:
    """One part makes a store that is outside the loops."""
    if isinstance(site, Access) and site.is_store and part:
        return replace(site, terms=(Bound(-part), *site.terms))

    return site
