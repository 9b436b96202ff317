"""Loads a tile once for all the statements that read it, so that it stays in registers."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.edit import assignment, edit, local, node_of
from ninetoothed_spec.ir.flow import Step, Touch, Value, values_of
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.numbers import Numbers
from ninetoothed_spec.ir.statements import Statement
from ninetoothed_spec.passes.dependences import Dependences
from ninetoothed_spec.passes.sites import offset_of, slacks_of


def with_loads_held(kernel: Kernel, facts: Facts) -> Kernel:
    """:param kernel: With its accesses in normal form."""
    sources, names = dict(_sources(kernel, facts)), Names(kernel.names)
    held = {
        load: names.temporary(f"{load.access.argument}_row")
        for load in dict.fromkeys(sources.values())
        if load.access
    }

    def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
        for load in filter(held.__contains__, step.touches):
            yield edit(assignment(held[load], node_of(load), *statement.sites), {})

        firsts = {load: sources.get(load, load) for load in step.touches}
        edits = {
            node_of(load): local(held[first]) for load, first in firsts.items() if first in held
        }

        yield edit(statement, edits) if edits else statement

    return kernel.with_body(kernel.flow.rebuilt(rewrite)) if held else kernel


def _sources(kernel: Kernel, facts: Facts) -> Iterator[tuple[Value, Value]]:
    """Each load that repeats an earlier one, with that one."""
    depends, numbers = Dependences(kernel, facts), Numbers(Dtypes(facts.premises.dtype))
    first: dict[Hashable, tuple[Value, int]] = {}
    stores: list[Value] = []

    for step in kernel.flow.steps:
        writes = [value for value in values_of([step]) if value.touch & Touch.WRITE]
        is_plain = not step.blocks and writes in ([], [step.result])

        for load in step.touches if is_plain else ():
            access = load.access

            if not access or access.is_store or not access.shape or not load.is_certain:
                continue

            fill = numbers.fill(load) if access.terms else 0
            key = (access.pointer, access.shape, offset_of(access), *slacks_of(access), repr(fill))
            earlier, since = first.get(key, (None, 0))

            if earlier and not any(depends(store, load) for store in stores[since:]):
                yield load, earlier
            elif fill is not None:
                first[key] = load, len(stores)

        stores += writes
