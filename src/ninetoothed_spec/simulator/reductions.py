"""The operations that combine lanes, with or without the padding."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import triton.language as tl

from ninetoothed_spec.simulator.experiment import PROGRESS
from ninetoothed_spec.simulator.lanewise import where
from ninetoothed_spec.simulator.tile import (
    BINARY,
    Array,
    Marks,
    Tile,
    combined,
    converted,
    only,
    union,
)

_Axes = int | None


def _throughout(marks: Marks, shape: tuple[int, ...], axis: _Axes) -> Marks:
    """The marks of the rows in which every lane has one."""
    if marks is None:
        return None

    marks = np.broadcast_to(marks, shape)
    is_whole = np.asarray(marks.all(axis, keepdims=True))

    return only(np.bitwise_or.reduce(marks, axis, keepdims=True), is_whole)


def _stray_lanes(tile: Tile, axis: _Axes, neutral: Any) -> Array:
    """The padding that is not ``neutral``, in the rows that also hold elements."""
    if tile.padding is None:
        return np.asarray(False)

    is_padding = np.broadcast_to(tile.padding != 0, tile.shape)

    return np.asarray(is_padding & ~is_padding.all(axis, keepdims=True) & (tile.data != neutral))


def _over_rows(
    operation: str, function: Callable[[Array], Any], tile: Tile, axis: _Axes, neutral: Any
) -> Array:
    def without(lanes: Array) -> Array:
        return np.asarray(function(np.where(lanes, neutral, tile.data).astype(tile.data.dtype)))

    progress, result = PROGRESS.get(), np.asarray(function(tile.data))
    progress.spend(2, tile.numel)

    if not (lanes := _stray_lanes(tile, axis, neutral)).any():
        return result

    is_noticed = not np.array_equal(result, without(lanes), equal_nan=True)
    dropped = progress.leak(f"`{operation}`", tile.padding, lanes, is_noticed)

    return without(dropped) if dropped.any() else result


def _extreme(tile: Tile, sign: int) -> Any:
    """The highest value of its type for 1, and the lowest for -1."""
    if tile.data.dtype.kind not in "iu":
        return sign > 0 if tile.dtype.is_bool() else sign * np.inf

    limits = np.iinfo(tile.data.dtype)

    return limits.max if sign > 0 else limits.min


def _reduced(data: Any, dtype: Any, tile: Tile, axis: _Axes, keep_dims: bool) -> Tile:
    padding, unset = (_throughout(marks, tile.shape, axis) for marks in (tile.padding, tile.unset))
    result = Tile(converted(data, dtype), dtype, padding, unset)

    return result if keep_dims else result.moved(lambda array: np.squeeze(array, axis))


def _sum(input: Tile, axis: _Axes = None, keep_dims: bool = False, dtype: Any = None) -> Tile:
    is_narrow = input.dtype.is_int() and input.dtype.primitive_bitwidth < 32
    dtype = dtype or (tl.int32 if is_narrow else input.dtype)
    data = _over_rows("sum", lambda array: array.sum(axis, keepdims=True), input, axis, 0)

    # An unset fill is 0 on every known backend, and whole libraries rely on that in sums.
    return _reduced(data, dtype, replace(input, unset=None), axis, keep_dims)


def _position(name: str, input: Tile, axis: _Axes, is_left: bool, keep_dims: bool) -> Tile:
    neutral = _extreme(input, -1 if name == "argmax" else 1)

    def find(array: Array) -> Any:
        ordered = np.where(array != array, neutral, array)
        found = getattr(np, name)(
            ordered if is_left else np.flip(ordered, axis), axis, keepdims=True
        )

        return found if is_left else array.size // found.size - 1 - found

    return _reduced(_over_rows(name, find, input, axis, neutral), tl.int32, input, axis, keep_dims)


def _bound(
    name: str,
    input: Tile,
    axis: _Axes = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Tile | tuple[Tile, Tile]:
    function = functools.partial(getattr(np, f"f{name}").reduce, axis=axis, keepdims=True)
    data = _over_rows(name, function, input, axis, _extreme(input, -1 if name == "max" else 1))
    value = _reduced(data, input.dtype, input, axis, keep_dims)

    if not return_indices:
        return value

    return value, _position(f"arg{name}", input, axis, return_indices_tie_break_left, keep_dims)


def _finder(name: str) -> Callable[..., Tile]:
    def find(
        input: Tile, axis: _Axes, tie_break_left: bool = True, keep_dims: bool = False
    ) -> Tile:
        return _position(name, input, axis, tie_break_left, keep_dims)

    return find


def _bitwise(name: str, function: np.ufunc) -> Callable[..., Tile]:
    def reduce(input: Tile, axis: _Axes = None, keep_dims: bool = False) -> Tile:
        along = functools.partial(function.reduce, axis=axis, keepdims=True)

        return _reduced(
            _over_rows(name, along, input, axis, 0), input.dtype, input, axis, keep_dims
        )

    return reduce


def _scan(name: str, neutral: int) -> Callable[..., Tile]:
    def scan(input: Tile, axis: int = 0, reverse: bool = False, dtype: Any = None) -> Tile:
        def along(array: Array) -> Array:
            turn = functools.partial(np.flip, axis=axis) if reverse else np.asarray

            return np.asarray(turn(getattr(np, name)(turn(array), axis)))

        dtype = dtype or (tl.int32 if input.dtype.is_bool() else input.dtype)

        return combined(_over_rows(name, along, input, axis, neutral), dtype, input)

    return scan


def _sort(x: Tile, dim: _Axes = None, descending: bool = False) -> Tile:
    """Without the padding, it comes last."""
    axis = -1 if dim is None else dim
    lanes = _stray_lanes(x, axis, _extreme(x, -1 if descending else 1))
    keys = (-x.data if x.dtype.is_floating() else ~x.data) if descending else x.data
    order = np.argsort(keys, axis, kind="stable")

    if lanes.any():
        is_noticed = bool((order != np.lexsort((keys, lanes), axis)).any())
        order = np.lexsort(
            (keys, PROGRESS.get().leak("`sort`", x.padding, lanes, is_noticed)), axis
        )

    return replace(x, unset=None).moved(lambda array: np.take_along_axis(array, order, axis))


def _topk(x: Tile, k: int, dim: _Axes = None) -> Tile:
    return _sort(x, dim, descending=True).moved(lambda array: array[..., :k])


def _histogram(input: Tile, num_bins: int, mask: Tile | None = None) -> Tile:
    def count(values: Array) -> Array:
        return np.bincount(values[(values >= 0) & (values < num_bins)], minlength=num_bins)

    values = where(True if mask is None else mask, input.to(tl.int64), -1)

    return Tile(converted(_over_rows("histogram", count, values, None, -1), tl.int32), tl.int32)


def _softmax(x: Tile, dim: _Axes = None, *_: Any, **__: Any) -> Tile:
    highest = _bound("max", x, dim or 0, keep_dims=True)
    powers = BINARY["sub"](x, highest).exp()

    return BINARY["truediv"](powers, _sum(powers, dim or 0, keep_dims=True))


def _product(left: Array, right: Array) -> Array:
    """Without BLAS, whose threads cost more than a tile's product on a busy machine."""
    return np.asarray(np.einsum("...ik,...kj->...ij", left, right))


def _dot(input: Tile, other: Tile, acc: Tile | None = None, *_: Any, **__: Any) -> Tile:
    progress = PROGRESS.get()
    dtype = tl.float32 if input.dtype.is_floating() else tl.int32
    pairs = ((input, -1), (other, -2))
    operands = [converted(tile.data, dtype) for tile, _ in pairs]
    strays = [_stray_lanes(tile, axis, 0) for tile, axis in pairs]
    data = _product(*operands)
    progress.spend(10, data.size * input.shape[-1] // 2)

    def without(lanes: list[Array]) -> Array:
        return _product(*(np.where(these, 0, each) for these, each in zip(lanes, operands)))

    if any(lanes.any() for lanes in strays):
        is_noticed = not np.array_equal(data, without(strays), equal_nan=True)
        dropped = [
            progress.leak("`dot`", tile.padding, lanes, is_noticed)
            for tile, lanes in zip((input, other), strays)
        ]
        data = without(dropped) if any(lanes.any() for lanes in dropped) else data

    padding = union(*(_throughout(tile.padding, tile.shape, axis) for tile, axis in pairs))
    product = Tile(converted(data, dtype), dtype, padding, is_data=True)

    return product if acc is None else BINARY["add"](acc, product)


def _reduce(input: Any, axis: _Axes, combine_fn: Any, keep_dims: bool = False) -> Any:
    """As a tree, in which a lane of padding meets a lane that is none only once."""
    tiles = list(input) if isinstance(input, tuple) else [input]
    tiles = [tile.moved(np.ravel) if axis is None else tile for tile in tiles]
    dim = axis or 0

    while tiles[0].shape[dim] > 1:
        left, right = ([_every_other(tile, start, dim) for tile in tiles] for start in (0, 1))
        tiles = _joined("reduce", combine_fn, left, right)

    tiles = [tile if keep_dims else tile.moved(lambda a: a.squeeze(dim)) for tile in tiles]

    return tuple(tiles) if isinstance(input, tuple) else tiles[0]


def _every_other(tile: Tile, start: int, dim: int) -> Tile:
    return tile.moved(lambda array: array.take(range(start, array.shape[dim], 2), dim))


def _joined(operation: str, combine_fn: Any, left: list[Tile], right: list[Tile]) -> list[Tile]:
    results = combine_fn(*left, *right)
    marks = [union(*(tile.padding for tile in side)) for side in (left, right)]
    is_left, is_right = (np.asarray(each is not None and each != 0) for each in marks)
    padding, joined = only(union(*marks), is_left & is_right), []

    for first, second, result in zip(left, right, results if len(left) > 1 else [results]):
        kept = where(Tile(is_right, tl.int1), first, second)
        lanes = np.broadcast_to(is_left != is_right, result.shape)

        if lanes.any():
            is_noticed = bool((kept.data != result.data)[lanes].any())
            dropped = PROGRESS.get().leak(f"`{operation}`", union(*marks), lanes, is_noticed)
            result = where(Tile(dropped, tl.int1), kept, result)

        joined.append(Tile(result.data, result.dtype, padding))

    return joined


def _associative_scan(input: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
    given = list(input) if isinstance(input, tuple) else [input]
    turn = functools.partial(np.flip, axis=axis) if reverse else np.asarray
    tiles = [tile.moved(turn) for tile in given]
    places = np.indices(tiles[0].shape, sparse=True)[axis]

    for shift in (2**power for power in range(tiles[0].shape[axis].bit_length() - 1)):
        roll = functools.partial(np.roll, shift=shift, axis=axis)
        earlier = [tile.moved(roll) for tile in tiles]
        pairs = zip(_joined("associative_scan", combine_fn, earlier, tiles), tiles)
        tiles = [where(Tile(places >= shift, tl.int1), new, old) for new, old in pairs]

    tiles = [combined(turn(tile.data), tile.dtype, *given) for tile in tiles]

    return tuple(tiles) if isinstance(input, tuple) else tiles[0]


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: functools.partial(_bound, name) for name in ("max", "min")},
    **{name: _finder(name) for name in ("argmax", "argmin")},
    "sum": _sum,
    "xor_sum": _bitwise("xor_sum", np.bitwise_xor),
    "reduce_or": _bitwise("reduce_or", np.bitwise_or),
    "cumsum": _scan("cumsum", 0),
    "cumprod": _scan("cumprod", 1),
    "sort": _sort,
    "topk": _topk,
    "histogram": _histogram,
    "softmax": _softmax,
    "dot": _dot,
    "reduce": _reduce,
    "associative_scan": _associative_scan,
}
