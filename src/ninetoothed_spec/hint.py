"""Facts about a kernel's arguments, in the application's own names."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Collection, Iterator, Mapping
from typing import Any

Dim = tuple[str, int]
"""A parameter of the application and one of its dims, such as ``("input", -1)``."""

Scaling = tuple[Dim, int, Dim]
"""``(dim, factor, other)``: the size of ``dim`` is ``factor`` times that of ``other``."""


class _FrozenMapping(Mapping[Dim, int]):
    def __init__(self, items: Mapping[Dim, int]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: Dim) -> int:
        return self._items[key]

    def __iter__(self) -> Iterator[Dim]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)


@dataclasses.dataclass(frozen=True, repr=False)
class TilingHint:
    """Facts that a kernel may be specialized on. Every launch checks them.

    Dims are those of the tensor as it is passed, before the arrangement.

    :param contiguous_dims: Dims whose stride is 1.
    :param known_strides: The stride of each of these dims.
    :param has_divisible_tiles: Every tile lies within its tensor: none has a tail, and
        ``covers_grid`` holds.
    :param exact_innermost_sizes: No innermost tile is padded to a power of two.
    :param dense_dims: Dims whose stride is the next dim's stride times its size, or 1
        for a last dim. ``(name, dim, inner)`` puts ``inner`` in the next dim's place.
    :param broadcast_dims: Dims whose stride is 0.
    :param known_sizes: The size of each of these dims.
    :param equal_sizes: Groups of dims that have one size.
    :param divisible_dims: Dims whose tiles leave no tail. Dims that are flattened
        before they are tiled form one group.
    :param unaligned_dims: Dims or groups, as in ``divisible_dims``, that a loop walks and
        whose size is no multiple of 16. A mask on one forbids vector loads, so the loop
        is split.
    :param covers_grid: Every tensor has a tile for each program and each loop step.
    :param disjoint_outputs: No output overlaps itself, or partly overlaps another argument.
        It lets the order of accesses change, and is checked where it does.
    :param index_width: 32 or 64 bits. ``None`` takes what each call needs.
    :param scaled_sizes: ``(dim, factor, other)`` where the size of ``dim`` is ``factor``
        times that of ``other``.
    :param covers_indices: Every tensor has a tile for each index that is computed from loop
        variables, such as ``i * 4 + j``.
    """

    contiguous_dims: Collection[Dim] = frozenset()
    known_strides: Mapping[Dim, int] = dataclasses.field(default_factory=dict)
    has_divisible_tiles: bool = False
    exact_innermost_sizes: bool = False
    dense_dims: Collection[Dim | tuple[str, int, int]] = frozenset()
    broadcast_dims: Collection[Dim] = frozenset()
    known_sizes: Mapping[Dim, int] = dataclasses.field(default_factory=dict)
    equal_sizes: Collection[Collection[Dim]] = frozenset()
    divisible_dims: Collection[Dim | Collection[Dim]] = frozenset()
    unaligned_dims: Collection[Dim | Collection[Dim]] = frozenset()
    covers_grid: bool = False
    index_width: int | None = None
    disjoint_outputs: bool = False
    scaled_sizes: Collection[Scaling] = frozenset()
    covers_indices: bool = False

    def __post_init__(self) -> None:
        for field, freeze in _FREEZERS.items():
            value = getattr(self, field)

            try:
                object.__setattr__(self, field, freeze(value))
            except (TypeError, ValueError, LookupError) as error:
                raise ValueError(f"`{field}` cannot be {value!r}: {error}") from None

    def is_active(self) -> bool:
        """Whether the hint states any fact."""
        return any(getattr(self, field) for field in _FREEZERS)

    def strided_dims(self) -> Iterator[Dim]:
        """The dims whose strides the hint speaks of."""
        yield from self.contiguous_dims
        yield from self.broadcast_dims
        yield from self.known_strides

        for name, *dims in self.dense_dims:
            yield from ((name, dim) for dim in dims)

    def named_dims(self) -> Iterator[Dim]:
        """Every dim that the hint mentions."""
        yield from self.strided_dims()
        yield from self.known_sizes

        for group in (*self.equal_sizes, *self.divisible_dims, *self.unaligned_dims):
            yield from as_group(group)

        for dim, _, other in self.scaled_sizes:
            yield from (dim, other)

    def __repr__(self) -> str:
        stated = ((field, getattr(self, field)) for field in _FREEZERS)

        return f"TilingHint({', '.join(f'{k}={_sorted(v)!r}' for k, v in stated if v)})"


def _sorted(value: Any) -> Any:
    return sorted(map(_sorted, value)) if isinstance(value, frozenset) else value


def _dim(value: Any, lengths: tuple[int, ...] = (2,)) -> Any:
    if (
        not isinstance(value, tuple | list)
        or len(value) not in lengths
        or not isinstance(value[0], str)
    ):
        raise ValueError(f"{value!r} is not a (name, dim) pair such as ('input', -1)")

    return (value[0], *map(operator.index, value[1:]))


def _dims(values: Any) -> frozenset[Dim]:
    return frozenset(map(_dim, values))


def as_group(value: Any) -> frozenset[Dim]:
    """A group of dims, from a group or from a single dim."""
    is_single = isinstance(value, tuple | list) and isinstance(value[0], str)

    return _dims([value] if is_single else value)


def _dims_or_groups(values: Any) -> frozenset[frozenset[Dim]]:
    return frozenset(map(as_group, values))


def _groups(values: Any) -> frozenset[frozenset[Dim]]:
    groups = frozenset(map(_dims, values))

    if any(len(group) < 2 for group in groups):
        raise ValueError("a group needs at least two dims")

    return groups


def _numbers(values: Any) -> Mapping[Dim, int]:
    numbers = {_dim(dim): operator.index(n) for dim, n in dict(values).items()}

    if any(number < 0 for number in numbers.values()):
        raise ValueError("sizes and strides are never negative")

    return _FrozenMapping(numbers)


def _scalings(values: Any) -> frozenset[Scaling]:
    scalings = frozenset((_dim(dim), operator.index(n), _dim(other)) for dim, n, other in values)

    if any(factor < 1 for _, factor, _ in scalings):
        raise ValueError("a factor is at least 1")

    return scalings


def _flag(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("it is True or False")

    return bool(value)


def _width(value: Any) -> Any:
    if value not in (None, 32, 64):
        raise ValueError("it is 32, 64 or None")

    return value


_FREEZERS: dict[str, Any] = {
    "contiguous_dims": _dims,
    "known_strides": _numbers,
    "has_divisible_tiles": _flag,
    "exact_innermost_sizes": _flag,
    "dense_dims": lambda values: frozenset(_dim(value, (2, 3)) for value in values),
    "broadcast_dims": _dims,
    "known_sizes": _numbers,
    "equal_sizes": _groups,
    "divisible_dims": _dims_or_groups,
    "unaligned_dims": _dims_or_groups,
    "covers_grid": _flag,
    "index_width": _width,
    "disjoint_outputs": _flag,
    "scaled_sizes": _scalings,
    "covers_indices": _flag,
}
