"""Finds a last loop over gathers, whose steps ``retile`` may treat as further programs."""

from __future__ import annotations

from dataclasses import replace

from ninetoothed_spec.ir.expr import Const, Counter
from ninetoothed_spec.ir.flow import Form, Kind, Touch, values_of
from ninetoothed_spec.ir.kernel import Kernel


def without_gather_loop(kernel: Kernel) -> tuple[Kernel, Counter | None]:
    """The kernel as one step runs it, and the counter that is then free in its accesses.

    The loop must come last, carry nothing, and show its counter only to stock's indices.
    """
    flow = kernel.flow

    if len(flow.loops) != 1 or (loop := flow.loops[0]) is not flow.steps[-1]:
        return kernel, None

    match counter := loop.statement.counter:
        case Counter(_, Const(0), stop, Const(1), _, True) if stop.is_uniform:
            pass
        case _:
            return kernel, None

    body, orelse = loop.statement.blocks
    accesses = (value.access for value in values_of([loop]) if value.access)

    if (
        orelse
        or loop.merges
        or not any(access.offset.is_opaque for access in accesses)
        or any(step.form in (Form.JUMP, Form.EXIT) for step in loop.inner)
        or any(value.users for value in loop.values if value.kind is Kind.COUNTER)
        or any(value.touch & Touch.WRITE for value in values_of(flow.steps[:-1]))
    ):
        return kernel, None

    return replace(kernel, body=(*kernel.body[:-1], *body)), counter
