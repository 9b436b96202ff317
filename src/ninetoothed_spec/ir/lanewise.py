"""Proves that statements treat each lane alone, so that tiles may be cut anywhere."""

from __future__ import annotations

from collections.abc import Iterator

from ninetoothed_spec.ir.flow import Form, Kind, Step, Value, walk_steps
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.operations import COMPARISONS, is_lanewise, is_type
from ninetoothed_spec.ir.statements import Index, expressions_of

_FORMS = (Form.ASSIGNMENT, Form.EXPRESSION, Form.BRANCH)

_INERT = (Kind.CONSTANT, Kind.SYMBOL, Kind.MERGE)

_TRUTH_TESTS = ("and", "or", "not_", "in", "not in", "compare")


def lanewise_obstacle(kernel: Kernel, steps: list[Step] | None = None) -> str | None:
    """What makes an element of ``steps``, or of the whole body, depend on its place in a tile."""
    if kernel.rebinds:
        return "a tensor is jagged, or a parameter is assigned to"

    return next(_obstacles(kernel, kernel.flow.steps if steps is None else steps), None)


def _obstacles(kernel: Kernel, steps: list[Step]) -> Iterator[str]:
    inside = dict.fromkeys(walk_steps(steps))
    varying: set[Value] = set()
    # A statement's last obstacle is its outermost, and the one that its author will recognize.
    found: dict[Step | None, str] = {}

    for step in inside:
        if step.form not in _FORMS:
            yield f"it has a `{type(step.statement.node).__name__.lower()}` statement"

    for value in kernel.flow.values:
        if value.step not in inside:
            varies = value.shape != ()
        else:
            varies = not is_type(value) and (
                value.access is not None or not varying.isdisjoint(value.inputs)
            )

            if obstacle := _obstacle(value, varying):
                found[value.step] = obstacle

        if varies:
            varying.add(value)

    yield from found.values()


def _obstacle(value: Value, varying: set[Value]) -> str | None:
    if value.site is not None:
        if isinstance(value.site, Index) and not value.site.original.is_uniform:
            return "it uses `.offsets()`"

        is_opaque = any(expr.is_opaque for expr in expressions_of(value.site))

        return "an index comes from data" if is_opaque else None

    match value:
        case Value(Kind.CONTROL, _, [test]) | Value(Kind.CALL, "select", [test, *_]):
            return "it branches on data" if test in varying else None
        case Value(Kind.BUILTIN, "float" | "int" as function, operands):
            return (
                None if varying.isdisjoint(operands) else f"it calls Python's `{function}` on data"
            )
        case Value(Kind.CALL, "tuple") | Value(Kind.CALL, "full" | "zeros", shape=()):
            return None
        case Value(Kind.CALL, "getitem" | "slice" | "list") | Value(Kind.ATTRIBUTE, "shape"):
            return "it indexes or reshapes a tile"
        case Value(Kind.ATTRIBUTE, member):
            return None if is_type(value) else f"it reads `.{member}`"
        case Value(Kind.OPAQUE, node=None):
            return "it has a comprehension, or binds a name within an expression"

    return None if value.kind in _INERT or is_lanewise(value) else f"it calls `{value.name}`"


def takes_truth_values(kernel: Kernel) -> bool:
    """Compiled, these work lane by lane. The interpreter reads a block only if it has one lane."""

    def takes(value: Value) -> bool:
        # A tuple compares its items by their truth, and may get there through a merge.
        if value.calls("tuple"):
            return any(user.calls(*COMPARISONS) or user.kind is Kind.MERGE for user in value.users)

        return value.calls(*_TRUTH_TESTS) or (value.kind is Kind.BUILTIN and is_lanewise(value))

    return any(map(takes, kernel.flow.values))
