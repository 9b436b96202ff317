"""Choices about how a variant moves through memory. They affect its speed, never its result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Axis:
    """One axis of a new tiling.

    :param digits: The digits of the kernel's lattice that are flattened into it, slowest first.
    :param size: How many of its points a program takes.
    :param is_whole: Whether to guard that ``size`` divides it.
    """

    digits: tuple[int, ...]
    size: int
    is_whole: bool = False


class Overlap(NamedTuple):
    """Two pointers whose tensors share memory, or one whose tensor overlaps itself.

    :param is_whole: Whether the two are one tensor, element for element.
    """

    first: str
    second: str
    is_whole: bool

    @staticmethod
    def of(first: str, second: str, is_whole: bool) -> Overlap:
        return Overlap(min(first, second), max(first, second), is_whole)


@dataclass(frozen=True)
class Schedule:
    """The empty schedule keeps stock's tiles and its order of accesses.

    :param itemsizes: The bytes of an element, for each pointer.
    :param walk: The tiling that replaces a lane-wise kernel's, slowest axis first.
    :param realigns: Whether a lane-wise loop moves its tiles to aligned addresses.
    :param prefetched: The pointers that a loop loads one step ahead.
    :param reciprocals: The divisors, as text, that a multiply and a shift replace.
    :param overlaps: Those to allow for. The guard rules out any other that would need a
        barrier. ``None`` allows for all.
    """

    itemsizes: tuple[tuple[str, int], ...] = ()
    walk: tuple[Axis, ...] = ()
    realigns: bool = False
    prefetched: frozenset[str] = frozenset()
    reciprocals: frozenset[str] = frozenset()
    overlaps: frozenset[Overlap] | None = None
