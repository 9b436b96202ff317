"""Simplifies a product's kernel until the flow knows the shape of each value."""

from __future__ import annotations

from collections.abc import Iterator

from ninetoothed_spec.arith.polynomial import ONE
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import Edits, code, node_of
from ninetoothed_spec.ir.expr import evaluate, walk
from ninetoothed_spec.ir.flow import Kind, Step, Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.shapes import integer
from ninetoothed_spec.ir.statements import Statement, expressions_of, sites_of
from ninetoothed_spec.passes.cleanup import Cleanup
from ninetoothed_spec.passes.scoping import with_private_locals
from ninetoothed_spec.passes.tidy import edited, literal_sizes


def readable(kernel: Kernel, facts: Facts) -> Kernel:
    """Without its loops of one step, and with literal shapes, so that the flow knows them."""
    kernel = _without_single_steps(Cleanup().apply(kernel, facts)[0], facts)
    kernel = edited(kernel, literal_sizes, facts)

    while any(map(_literal_of, kernel.flow.values)):
        kernel = edited(kernel, _literal_shape, facts)

    return kernel


def _without_single_steps(kernel: Kernel, facts: Facts) -> Kernel:
    def runs_once(loop: Step) -> bool:
        counter = loop.statement.counter

        if not (counter and counter.reaches_stop) or evaluate(counter.step, facts.constants) != 1:
            return False

        start, stop = facts.lower(counter.start), facts.lower(counter.stop)
        sites = sites_of(loop.statement.blocks[0])

        return (
            start is not None
            and stop is not None
            and stop - start == ONE
            and any(inner.is_loop for inner in loop.inner)
            and not (loop.merges or loop.blocks[1] or any(b.value.users for b in loop.bindings))
            and not loop.may_jump
            and counter not in walk(expr for site in sites for expr in expressions_of(site))
        )

    def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
        yield from statement.blocks[0] if step in single else (statement,)

    single = set(filter(runs_once, kernel.flow.loops))

    return with_private_locals(kernel.with_body(kernel.flow.rebuilt(rewrite))) if single else kernel


def _known_shape(value: Value) -> tuple[int | None, ...] | int | None:
    """What ``x.shape`` or ``x.shape[0]`` is."""
    match value:
        case Value(Kind.ATTRIBUTE, "shape", [owner]) if owner.shape and None not in owner.shape:
            return owner.shape
        case Value(Kind.CALL, "getitem", [whole, key]) if (dim := integer(key)) is not None:
            is_literal = whole.calls("tuple") and whole.is_fixed
            shape = tuple(map(integer, whole.operands)) if is_literal else _known_shape(whole)

            if isinstance(shape, tuple) and -len(shape) <= dim < len(shape):
                return shape[dim]

    return None


def _literal_of(value: Value) -> str | None:
    """Unless a user could tell. On the interpreter a shape is a list of ``constexpr`` objects."""
    if (known := _known_shape(value)) is None:
        return None

    def is_blind(user: Value) -> bool:
        if isinstance(known, int):
            return user.kind not in (Kind.ATTRIBUTE, Kind.HELPER, Kind.OPAQUE)

        return user.calls("zeros", "full", "broadcast_to", "reshape") or bool(_literal_of(user))

    return str(known) if all(map(is_blind, value.users)) else None


def _literal_shape(value: Value, statement: Statement, edits: Edits, facts: Facts) -> Statement:
    if literal := _literal_of(value):
        edits[node_of(value)] = code(literal)

    return statement
