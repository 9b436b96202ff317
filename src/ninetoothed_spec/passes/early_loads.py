"""Finds the loads of a loop that may be made before an earlier step's stores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import Node, edit, local, node_of
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.flow import Step, Touch, values_of
from ninetoothed_spec.ir.statements import Access, Statement
from ninetoothed_spec.passes.spans import Span
from ninetoothed_spec.passes.substitution import is_normal


def movable_loads(loop: Step, span: Span, facts: Facts) -> dict[Access, Node]:
    """The loads that every step makes, each with its ``other``."""
    stores = [value.access for value in values_of(loop.blocks[0]) if value.touch & Touch.WRITE]
    written = {store.pointer for store in stores if store}
    # A call in place keeps the other rewrites.
    pairs = ({each.first, each.second} for each in facts.premises.overlaps or ())
    written = written.union(*(pair for pair in pairs if pair & written))
    loads = {}

    # The application's own store may go anywhere.
    if None in stores or facts.prover.nonnegative(span.start + 1 - span.stop):
        return {}

    for value in (value for step in loop.blocks[0] for value in step.touches):
        if (
            (load := value.access) is not None
            and value.is_certain
            and load.pointer not in written
            and is_normal(load)
            and isinstance(load.offset, Normal)
            and span.index in load.offset.value.walk()
            and (other := value.operand_nodes[0])
        ):
            loads[load] = other

    return loads


def require_movable(loop: Step, loads: Iterable[Access], facts: Facts) -> None:
    accesses = (value.access for value in values_of(loop.blocks[0]))
    written = {access.pointer for access in accesses if access and access.is_store}

    for load in loads:
        for pointer in sorted(written):
            facts.require_apart(pointer, load.pointer, None)


def with_tiles(step: Step, tiles: Mapping[Access, str]) -> Statement:
    """The statement with locals in place of these loads."""
    own = {node_of(v): local(tiles[a]) for v in step.touches if (a := v.access) and a in tiles}

    return edit(step.statement, own)
