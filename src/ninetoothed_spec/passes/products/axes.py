"""Follows a tile's rows through the flow, and gives the tile another height."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import (
    Edits,
    added_access,
    added_site,
    code,
    edit,
    node_of,
    with_arguments,
)
from ninetoothed_spec.ir.expr import Normal, Shape
from ninetoothed_spec.ir.flow import Flow, Kind, Step, Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lower import LaneVariable
from ninetoothed_spec.ir.operations import REDUCTIONS, is_lanewise, is_type
from ninetoothed_spec.ir.shapes import reduced_axes
from ninetoothed_spec.ir.statements import Access, Index, Site, Statement
from ninetoothed_spec.passes.moves import lane_along
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.scoping import with_private_locals
from ninetoothed_spec.passes.sites import lanes_of
from ninetoothed_spec.passes.substitution import is_normal

_Axis = tuple[Value, int]
"""Counted from the last. Its size is not 1."""

Rows = Mapping[Value, int]
"""The axis of the rows, in each value that has them."""


def rows_of(flow: Flow, value: Value, axis: int) -> Rows:
    """The axes that line up with one. No row of a value depends on another row of any."""
    links: dict[_Axis, list[_Axis]] = {}
    mixed: set[_Axis] = set()

    for each in flow.values:
        pairs = list(_pairs(each))
        mixed |= {first for first, second in pairs if second is None}

        for first, second in pairs:
            links.setdefault(first, []).append(second or first)
            links.setdefault(second or first, []).append(first)

    rows: dict[Value, int] = {}
    pending = [(value, axis)]

    if pending[0] not in _axes(value):
        raise ObstacleError("the shape of its tile is not known")

    while pending:
        owner, own = found = pending.pop()

        if found in mixed or rows.get(owner, own) != own:
            raise ObstacleError("a row of its tile depends on the others")

        if owner not in rows:
            rows[owner] = own
            pending += links.get(found, ())

    return rows


def row_lanes(site: Site, axis: int) -> list[LaneVariable]:
    return [lane for lane in lanes_of([site]) if lane.axis - len(lane.shape) == axis]


def with_height(
    kernel: Kernel,
    rows: Rows,
    height: int,
    move: Callable[[Site, list[LaneVariable], Polynomial, Shape], Site],
    facts: Facts,
) -> Kernel:
    """:param move: Takes a site, its lanes along the rows, the new lane and the new shape."""

    def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
        edits: Edits = {}

        for value in (value for value in step.values if value in rows):
            sizes, axis = [size or 1 for size in value.shape or ()], rows[value]
            sizes[axis] = height
            shape = tuple(sizes)

            if value.calls("zeros", "full"):
                rest = value.operand_nodes[1:]
                edits[node_of(value)] = with_arguments(value, code(str(shape)), *rest)
            elif value.site is not None:
                lane = lane_along(shape, axis, facts)
                site = move(value.site, row_lanes(value.site, axis), lane, shape)
                statement, edits[node_of(value)] = (
                    added_access(statement, site, value)
                    if isinstance(site, Access)
                    else added_site(statement, site)
                )

        yield edit(statement, edits) if edits else statement

    return with_private_locals(replace(kernel, body=kernel.flow.rebuilt(rewrite)))


def _axes(value: Value) -> list[_Axis]:
    shape = value.shape or ()

    return [(value, axis - len(shape)) for axis, size in enumerate(shape) if size != 1]


def _is_known(value: Value) -> bool:
    return value.shape is not None and None not in value.shape


def _pairs(value: Value) -> Iterator[tuple[_Axis, _Axis | None]]:
    """Axes that line up. One that is paired with ``None`` is summed over, or lost from sight."""

    def mixed(*values: Value) -> Iterator[tuple[_Axis, None]]:
        return ((axis, None) for each in values for axis in _axes(each))

    def aligned(others: Iterable[Value]) -> Iterator[tuple[_Axis, _Axis | None]]:
        own = _axes(value)

        for axis in (axis for other in others for axis in _axes(other)):
            yield axis, (value, axis[1]) if (value, axis[1]) in own else None

    is_view = value.calls("getitem", "expand_dims")
    tiles = value.operands[:1] if is_view else value.inputs
    first = value.operands[0] if value.operands else value

    if is_type(value) or (value.calls("tuple") and not value.users):
        return

    if not all(map(_is_known, (value, *tiles))):
        yield from mixed(value, *value.inputs)
    elif value.site is not None:
        yield from aligned(value.operands)
        yield from mixed(*value.indices, *[value] * (not _is_movable(value)))
    elif value.kind is Kind.MERGE or is_lanewise(value):
        yield from aligned(value.inputs)
    elif is_view:
        yield from zip(_axes(first), _axes(value))
    elif value.calls("trans") and len(value.inputs) == 1:
        yield from zip(_axes(first), _axes(value)[::-1])
    elif value.calls("dot") and len(first.shape or ()) == 2:
        _, second, *others = value.inputs
        yield from (((first, -2), (value, -2)), ((second, -1), (value, -1)))
        yield from (((first, -1), None), ((second, -2), None), *aligned(others))
    elif value.calls(*REDUCTIONS):
        rank = len(first.shape or ())
        lost = [(first, axis - rank) for axis in reduced_axes(value) or ()]
        yield from zip((axis for axis in _axes(first) if axis not in lost), _axes(value))
        yield from ((axis, None) for axis in lost)
    elif not (value.calls("zeros", "full") and all(value.operand_nodes)):
        yield from mixed(value, *value.inputs)


def _is_movable(value: Value) -> bool:
    if isinstance(value.site, Index):
        return isinstance(value.site.value, Normal)

    return value.access is not None and is_normal(value.access)
