"""Runs each step of an outer loop as a program of its own, if the steps are independent."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import ZERO
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import index_into
from ninetoothed_spec.ir.expr import Normal, evaluate
from ninetoothed_spec.ir.flow import Step, values_of
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Access, sites_of
from ninetoothed_spec.passes.base import Options, Pass, per_variant
from ninetoothed_spec.passes.counters import counter_obstacle
from ninetoothed_spec.passes.lattice import Lattice
from ninetoothed_spec.passes.moves import moved
from ninetoothed_spec.passes.obstacles import ObstacleError, require_at_most
from ninetoothed_spec.passes.ownership import require_owners, require_untouched
from ninetoothed_spec.passes.programs import MAX_PROGRAMS, grid_of, independent
from ninetoothed_spec.passes.radices import below, unravel
from ninetoothed_spec.passes.rows import find_row
from ninetoothed_spec.passes.scoping import with_private_locals
from ninetoothed_spec.passes.sites import program_of
from ninetoothed_spec.passes.tidy import tidied
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant


@dataclass(frozen=True)
class Spread(Pass):
    name: str = "spread"

    field = "spreads"

    def options(self, variant: Variant, call: Workload) -> Options:
        # `retile` takes the loop that it can tile.
        outcome = call.is_large and not isinstance(variant.lattice, Lattice) and _outcome(variant)

        if isinstance(outcome, str):
            reason = f"the steps of a loop stay in one program, since {outcome}"

            return (), [Remark(self.name, False, reason, "steps that write different elements")]

        return [True] * (outcome and not _has_empty_loop(variant.original, call)), ()

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        """Heads must be programs to share a tile, and to even out a causal mask's lengths."""
        return [] if filled.stacking or filled.skips else super().neighbours(tuned, filled)

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if not facts.schedule.spreads:
            return kernel, []

        kernel = tidied(kernel, facts)

        # A product's passes need the proof, which is far easier before the digits are joined.
        if "dot" in kernel.flow.names and _is_independent(kernel, facts.trial()):
            kernel = independent(kernel, facts)

        kernel = _spread(kernel, facts)

        while _may_spread(kernel, facts.trial()):
            kernel = _spread(kernel, facts)

        return kernel, [Remark(self.name, True, "the steps of an outer loop are programs")]


@per_variant
def _outcome(variant: Variant) -> bool | str:
    """Whether to spread, or why a loop that would gain by it cannot be."""
    kernel, facts = variant.received["spread"], variant.facts.trial()

    if _only_loop(kernel) is None:
        return False

    try:
        kernel = tidied(kernel, facts)

        return not _is_a_row(kernel, facts) and bool(_spread(kernel, facts))
    except ObstacleError as error:
        return str(error)


def _has_empty_loop(kernel: Kernel, call: Workload) -> bool:
    """A program's number would be divided by its count of steps."""
    counters = filter(None, (loop.statement.counter for loop in kernel.flow.loops))
    limits = ((evaluate(c.start, call.values), evaluate(c.stop, call.values)) for c in counters)

    return any(start is not None and stop is not None and stop <= start for start, stop in limits)


def _is_independent(kernel: Kernel, facts: Facts) -> bool:
    with contextlib.suppress(ObstacleError):
        return facts.premises.overlaps == frozenset() and bool(independent(kernel, facts))

    return False


def _may_spread(kernel: Kernel, facts: Facts) -> bool:
    with contextlib.suppress(ObstacleError):
        return bool(_only_loop(kernel) and not _is_a_row(kernel, facts) and _spread(kernel, facts))

    return False


def _only_loop(kernel: Kernel) -> Step | None:
    """The outermost loop, if it is the only one and carries no value between steps."""
    loops = [step for step in kernel.flow.steps if step.is_loop]

    return loops[0] if len(loops) == 1 and not loops[0].merges else None


def _is_a_row(kernel: Kernel, facts: Facts) -> bool:
    """Such a loop gets larger tiles first."""
    loop = _only_loop(kernel)

    with contextlib.suppress(ObstacleError):
        return bool(
            loop and "dot" not in kernel.flow.names and find_row(loop, kernel, facts.trial())
        )

    return False


def _spread(kernel: Kernel, facts: Facts) -> Kernel:
    loop = _only_loop(kernel)
    counter = loop and loop.statement.counter

    if not (loop and counter) or evaluate(counter.step, facts.constants) != 1 or loop.blocks[1]:
        raise ObstacleError("it does not count up by 1")

    if obstacle := counter_obstacle(loop, facts):
        raise ObstacleError(obstacle)

    index, first, stop = (facts.lower(e) or ZERO for e in (counter, counter.start, counter.stop))

    if not index.level or not facts.require(stop - first - 1):
        raise ObstacleError("it has one step at most")

    outside = [step for step in kernel.flow.steps if step is not loop]
    others = [value.access for value in values_of(outside) if value.access]

    if any(access.is_store for access in others):
        raise ObstacleError("the program also stores outside it")

    require_untouched(others, kernel.accesses, facts)
    count, program = facts.lower.simplifier.extent(stop - first), program_of(kernel.sites)
    atom, turn = index.as_atom(), below("turn", count)
    assert atom is not None
    sites = (moved(s, {atom: first + turn}, facts) for s in sites_of(loop.statement.blocks[0]))
    accesses = [site for site in sites if isinstance(site, Access)]
    require_owners(accesses, turn.as_atom(), count, facts, program)

    # The steps of a program stay neighbours, in their order.
    radices = [grid_of(kernel, facts), count]
    grid = radices[0] * count
    require_at_most(grid, MAX_PROGRAMS, facts)
    old, step = unravel(below("pid", grid), radices, facts)
    values = {atom: first + step} | ({program: old} if program else {})
    named = [index_into(b.name, index) for b in loop.bindings if b.value.users]
    body = (
        statement
        for each in kernel.flow.steps
        for statement in (
            (*named, *loop.statement.blocks[0]) if each is loop else (each.statement,)
        )
    )
    kernel = kernel.with_body(body).rewrite(lambda site: moved(site, values, facts))

    return replace(
        with_private_locals(kernel),
        grid=Normal(grid),
        radices=kernel.radices and (*kernel.radices, count),
    )
