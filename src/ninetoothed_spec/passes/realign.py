"""Moves the tiles of a lane-wise loop to aligned addresses, where its rows start anywhere."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import ONE, ZERO, Atom, Level, Polynomial
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.ir.flow import Step, values_of, walk_steps
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lanewise import lanewise_obstacle
from ninetoothed_spec.ir.lower import LaneVariable
from ninetoothed_spec.ir.statements import (
    Access,
    Block,
    Bound,
    Site,
    Statement,
    Test,
    rewrite_sites,
    sites_of,
)
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.divisible import prune_masks
from ninetoothed_spec.passes.sites import offset_of
from ninetoothed_spec.passes.spans import Span, simple_span, with_limits
from ninetoothed_spec.passes.substitution import is_normal, substituted
from ninetoothed_spec.passes.vectors import by_alignment, scalar_accesses
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant


@dataclass(frozen=True)
class Realign(Pass):
    name: str = "realign"

    field = "realigns"

    def options(self, variant: Variant, call: Workload) -> Options:
        # The tiles of a batch, and those that programs take turns at, do not follow one another.
        if variant.facts.schedule.group or variant.facts.schedule.parts:
            return (), ()

        return [True] * (call.is_large and _stores_scalars_in_a_loop(variant, call)), ()

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if not facts.schedule.realigns:
            return kernel, []

        body: list[Statement] = []
        remarks = []

        for position, statement in enumerate(kernel.body):
            parts: tuple[Statement, ...] = (statement,)

            if statement.counter is not None:
                result = _realigned(position, kernel, facts)

                if isinstance(result, str):
                    reason = f"a loop keeps its unaligned tiles, since {result}"
                    remarks.append(
                        Remark(self.name, False, reason, "a row stride of 16 or a multiple")
                    )
                else:
                    parts = result
                    remarks.append(
                        Remark(self.name, True, "a loop's tiles start at aligned addresses")
                    )

            body += parts

        return replace(kernel, body=tuple(body)), remarks


@by_alignment
def _stores_scalars_in_a_loop(variant: Variant, call: Workload) -> bool:
    looped = {v.access for loop in variant.kernel.flow.loops for v in values_of(loop.blocks[0])}

    return any(access.is_store and access in looped for access in scalar_accesses(variant, call))


def _realigned(position: int, kernel: Kernel, facts: Facts) -> Block | str:
    """A first step up to an aligned address, the whole tiles after it, and the rest."""
    loop, step = kernel.body[position], kernel.flow.steps[position]
    body, span = loop.blocks[0], simple_span(step, kernel.flow, facts)

    if obstacle := lanewise_obstacle(kernel, step.blocks[0]) or _carried(step):
        return obstacle

    accesses = [site for site in dict.fromkeys(sites_of(body)) if isinstance(site, Access)]
    stores = [access for access in accesses if access.is_store]

    if any(isinstance(site, Test) for site in sites_of(body)):
        return "it has a condition on the positions of its lanes"

    if span is None or span.start or len(stores) != 1 or not all(map(is_normal, accesses)):
        return "it is not a plain loop with one store"

    (store,), lane = stores, offset_of(stores[0]).top

    if not isinstance(lane, LaneVariable) or max(lane.shape) % ALIGNMENT:
        return f"its tile is no multiple of {ALIGNMENT}"

    size = max(lane.shape)
    column = Polynomial.of(span.index) * size + lane
    row = offset_of(store) - column

    if not all(_follows(access, span, lane) for access in accesses) or store.shape != lane.shape:
        return "it does not walk along one row"

    # Of the columns that the loop covers, the store's mask may leave fewer.
    covered = span.stop * size
    limits = (bound.slack + column + 1 for bound in store.terms if isinstance(bound, Bound))
    length = next((n for n in limits if not n.level), covered)

    if (
        not _is_fixed(row, span, lane)
        or not facts.prover.nonnegative(row)
        or not facts.prover.nonnegative(covered - length)
        or not facts.require(length - ALIGNMENT)
        or any(a.pointer == store.pointer and offset_of(a) != offset_of(store) for a in accesses)
    ):
        return "its store does not fill one row"

    for other in dict.fromkeys(a.pointer for a in accesses if a.pointer != store.pointer):
        is_same = all(offset_of(a) == offset_of(store) for a in accesses if a.pointer == other)
        facts.require_apart(store.pointer, other, () if is_same else None)

    simplifier = facts.lower.simplifier
    skip = simplifier.quotient(row + ALIGNMENT - 1, Polynomial.of(ALIGNMENT)) * ALIGNMENT - row
    whole = simplifier.quotient(length - skip, Polynomial.of(size))

    def moved(values: dict[Atom, Polynomial], domain: Polynomial) -> Block:
        def rewrite(site: Site) -> Site:
            if isinstance(site, Access) and site.shape:
                return substituted(site, values, (Bound(domain),), facts)

            return site

        return prune_masks(rewrite_sites(body, rewrite), facts.prover)

    head = moved({span.index: ZERO}, skip - lane - 1)
    inside = length - skip - column - 1
    shifted = moved({lane: skip + lane}, inside)
    # That is what `whole` means: each of the steps before it is inside in every lane.
    interior = prune_masks(shifted, facts.prover.assuming(inside))
    earlier = (site for site in sites_of(kernel.body[:position]) if isinstance(site, Access))
    revisited = {a.pointer for a in earlier} & {a.pointer for a in accesses if not a.is_store}

    def backwards(site: Site) -> Site:
        if not (isinstance(site, Access) and site.shape):
            return site

        mirrored = substituted(site, {span.index: whole - span.index - 1}, (), facts)

        return replace(mirrored, is_last_use=site.is_store or site.pointer in revisited)

    # The end of a row that was just read is the part that is still in the cache.
    if revisited:
        interior = rewrite_sites(interior, backwards)

    return (
        with_limits(loop, ZERO, ONE, head),
        with_limits(loop, ZERO, whole, interior),
        with_limits(loop, whole, span.stop, shifted),
    )


def _follows(access: Access, span: Span, lane: LaneVariable) -> bool:
    """Whether step and lane reach ``access`` only as the column that they add up to."""
    column = Polynomial.of(span.index) * max(lane.shape) + lane

    for value in (offset_of(access), *(t.slack for t in access.terms if isinstance(t, Bound))):
        factor, _ = value.split(lane)

        if factor.level or not _is_fixed(value - factor * column, span, lane):
            return False

    return access.shape in ((), lane.shape)


def _is_fixed(value: Polynomial, span: Span, lane: LaneVariable) -> bool:
    return value.level < Level.LANE and not {span.index, lane} & set(value.walk())


def _carried(loop: Step) -> str | None:
    """A local through which a tile enters a step, or anything leaves one."""
    inside = set(walk_steps(loop.blocks[0]))
    entering = (
        binding
        for step in walk_steps(loop.blocks[0])
        for binding in step.reads
        if binding.step is loop or (binding.step not in inside and binding.value.shape != ())
    )
    found = next((binding.name for binding in (*loop.merges, *entering)), None)

    return found and f"`{found}` carries a value between steps, or into or out of the loop"
