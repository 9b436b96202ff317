"""Reorders a convolution's flattened K, so that its tiles run along the dim with stride 1."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import ZERO, product
from ninetoothed_spec.compiler.schedule import Depth, Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import Edits, added_access, edit, loop_over, node_of
from ninetoothed_spec.ir.expr import Const, Counter, Normal
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Access, Bound, Statement
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.moves import lane_along, moved
from ninetoothed_spec.passes.products.depths import Depths, depths_of
from ninetoothed_spec.passes.products.findings import finder, is_large_product, missed
from ninetoothed_spec.passes.products.sizes import has_flattened_depth
from ninetoothed_spec.passes.radices import count_tiles, unravel
from ninetoothed_spec.passes.samples import step_of
from ninetoothed_spec.passes.sites import offset_of
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

MAX_WASTE = 4
"""The most that masked lanes may multiply the work by. Loads of single elements cost more."""

find_depths = finder("reorder")(depths_of)


@dataclass(frozen=True)
class Reorder(Pass):
    name: str = "reorder"

    field = "depth"

    def options(self, variant: Variant, call: Workload) -> Options:
        if not (is_large_product(variant, call) and call.may_regroup):
            return (), ()

        if not has_flattened_depth(variant):
            return (), ()

        needs = "that one dim within K has stride 1 in both operands, and that `other` is 0"

        if isinstance(found := find_depths(variant, call), str):
            return missed(self.name, "K keeps its order", found, needs)

        offsets = [offset_of(load) for load in found.loads.values()]
        choices = [
            Depth(digit)
            for digit in long_digits(found, call)
            if all(step_of(o, call.values, found.digits[digit].top) == 1 for o in offsets)
        ]

        if not choices:
            return missed(
                self.name,
                "K keeps its order",
                "none of its dims has stride 1 in both operands",
                needs,
            )

        return choices, ()

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        """Loads of single elements are several times slower, and slow to compile."""
        return []

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if (depth := facts.schedule.depth) is None:
            return kernel, []

        return _reordered(depths_of(kernel, facts), depth.digit, facts), [
            Remark(self.name, True, "K is reordered, so that both operands load contiguous rows")
        ]


def long_digits(found: Depths, call: Workload) -> list[int]:
    """Those that fill enough of a tile, the longest first."""
    counts = dict(enumerate(radix.evaluate(call.values) for radix in found.radices))
    long = [digit for digit, count in counts.items() if count * MAX_WASTE >= found.size]

    return sorted(long, key=lambda digit: -counts[digit])


def _reordered(found: Depths, digit: int, facts: Facts) -> Kernel:
    """The steps go through the digits in the author's order."""
    radices = list(found.radices)
    radices[digit] = count_tiles(radices[digit], found.size, facts)
    name, stop = found.loop.bindings[0].name, Normal(product(radices))
    counter = Counter(name, Const(0), stop, Const(1), is_static=False, reaches_stop=True)
    places = unravel(facts.lower(counter) or ZERO, radices, facts)

    def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
        edits: Edits = {}

        for value in (value for value in step.values if value in found.loads):
            load, indices = found.loads[value], list(places)
            lane = lane_along(load.shape or (), found.axes[value], facts)
            indices[digit] = places[digit] * found.size + lane
            values = {atom: i for old, i in zip(found.digits, indices) for atom in old.atoms()}
            domain = (Bound(found.radices[digit] - 1 - indices[digit]),)
            new = moved(load, values, facts, domain=domain)
            assert isinstance(new, Access)
            statement, edits[node_of(value)] = added_access(statement, new, value)

        if step is found.loop:
            statement = loop_over(counter, statement.blocks[0])

        yield edit(statement, edits) if edits else statement

    return found.kernel.with_body(found.kernel.flow.rebuilt(rewrite))
