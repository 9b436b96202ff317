"""The functions that make a tile, or move its lanes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import triton.language as tl

from ninetoothed_spec.simulator.lanewise import where
from ninetoothed_spec.simulator.tile import Tile, as_tile, converted, union


def _sizes(*given: Any) -> tuple[int, ...]:
    """Triton takes them one by one, or as a sequence."""
    is_sequence = len(given) == 1 and isinstance(given[0], tuple | list)

    return tuple(map(operator.index, given[0] if is_sequence else given))


def _broadcast_to(input: Any, *sizes: Any, shape: Any = None) -> Tile:
    tile, wanted = as_tile(input), _sizes(*sizes or [shape])
    spread = tile.moved(lambda array: np.broadcast_to(array, wanted))

    return replace(spread, is_data=tile.is_data and tile.shape == wanted)


def _broadcast(input: Tile, other: Tile) -> tuple[Tile, Tile]:
    shape = np.broadcast_shapes(input.shape, other.shape)

    return _broadcast_to(input, shape), _broadcast_to(other, shape)


def _full(shape: Any, value: Any, dtype: Any) -> Tile:
    return _broadcast_to(as_tile(value).to(dtype), shape)


def _reshape(input: Tile, *sizes: Any, shape: Any = None, can_reorder: bool = False) -> Tile:
    return input.moved(lambda array: array.reshape(_sizes(*sizes or [shape])))


def _permute(input: Tile, *dims: Any) -> Tile:
    return input.moved(
        lambda array: array.transpose(_sizes(*dims)) if dims else array.swapaxes(-1, -2)
    )


def _join(a: Tile, b: Tile) -> Tile:
    first, second = (tile.moved(lambda array: array[..., None]) for tile in _broadcast(a, b))

    return replace(where(Tile(np.array([True, False]), tl.int1), first, second), is_data=a.is_data)


def _gather(src: Tile, index: Tile, axis: int) -> Tile:
    places = np.clip(index.data, 0, src.shape[axis] - 1)
    taken = src.moved(lambda array: np.take_along_axis(array, places, axis))

    return replace(
        taken, padding=union(taken.padding, index.padding), unset=union(taken.unset, index.unset)
    )


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("reshape", "view"), _reshape),
    **dict.fromkeys(("permute", "trans"), _permute),
    "arange": lambda start, end: Tile(converted(range(start, end), tl.int32), tl.int32),
    "full": _full,
    "zeros": lambda shape, dtype: _full(shape, 0, dtype),
    "zeros_like": lambda input: _full(input.shape, 0, input.dtype),
    "broadcast": _broadcast,
    "broadcast_to": _broadcast_to,
    "expand_dims": lambda input, axis: as_tile(input).moved(lambda a: np.expand_dims(a, axis)),
    "ravel": lambda x, can_reorder=False: x.moved(np.ravel),
    "flip": lambda x, dim=None: x.moved(lambda a: np.flip(a, -1 if dim is None else dim)),
    "join": _join,
    "split": lambda a: (a.moved(lambda x: x[..., 0]), a.moved(lambda x: x[..., 1])),
    "interleave": lambda a, b: _reshape(_join(a, b), (*a.shape[:-1], -1)),
    "gather": _gather,
}
