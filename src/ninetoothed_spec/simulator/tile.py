"""A block of values, with Triton's types and operators."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import triton.language as tl
from numpy.typing import NDArray

Array = NDArray[Any]

Marks = Array | None
"""For each lane, one bit for each tensor whose fill it comes from. ``None`` is no bit at all."""

METHODS: dict[str, Callable[..., Any]] = {}
"""The language's functions, which are methods of a tile too."""


@dataclass(eq=False)
class Tile:
    """A *fill* is what a load gives in a lane that its mask holds back.

    :param padding: The lanes that stand for no element, which a reduction must not notice.
    :param unset: The lanes that depend on a fill which the author left unset.
    :param is_data: Whether its lanes come from loaded elements, one from each.
    :param pointer: The parameter that ``data`` holds offsets from, if it is a pointer.
    """

    data: Array
    dtype: Any
    padding: Marks = None
    unset: Marks = None
    is_data: bool = False
    pointer: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def type(self) -> Any:
        return tl.block_type(self.dtype, list(self.shape)) if self.shape else self.dtype

    @property
    def numel(self) -> int:
        return int(self.data.size)

    @property
    def T(self) -> Tile:
        return self.moved(np.transpose)

    def moved(self, move: Callable[[Array], Array]) -> Tile:
        """With its lanes rearranged."""
        padding, unset = (
            None if marks is None else move(np.broadcast_to(marks, self.shape))
            for marks in (self.padding, self.unset)
        )

        return replace(self, data=np.asarray(move(self.data)), padding=padding, unset=unset)

    def __getattr__(self, name: str) -> Any:
        if name not in METHODS:
            raise AttributeError(f"a tile's `{name}`")

        return functools.partial(METHODS[name], self)

    def __getitem__(self, key: Any) -> Tile:
        """``None`` inserts a dim, and ``:`` changes nothing."""
        items = key if isinstance(key, tuple) else (key,)

        if any(item is not None and item != slice(None) for item in items):
            raise TypeError("an index into a tile")

        dims = [dim for dim, item in enumerate(items) if item is None]
        dims = dims if self.shape else list(range(len(dims)))

        return self.moved(lambda array: np.expand_dims(array, dims))

    def __bool__(self) -> bool:
        return bool(self.data.item())

    def __index__(self) -> int:
        return int(self.data.item())

    def __neg__(self) -> Tile:
        return lanewise(operator.neg, self)

    def __pos__(self) -> Tile:
        return self

    def __invert__(self) -> Tile:
        return replace(self, data=np.asarray(~self.data))


def as_tile(value: Any) -> Tile:
    if isinstance(value, Tile):
        return value

    if isinstance(value, bool):
        dtype = tl.int1
    elif isinstance(value, int):
        dtype = tl.int32 if -(2**31) <= value < 2**31 else tl.int64 if value < 2**63 else tl.uint64
    elif isinstance(value, float):
        dtype = tl.float32
    elif value is None:
        raise TypeError("the result of an atomic, or `None`, as a tile")
    else:
        raise TypeError(f"a {type(value).__name__} as a tile")

    return Tile(np.asarray(value, storage_of(dtype)), dtype)


def storage_of(dtype: Any) -> np.dtype[Any]:
    if dtype.is_floating():
        return np.dtype(np.float64)

    return np.dtype(np.int64 if dtype.is_ptr() else bool if dtype.is_bool() else dtype.name)


def converted(data: Any, dtype: Any) -> Array:
    return np.asarray(data).astype(storage_of(dtype), copy=False)


def union(*marks: Marks) -> Marks:
    present = [each for each in marks if each is not None]

    return functools.reduce(np.bitwise_or, present) if present else None


def only(marks: Marks, lanes: Array) -> Marks:
    kept = None if marks is None else np.asarray(marks * lanes)

    return kept if kept is not None and kept.any() else None


def common_type(*operands: Any) -> Any:
    """A Python number takes the type of a tile that is of its kind or a higher one."""

    def rank(operand: Any) -> tuple[int, bool, int, bool]:
        dtype = as_tile(operand).dtype
        kind = 2 if dtype.is_floating() else int(not dtype.is_bool())

        return kind, isinstance(operand, Tile), dtype.primitive_bitwidth, dtype.is_int_unsigned()

    return as_tile(max(operands, key=rank)).dtype


def lanewise(function: Callable[..., Any], *operands: Any, dtype: Any = None) -> Tile:
    """:param dtype: Of the result, unless it is the one that the operands are converted to."""
    common, tiles = common_type(*operands), [as_tile(operand) for operand in operands]
    dtype = dtype or common

    return combined(function(*(converted(tile.data, common) for tile in tiles)), dtype, *tiles)


def combined(data: Any, dtype: Any, *tiles: Tile) -> Tile:
    """A lane that also holds a loaded element is no padding."""
    data = converted(data, dtype)
    whole = [tile for tile in tiles if tile.is_data and tile.shape == data.shape]
    padding = union(*(tile.padding for tile in tiles))

    for tile in whole:
        padding = None if tile.padding is None else only(padding, tile.padding != 0)

    return Tile(data, dtype, padding, union(*(tile.unset for tile in tiles)), bool(whole))


def _truncated(left: Array, right: Array) -> Array:
    return np.asarray((left - np.fmod(left, right)) // right)


def _divide(left: Any, right: Any) -> Tile:
    common = common_type(left, right)

    return lanewise(np.divide, left, right, dtype=common if common.is_floating() else tl.float32)


def _moving_pointers(function: Callable[..., Any]) -> Callable[[Any, Any], Tile]:
    def apply(left: Any, right: Any) -> Tile:
        tiles = as_tile(left), as_tile(right)

        if (base := next((tile for tile in tiles if tile.pointer), None)) is None:
            return lanewise(function, left, right)

        offsets = function(*(converted(tile.data, tl.int64) for tile in tiles))

        return replace(combined(offsets, base.dtype, *tiles), pointer=base.pointer)

    return apply


def _absorbed(function: Callable[..., Any]) -> Callable[[Any, Any], Tile]:
    """A product with zero is how some authors mask."""

    def apply(left: Any, right: Any) -> Tile:
        result = lanewise(function, left, right)

        for tile in map(as_tile, (left, right)) if result.unset is not None else ():
            is_zero = (tile.data == 0) & (True if tile.unset is None else tile.unset == 0)
            result.unset = only(result.unset, ~is_zero)

        return result

    return apply


BINARY: dict[str, Callable[[Any, Any], Tile]] = {
    "add": _moving_pointers(np.add),
    "sub": _moving_pointers(np.subtract),
    "mul": _absorbed(np.multiply),
    "and": _absorbed(np.bitwise_and),
    "truediv": _divide,
    "floordiv": functools.partial(lanewise, _truncated),
    "mod": functools.partial(lanewise, np.fmod),
    "or": functools.partial(lanewise, np.bitwise_or),
    "xor": functools.partial(lanewise, np.bitwise_xor),
    "lshift": functools.partial(lanewise, np.left_shift),
    "rshift": functools.partial(lanewise, np.right_shift),
}


def _add_operators() -> None:
    for name, function in BINARY.items():
        setattr(Tile, f"__{name}__", lambda self, other, f=function: f(self, other))
        setattr(Tile, f"__r{name}__", lambda self, other, f=function: f(other, self))

    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        compare = functools.partial(lanewise, getattr(operator, name), dtype=tl.int1)
        setattr(Tile, f"__{name}__", lambda self, other, f=compare: f(self, other))


_add_operators()
