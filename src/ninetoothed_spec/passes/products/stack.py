"""Shortens a tile that has few rows, and merges programs that load the same other operands."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from ninetoothed_spec.arith.polynomial import ZERO, Atom, Polynomial, product
from ninetoothed_spec.compiler.schedule import Stacking
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Normal, Shape, walk
from ninetoothed_spec.ir.flow import Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lower import LaneVariable
from ninetoothed_spec.ir.statements import Bound, Site, expressions_of
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.moves import moved
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.products.axes import Rows, row_lanes, rows_of, with_height
from ninetoothed_spec.passes.products.findings import finder, is_large_product, missed
from ninetoothed_spec.passes.products.form import dots_of, product_loops
from ninetoothed_spec.passes.products.independence import program_in, with_radices
from ninetoothed_spec.passes.products.readable import readable
from ninetoothed_spec.passes.radices import below, power_of_2, ravel, unravel
from ninetoothed_spec.passes.samples import value_at
from ninetoothed_spec.passes.sites import lanes_of, slacks_of
from ninetoothed_spec.passes.substitution import is_normal
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

MIN_HEIGHT, MAX_HEIGHT = 16, 64
"""A tensor core multiplies no fewer rows, and more may not fit beside the author's other sizes."""


@dataclass(frozen=True)
class Stack(Pass):
    name: str = "stack"

    field = "stacking"

    def options(self, variant: Variant, call: Workload) -> Options:
        # Another height takes other instructions, which add in another order.
        if not (is_large_product(variant, call) and call.may_regroup and _is_short(variant, call)):
            return (), ()

        if isinstance(found := _find(variant, call), str):
            needs = "rows that do not depend on one another"

            return missed(self.name, "a tile keeps its height", found, needs)

        rows = power_of_2(max(max(reach.evaluate(call.values) for reach in found.reaches), 1))
        counts = {digit: found.radices[digit].evaluate(call.values) for digit in found.shared}
        tallest = max(MAX_HEIGHT, found.height) // rows
        fitting = [digit for digit, count in counts.items() if 1 < count <= tallest]

        if rows < found.height and fitting:
            digit = max(fitting, key=counts.__getitem__)

            return [Stacking(digit, rows, max(power_of_2(counts[digit]) * rows, MIN_HEIGHT))], ()

        height = max(rows, MIN_HEIGHT)

        return [Stacking(None, height, height)] * (height < found.height), ()

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if (stacking := facts.schedule.stacking) is None:
            return kernel, []

        reason = f"a tile has {stacking.height} rows"

        if stacking.digit is not None:
            reason += ", and holds those of the programs that share its other operands"

        return _stacked(_read(kernel, facts), stacking, facts), [Remark(self.name, True, reason)]


class _Found(NamedTuple):
    """:param kernel: With ``digits`` in the place of the program's number.
    :param reaches: For each store, how many rows it writes at most.
    :param shared: The digits that only sites with rows depend on.
    """

    kernel: Kernel
    rows: Rows
    height: int
    radices: tuple[Polynomial, ...]
    digits: list[Polynomial]
    reaches: list[Polynomial]
    shared: list[int]


def _is_short(variant: Variant, call: Workload) -> bool:
    """Whether the first program writes half of some axis at most, which is quick to see."""
    stores = (a for a in variant.kernel.accesses if a.is_store and is_normal(a))

    return any(
        value_at(slack, call.values, {lane: max(lane.shape) // 2}) < 0
        for store in stores
        for lane in lanes_of([store])
        for slack in slacks_of(store)
    )


def _read(kernel: Kernel, facts: Facts) -> _Found:
    kernel = with_radices(readable(kernel, facts), facts)
    program, radices = program_in(kernel), kernel.radices or ()
    digits = [below("digit", radix) for radix in radices]
    values: dict[Atom, Polynomial] = {program: ravel(digits, list(radices))} if program else {}
    kernel = kernel.rewrite(lambda site: moved(site, values, facts))
    dot = dots_of(product_loops(kernel)[0])[0]
    rows = rows_of(kernel.flow, dot, -2)
    stores = [value for value in kernel.flow.touches if value.access and value.access.is_store]
    others = (value.site for value in kernel.flow.values if value.site and value not in rows)
    limits = (site for loop in kernel.flow.loops for site in loop.statement.sites)
    exprs = walk(expr for site in (*others, *limits) for expr in expressions_of(site))
    used = {atom for expr in exprs if isinstance(expr, Normal) for atom in expr.value.walk()}
    shared = [place for place, digit in enumerate(digits) if digit and digit.top not in used]
    reaches = [_reach(store, rows, facts) for store in stores]

    if not stores:
        raise ObstacleError("it stores nothing")

    return _Found(kernel, rows, (dot.shape or (0,))[0] or 0, radices, digits, reaches, shared)


_find = finder("stack")(_read)


def _reach(store: Value, rows: Rows, facts: Facts) -> Polynomial:
    assert store.access is not None

    for lane in row_lanes(store.access, rows[store]) if store in rows else ():
        slacks = slacks_of(store.access)
        ends = [slack.select(lambda atoms: not any(a.level for a in atoms)) for slack in slacks]

        for slack, end in zip(slacks, ends):
            if lane in slack.atoms() and facts.prover.nonnegative(end - lane - slack):
                return end + 1

    raise ObstacleError(f"{store.access.description} has no mask on its rows")


def _stacked(found: _Found, stacking: Stacking, facts: Facts) -> Kernel:
    digit, rows, height = stacking
    radices, digits, simplifier = list(found.radices), list(found.digits), facts.lower.simplifier
    count, group = (radices.pop(digit), digits.pop(digit)) if digit is not None else (None, ZERO)
    spares = [-reach + rows for reach in found.reaches]

    if not all(map(facts.require, [*spares, -(count or ZERO) + height // rows])):
        raise ObstacleError("the rows do not fit the tile")

    def move(site: Site, old: list[LaneVariable], lane: Polynomial, shape: Shape) -> Site:
        member = simplifier.quotient(lane, Polynomial.of(rows))
        row = simplifier.remainder(lane, Polynomial.of(rows))
        values: dict[Atom, Polynomial] = dict.fromkeys(old, row)
        values |= dict.fromkeys(group.atoms(), member)

        return moved(site, values, facts, shape, (Bound(count - 1 - member),) if count else ())

    kernel, grid = with_height(found.kernel, found.rows, height, move, facts), product(radices)
    places = zip(digits, unravel(below("pid", grid), radices, facts) if radices else ())
    values = {atom: place for old, place in places for atom in old.atoms()}
    kernel = kernel.rewrite(lambda site: moved(site, values, facts))

    return replace(kernel, grid=Normal(grid), radices=tuple(radices) or (grid,))
