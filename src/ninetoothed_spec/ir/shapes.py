"""Gives each value of a flow its shape, as far as that follows from its inputs."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable

from ninetoothed_spec.ir.expr import Lane, Normal, broadcast
from ninetoothed_spec.ir.flow import Dims, Kind, Value
from ninetoothed_spec.ir.lower import shape_of
from ninetoothed_spec.ir.operations import REDUCTIONS, SCANS, is_lanewise
from ninetoothed_spec.ir.statements import Access, Index, Test

_SCALARS = (Kind.CONSTANT, Kind.PARAMETER, Kind.SYMBOL, Kind.FUNCTION, Kind.CONTROL)

_RANGES = ("range", "static_range")


def infer_shapes(values: list[Value]) -> None:
    """A loop's merge starts with the shape from before the loop, and only loses knowledge."""
    known: set[Value] = set()
    pending = collections.deque(values)

    while pending:
        value = pending.popleft()

        if value.kind is Kind.MERGE:
            shapes = [item.shape for item in (*value.operands, value) if item in known]

            # A name that the loop binds first has no shape until its body has one.
            shape = _common(shapes) if shapes else None
        else:
            shape = _shape(value)

        if value not in known or shape != value.shape:
            pending += (user for user in value.users if user in known)

        value.shape = shape
        known.add(value)


def broadcast_dims(shapes: Iterable[Dims | None]) -> Dims | None:
    result: Dims = ()

    for shape in shapes:
        if shape is None:
            return None

        rank = max(len(result), len(shape))
        pairs = zip(*((1,) * (rank - len(each)) + each for each in (result, shape)))
        result = tuple(b if a == 1 or (a is None and b != 1) else a for a, b in pairs)

    return result


def _common(shapes: list[Dims | None]) -> Dims | None:
    def both(first: Dims | None, second: Dims | None) -> Dims | None:
        if first is None or second is None or len(first) != len(second):
            return None

        return tuple(a if a == b else None for a, b in zip(first, second))

    return functools.reduce(both, shapes)


def _shape(value: Value) -> Dims | None:
    shapes = [operand.shape for operand in value.operands]

    match value:
        case Value(Kind.SITE):
            return broadcast_dims([_site_shape(value), *(index.shape for index in value.indices)])
        case Value(Kind.COUNTER, _, [limits]):
            return () if limits.name in _RANGES and limits.kind is not Kind.HELPER else None
        case Value(Kind.ATTRIBUTE, member):
            return None if member in ("value", "values", "handle") else ()
        # The interpreter picks one operand of these, where the compiler broadcasts.
        case Value(Kind.CALL, "and" | "or") | Value(Kind.BUILTIN, "max" | "min") if shapes:
            return _common(shapes)
        case Value(Kind.BUILTIN, "float" | "int" | "len"):
            return ()
        case Value(Kind.CALL) if is_lanewise(value):
            return broadcast_dims(each.shape for each in value.inputs)
        case Value(Kind.CALL):
            return _result_shape(value, shapes)

    return () if value.kind in _SCALARS else None


def _site_shape(value: Value) -> Dims | None:
    match value.site:
        case Access(shape=shape):
            return shape
        case Index(Normal(_, shape)):
            return shape
        case Index(_, original) if Lane not in original.kinds:
            return ()
        case Test(bounds):
            return broadcast(*(shape_of(bound.slack) for bound in bounds))

    return None


def _result_shape(value: Value, shapes: list[Dims | None]) -> Dims | None:
    match value.name, value.operands, shapes:
        case "program_id" | "num_programs", _, _:
            return ()
        case "select", _, [_, *choices]:
            return _common(choices)
        case "tuple", _, _:
            return () if all(shape == () for shape in shapes) else None
        case "arange", [start, stop], _:
            first, last = integer(start), integer(stop)

            return (None if first is None or last is None else last - first,)
        case ("zeros" | "full", [sizes, *_], _) | ("broadcast_to", [_, sizes], _):
            return _sizes(sizes)
        case "trans", _, [(rows, columns)]:
            return columns, rows
        case "dot", _, [left, (_, columns), *_]:
            return left[0] if left and len(left) == 2 else None, columns
        case "getitem", [_, key], [tuple() as shape, _]:
            return _indexed(shape, key)
        case "expand_dims", [_, axis], [tuple() as shape, _] if (dim := integer(axis)) is not None:
            dim %= len(shape) + 1

            return (*shape[:dim], 1, *shape[dim:])
        case name, _, [shape, *_] if name in SCANS:
            return shape
        case name, [_, *axis], [shape, *_] if name in REDUCTIONS and len(axis) < 2:
            return _reduced(value, shape)

    return None


def reduced_axes(reduction: Value) -> tuple[int, ...] | None:
    """Those of its operand, counted from the first."""
    operand, *axis = reduction.operands

    if operand.shape is None:
        return None

    if not axis or _is_none(axis[0]):
        return tuple(range(len(operand.shape)))

    dim = integer(axis[0])

    return None if dim is None or not operand.shape else (dim % len(operand.shape),)


def keeps_dims(reduction: Value) -> bool:
    return "keep_dims" in reduction.options and reduction.options["keep_dims"].constant is True


def _reduced(reduction: Value, shape: Dims | None) -> Dims | None:
    options, axes = reduction.options, reduced_axes(reduction)

    if options.keys() - {"dtype", "keep_dims"} or (
        "keep_dims" in options and type(options["keep_dims"].constant) is not bool
    ):
        return None

    if shape is None or axes is None:
        is_total = all(map(_is_none, reduction.operands[1:])) and not keeps_dims(reduction)

        return () if is_total else None

    if keeps_dims(reduction):
        return tuple(1 if dim in axes else size for dim, size in enumerate(shape))

    return tuple(size for dim, size in enumerate(shape) if dim not in axes)


def _indexed(shape: Dims, key: Value) -> Dims | None:
    """As in Triton, ``None`` inserts a dim and ``:`` changes nothing."""
    if shape == () and integer(key) is not None:
        return ()

    dims = list(shape)

    for dim, item in enumerate(key.operands if key.calls("tuple") else [key]):
        if _is_none(item):
            dims.insert(dim, 1)
        elif not item.calls("slice"):
            return None

    return tuple(dims)


def _sizes(value: Value) -> Dims | None:
    match value:
        case Value(Kind.CALL, "tuple" | "list", items):
            return tuple(map(integer, items))
        case Value(Kind.ATTRIBUTE, "shape", [owner]) if owner.site and not owner.indices:
            return owner.shape

    return None


def _is_none(value: Value) -> bool:
    return value.kind is Kind.CONSTANT and value.constant is None


def integer(value: Value) -> int | None:
    """The number, if ``value`` is a literal integer."""
    sign, literal = (-1, value.operands[0]) if value.calls("neg") else (1, value)

    return sign * literal.constant if type(literal.constant) is int else None
