"""Finds the matrix products in a kernel."""

from __future__ import annotations

from collections.abc import Iterable

from ninetoothed_spec.ir.flow import Flow, Kind, Step, Value, reachable, values_of
from ninetoothed_spec.ir.operations import is_lanewise
from ninetoothed_spec.ir.statements import Access


def dots_in(flow: Flow, steps: Iterable[Step]) -> list[Value]:
    """The products in ``steps``, and the calls of helpers that have one."""
    return [
        value
        for value in values_of(steps)
        if value.calls("dot")
        or (value.kind is Kind.HELPER and "dot" in flow.helpers[value.name].names)
    ]


def dot_operands(loop: Step) -> list[Access]:
    """The loads of every step that reach a ``dot`` through lane-wise work or a transpose."""
    body = set(loop.blocks[0])
    dots = (value for step in loop.blocks[0] for value in step.values if value.calls("dot"))

    def sources(value: Value) -> list[Value]:
        passes_on = is_lanewise(value) or value.calls("trans", "permute")

        return value.operands if passes_on and value.step in body else []

    found = set(reachable((operand for dot in dots for operand in dot.operands[:2]), sources))
    loads = (value for step in loop.blocks[0] for value in step.values if value in found)

    return [value.access for value in loads if value.access]


def fed_dots(loop: Step) -> list[Value]:
    """The products of a step that have another product of that step in an operand."""
    body = set(loop.inner)

    def sources(value: Value) -> list[Value]:
        return value.inputs if value.step in body else []

    return [
        dot
        for dot in values_of(loop.blocks[0])
        if dot.calls("dot")
        and any(v.calls("dot") and v.step in body for v in reachable(dot.operands[:2], sources))
    ]
