"""Proves that statements treat each lane alone, so that tiles may be cut anywhere."""

from __future__ import annotations

from collections.abc import Iterator

from ninetoothed_spec.ir.flow import Form, Kind, Step, Value, walk_steps
from ninetoothed_spec.ir.gather_loops import without_gather_loop
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.operations import COMPARISONS, TRUTH_TESTS, is_lanewise, is_type
from ninetoothed_spec.ir.statements import Index, expressions_of

_FORMS = (Form.ASSIGNMENT, Form.EXPRESSION, Form.BRANCH)

_INERT = (Kind.CONSTANT, Kind.SYMBOL, Kind.MERGE)

_RANDOM = ("rand", "randn", "randint")


def lanewise_obstacle(
    kernel: Kernel, steps: list[Step] | None = None, with_indices: bool = False
) -> str | None:
    """What makes an element of ``steps``, or of the whole body, depend on its place in a tile.

    :param with_indices: Whether to allow what a lattice can follow: ``.offsets()``, new axes,
        indices from data, a last loop over such indices, and the application's own loads.
    """
    if kernel.rebinds:
        return "a tensor is jagged, or a parameter is assigned to"

    if steps is None:
        kernel = without_gather_loop(kernel)[0] if with_indices else kernel
        steps = kernel.flow.steps

    return next(_obstacles(kernel, steps, with_indices), None)


def _obstacles(kernel: Kernel, steps: list[Step], with_indices: bool) -> Iterator[str]:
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
            is_source = value.access is not None or _is_offset(value) or value.calls("load")
            varies = not is_type(value) and (is_source or not varying.isdisjoint(value.inputs))
            is_allowed = with_indices and _is_indexing(value, varying)

            if not is_allowed and (obstacle := _obstacle(value, varying)):
                found[value.step] = obstacle

        if varies:
            varying.add(value)

    yield from found.values()


def _is_offset(value: Value) -> bool:
    return isinstance(value.site, Index) and not value.site.original.is_uniform


def _is_indexing(value: Value, varying: set[Value]) -> bool:
    if value.calls("getitem"):
        return value.operands[0] in varying and bool(new_axes(value))

    return value.site is not None or value.calls("slice", "load", *_RANDOM)


def new_axes(item: Value) -> list[int]:
    """The dims that a subscript inserts, if it does nothing else."""
    key = item.operands[1]
    parts = key.operands if key.calls("tuple") else [key]
    dims = [d for d, p in enumerate(parts) if p.kind is Kind.CONSTANT and p.constant is None]

    return dims * (len(dims) + sum(part.calls("slice") for part in parts) == len(parts))


def _obstacle(value: Value, varying: set[Value]) -> str | None:
    if value.site is not None:
        if _is_offset(value):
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

        return value.calls(*TRUTH_TESTS) or (value.kind is Kind.BUILTIN and is_lanewise(value))

    return any(map(takes, kernel.flow.values))
