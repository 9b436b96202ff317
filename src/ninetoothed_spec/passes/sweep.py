"""Gives a loop that only accumulates or stores new tiles: larger, in memory order, or one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import ZERO, Atom, Polynomial
from ninetoothed_spec.compiler.schedule import EVERY_STEP, Pace, Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.edit import code, edit, index_into, loop_over, site_into
from ninetoothed_spec.ir.expr import Const, Counter, Normal, Shape, walk
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.operations import is_type
from ninetoothed_spec.ir.statements import Access, Bound, Site, Statement, Test, rewrite_sites
from ninetoothed_spec.passes.accumulators import Accumulator
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.held import with_loads_held
from ninetoothed_spec.passes.moves import lane_along, moved
from ninetoothed_spec.passes.obstacles import ObstacleError, require_at_most
from ninetoothed_spec.passes.programs import independent
from ninetoothed_spec.passes.radices import count_tiles, unravel
from ninetoothed_spec.passes.rows import Row, adds_nothing, find_row
from ninetoothed_spec.passes.scoping import with_private_locals
from ninetoothed_spec.passes.sites import lanes_of, site_shape
from ninetoothed_spec.passes.tidy import tidied
from ninetoothed_spec.passes.tilings import choose_tiling
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant


@dataclass(frozen=True)
class Sweep(Pass):
    name: str = "sweep"

    field = "paces"

    def options(self, variant: Variant, call: Workload) -> Options:
        tiling = choose_tiling(variant, call)

        return [tiling.paces] * bool(tiling.paces), tiling.misses(self.name)

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        """Tiles, batch and split were chosen together, so they are switched off together."""
        off = tuned.without | {self.name, "batch"}

        return [replace(tuned, without=off)] * bool(filled.paces)

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        schedule = facts.schedule
        remarks = [Remark(self.name, True, _reason(pace)) for pace in schedule.paces]

        # `split` cuts the same tiles, and deals them out.
        if not schedule.paces or schedule.parts:
            return kernel, remarks

        kernel = independent(kernel, facts) if schedule.group else tidied(kernel, facts)
        sweeps = sweeps_of(kernel, facts)

        def rewrite(step: Step) -> Iterable[Statement]:
            if (sweep := sweeps.get(step)) is None:
                return [step.statement]

            return [*sweep.loop(), *sweep.finish()]

        body = (new for step in needed_steps(kernel, sweeps) for new in rewrite(step))

        return with_loads_held(with_private_locals(kernel.with_body(body)), facts), remarks


def _reason(pace: Pace) -> str:
    if pace.is_whole:
        return f"a row of up to {pace.size} is one tile, which needs no loop"

    order = " in memory order" * bool(pace.order or pace.is_reversed)

    return f"a loop takes {pace.size} columns a step{order}, and reduces its lanes only at the end"


class Swept:
    """One loop with its new tiles."""

    def __init__(self, row: Row, pace: Pace, names: Names, facts: Facts) -> None:
        self.row, self._pace, self._names, self._facts = row, pace, names, facts
        self._dtypes = Dtypes(facts.premises.dtype)
        self._shape = row.shape(pace.size)
        self.accumulators = [Accumulator(fold, row, names, self._dtypes) for fold in row.folds]

        if pace.order and len(pace.order) != len(row.digits):
            raise ObstacleError("a row has other digits than its new tiles were chosen for")

        if pace.is_whole:
            require_at_most(row.length, pace.size, facts)

        if row.keeps_order:
            require_at_most(row.length, 2**31 - 1, facts)

    def steps(self, parts: int = 1) -> Polynomial:
        return count_tiles(self.row.length, self._pace.size * parts, self._facts)

    def loop(
        self, parts: int = 1, part: Polynomial = ZERO, backwards: bool = False
    ) -> list[Statement]:
        """:param parts: How many programs take turns at the tiles. This one is ``part``."""
        pace, facts, old = self._pace, self._facts, self.row.loop.statement.counter
        starts = [
            statement
            for each in self.accumulators
            if not each.keeps_steps(pace.is_whole)
            for statement in each.start(pace.size)
        ]

        if pace.is_whole or parts == EVERY_STEP or self.steps(parts).as_int() == 1:
            return [*starts, *self._body(part)]

        count = self.steps(parts)
        name, limits = self._names.temporary("step"), (Const(0), Normal(count), Const(1))
        counter = Counter(name, *limits, is_static=False, reaches_stop=True, has_own_steps=True)
        step = facts.lower(counter) or ZERO
        assert old is not None

        if not facts.unaligned_counts.isdisjoint(walk([old.stop])):
            facts.unaligned_counts.add(counter.stop)

        tile = (count - 1 - step if backwards else step) * parts + part

        return [*starts, loop_over(counter, tuple(self._body(tile)))]

    def finish(self) -> list[Statement]:
        return [new for each in self.accumulators for new in each.finish(self._pace.is_whole)]

    def _body(self, tile: Polynomial) -> Iterator[Statement]:
        row, facts, is_whole = self.row, self._facts, self._pace.is_whole
        index = tile * self._pace.size + lane_along(self._shape, row.axis, facts)
        digits, domain = self._digits(index), Bound(row.length - index - 1)
        inside, column = self._names.temporary("inside"), self._names.temporary("column")
        along = tuple(size if axis == row.axis else 1 for axis, size in enumerate(self._shape))

        def place(site: Site) -> Site:
            if site not in row.sites:
                return site

            new, values = row.sites[site], dict(digits)

            for lane in lanes_of([new]):
                values[lane] = lane_along(self._shape, lane.axis - len(lane.shape), facts)

            if isinstance(new, Access) and not new.is_store and new.pointer in self._pace.streamed:
                new = replace(new, is_last_use=True)

            shape = None if isinstance(new, Test) else self._widened(site_shape(new))

            return moved(new, values, facts, shape, (domain,) * row.is_masked(site))

        masked = [
            each
            for each in self.accumulators
            if not facts.prover.nonnegative(domain.slack)
            and not adds_nothing(each.fold, self._dtypes, lambda v: row.is_masked(v.site))
        ]
        owners = {step: each for each in self.accumulators for step in each.fold.steps}

        def rewrite(step: Step) -> Iterator[Statement]:
            sizes = {
                node: code(str(self._widened(tuple(filter(None, value.shape or ())))))
                for value in row.constants
                if value.step is step and (node := value.operand_nodes[0])
            }
            statement, each = step.statement, owners.get(step)
            blocks = [[new for inner in block for new in rewrite(inner)] for block in step.blocks]

            if each is None:
                statement = replace(statement, blocks=tuple(map(tuple, blocks)))

                yield edit(statement, sizes) if sizes else statement
            else:
                locals_ = (inside if each in masked else None, column)

                yield from each.update(step, sizes, *locals_, is_whole)
                yield from (new for block in blocks for new in block)

        if masked:
            yield site_into(inside, Test((domain,)))

        if row.keeps_order:
            yield index_into(column, index, along)

        for binding in (binding for binding in row.loop.bindings if binding.value.users):
            counter = facts.lower.simplifier.substitute(row.counter, digits)

            yield index_into(binding.name, counter, along)

        body = tuple(new for step in row.loop.blocks[0] for new in rewrite(step))

        yield from rewrite_sites(body, place)

    def _digits(self, index: Polynomial) -> dict[Atom, Polynomial]:
        row, order = self.row, self._pace.order or range(len(self.row.digits))
        radices = [row.radices[digit] for digit in order]
        values = unravel(index, radices, self._facts)

        if self._pace.is_reversed:
            values[-1] = radices[-1] - 1 - values[-1]

        atoms = (row.digits[digit].as_atom() for digit in order)

        return {atom: value for atom, value in zip(atoms, values) if atom}

    def _widened(self, shape: Shape) -> Shape:
        padded = (1,) * (len(self._shape) - len(shape)) + shape

        return (*padded[: self.row.axis], self._pace.size, *padded[self.row.axis + 1 :])


def sweeps_of(kernel: Kernel, facts: Facts) -> dict[Step, Swept]:
    """:param kernel: A tidied one."""
    loops, names = [step for step in kernel.flow.steps if step.is_loop], Names(kernel.names)

    # All are read before any new tile adds a fact, so that they are what the tiles were chosen for.
    rows = {pace: find_row(loops[pace.loop], kernel, facts) for pace in facts.schedule.paces}

    return {row.loop: Swept(row, pace, names, facts) for pace, row in rows.items()}


def needed_steps(kernel: Kernel, sweeps: Mapping[Step, Swept]) -> list[Step]:
    """The outermost ones, without those that only give a fold its empty start."""
    read = {binding for step in kernel.flow.all_steps for binding in step.reads}
    folds = (a.fold for sweep in sweeps.values() for a in sweep.accumulators if a.starts_empty)
    starts = (f.merge.merged[0] for f in folds if not any(map(is_type, f.merge.value.users)))
    unused = {
        start.step
        for start in starts
        if start.step.bindings == [start] and not start.step.touches and start not in read
        if len(start.value.users) == 1
    }

    return [step for step in kernel.flow.steps if step not in unused]
