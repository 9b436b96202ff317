"""Proves that an access is a box within a tensor, masked by the tensor's bounds alone."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from ninetoothed_spec.arith.polynomial import ONE, ZERO, Level, Polynomial
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.lower import LaneVariable
from ninetoothed_spec.ir.statements import Access, Box
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.sites import coordinates_of, slacks_of
from ninetoothed_spec.passes.substitution import is_normal

# What the hardware asks of a descriptor.
ALIGNED_BYTES, _MAX_RANK, _MAX_SIDE, _MAX_STRIDE = 16, 5, 256, 2**36


class _Dim(NamedTuple):
    coordinate: Polynomial
    size: Polynomial
    stride: Polynomial

    @property
    def lane(self) -> LaneVariable | None:
        return top if isinstance(top := self.coordinate.top, LaneVariable) else None

    @property
    def start(self) -> Polynomial:
        return self.coordinate - self.lane if self.lane else self.coordinate


def box_of(access: Access, facts: Facts) -> Box:
    """Guards what the hardware asks."""
    dims = sorted(_dims(access, facts), key=lambda dim: (bool(dim.lane), dim.stride == ONE))
    lanes = [dim.lane for dim in dims if dim.lane]
    axes = [lane.axis - len(lane.shape) for lane in lanes]
    shape = (1,) * (len(dims) - len(lanes)) + tuple(max(lane.shape) for lane in lanes)

    if (
        len(set(axes)) != len(lanes)
        or len(lanes) != 2
        or math.prod(shape) != math.prod(access.shape or ())
        or any(dim.start.level is Level.LANE for dim in dims)
    ):
        raise ObstacleError("its tile is not a rectangle within two dims")

    ends = (end for dim in dims for end in (dim.coordinate, dim.size - 1 - dim.coordinate))
    inside = facts.prover.assuming(*ends)

    if not all(map(inside.nonnegative, slacks_of(access))):
        raise ObstacleError("its mask is more than the tensor's bounds")

    _require_hardware(access, dims, shape, facts)
    sizes, strides = tuple(dim.size for dim in dims), tuple(dim.stride for dim in dims)

    return Box(sizes, strides, shape, tuple(dim.start for dim in dims), axes[0] > axes[1])


def _dims(access: Access, facts: Facts) -> list[_Dim]:
    """Those along which it moves. Dense dims that the lanes run through are one."""
    dims = []

    if not is_normal(access) or not access.coordinates or None in access.coordinates:
        raise ObstacleError("an index comes from data")

    for number, (index, size) in enumerate(
        zip(coordinates_of(access), facts.sizes[access.argument])
    ):
        stride = facts.stride(access.argument, number)

        if index is None or stride is None or not size:
            raise ObstacleError("its tensor is jagged or empty")

        dims += [_Dim(index, size, stride)] * (size != ONE and stride != ZERO)

    while pair := next(
        (
            (outer, inner)
            for inner in dims
            for outer in dims
            if inner.start.level is Level.LANE and outer.stride == inner.stride * inner.size
        ),
        None,
    ):
        outer, inner = pair
        index = facts.lower.simplifier.recombine(outer.coordinate * inner.size + inner.coordinate)
        dims.remove(outer)
        dims[dims.index(inner)] = _Dim(index, outer.size * inner.size, inner.stride)

    return dims


def _require_hardware(
    access: Access, dims: list[_Dim], shape: tuple[int, ...], facts: Facts
) -> None:
    *outer, last = dims
    dtype = facts.premises.dtype(access.pointer)
    unit = Polynomial.of(ALIGNED_BYTES // dtype.itemsize)

    if dtype == torch.bool or len(dims) > _MAX_RANK or max(shape) > _MAX_SIDE:
        raise ObstacleError("no descriptor has its type, its rank or the size of its tile")

    if last.stride != ONE or shape[-1] < unit.constant or last.start.split(unit)[1]:
        raise ObstacleError(f"the rows of its tile are not runs of {ALIGNED_BYTES} bytes")

    spares = [spare for d in outer for spare in (d.stride - 1, -d.stride + _MAX_STRIDE)]

    # A store may not start before the tensor, and writes a row's last bytes whole.
    if access.is_store:
        spares += (dim.start for dim in dims)

    if not all(map(facts.require, spares)):
        raise ObstacleError("no descriptor has its strides or its starts")

    aligned = [*(dim.stride for dim in outer), *[last.size] * access.is_store]
    facts.require_aligned(access.pointer, aligned, ALIGNED_BYTES)
    facts.require_narrow(tuple(number for dim in dims for number in (dim.size, dim.coordinate)))
