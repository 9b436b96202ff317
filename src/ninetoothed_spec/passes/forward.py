"""Replaces a load of what the program has just stored with the value that it stored."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import Edits, Node, added_site, assignment, code, edit, node_of
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.flow import Kind, Step, Touch, Value, values_of
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.statements import Access, Bound, Statement, Test
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.passes.dependences import Dependences
from ninetoothed_spec.passes.substitution import is_normal
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Forward(Pass):
    name: str = "forward"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        loaded = {a.pointer for a in kernel.accesses if not (a.is_store or a.is_buffer)}
        # Triton stores a boolean as a byte, so a cast would not give what a load does.
        pointers = {name for name in loaded if facts.premises.dtype(name).itemsize > 1}

        if not any(access.is_store and access.pointer in pointers for access in kernel.accesses):
            return kernel, []

        sources = dict(_sources(kernel.flow.steps, [], pointers, Dependences(kernel, facts)))
        names = Names(kernel.names)
        held = {
            store: names.temporary(f"{_access(store).argument}_stored")
            for store in dict.fromkeys(sources.values())
        }

        def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
            edits: Edits = {}

            for load in filter(sources.__contains__, step.touches):
                statement, edits[node_of(load)] = _as_loaded(load, held[sources[load]], statement)

            if step.result in held and (node := step.result.operand_nodes[0]):
                holder = assignment(held[step.result], _as_stored(step.result), *statement.sites)

                yield edit(holder, edits)

                edits = {node: code(held[step.result])}

            yield edit(statement, edits) if edits else statement

        remarks = [
            Remark(self.name, True, f"{_access(load).description} takes the value just stored")
            for load in sources
        ]

        return kernel.with_body(kernel.flow.rebuilt(rewrite)) if sources else kernel, remarks


def _sources(
    steps: list[Step], stores: list[Value], pointers: set[str], depends: Dependences
) -> Iterator[tuple[Value, Value]]:
    """Each load that reads just what an earlier store wrote, with that store.

    :param stores: Those that are sure to have run, and that nothing has overwritten.
    """

    def surviving(writes: list[Value]) -> list[Value]:
        return [store for store in stores if not any(depends(store, write) for write in writes)]

    for step in steps:
        writes = [value for value in values_of([step]) if value.touch & Touch.WRITE]
        is_store = writes == [step.result] and writes[0].access is not None and not step.blocks

        # A plain store comes after the loads of its own statement.
        if not is_store:
            stores = surviving(writes)

        for load in (value for value in step.touches if value.touch is Touch.READ and value.access):
            store = next((store for store in stores if _reads_back(load, store)), None)

            if store and depends.owns_addresses(store):
                yield load, store

        for block in step.blocks:
            yield from _sources(block, stores, pointers, depends)

        if is_store:
            stores = surviving(writes) + writes * _can_hold(writes[0], pointers)


def _can_hold(store: Value, pointers: set[str]) -> bool:
    access, shape = _access(store), store.operands[0].shape

    return (
        access.pointer in pointers
        and is_normal(access)
        and shape is not None
        and access.shape is not None
        and len(shape) in (0, len(access.shape))
    )


def _reads_back(load: Value, store: Value) -> bool:
    first, second = _access(store), _access(load)

    return (
        (first.pointer, first.shape) == (second.pointer, second.shape)
        and set(first.terms) == set(second.terms)
        and isinstance(first.offset, Normal)
        and isinstance(second.offset, Normal)
        and first.offset.value == second.offset.value
    )


def _as_stored(store: Value) -> Node:
    access = _access(store)
    value = _cast(store.operand_nodes[0], access)

    if store.operands[0].shape == access.shape:
        return value

    return code(f"tl.broadcast_to(value, {access.shape})", value=value)


def _as_loaded(load: Value, local: str, statement: Statement) -> tuple[Statement, Node]:
    """The lanes that the mask kept from the store give the load's fill."""
    access = _access(load)

    if not access.terms:
        return statement, code(local)

    bounds = tuple(term for term in access.terms if isinstance(term, Bound))
    statement, mask = added_site(statement, Test(bounds))
    is_unset = load.operands[0].kind is Kind.CONSTANT and load.operands[0].constant is None
    fill = _cast(code("0") if is_unset else load.operand_nodes[0], access)

    return statement, code(f"tl.where(mask, {local}, fill)", mask=mask, fill=fill)


def _cast(value: Node | None, access: Access) -> Node:
    element = code("pointer.type.element_ty", pointer=code(access.pointer))

    return code("tl.cast(value, element)", value=value, element=element)


def _access(value: Value) -> Access:
    assert value.access is not None

    return value.access
