"""Choices about how a variant moves through memory. They affect its speed, never its result."""

from __future__ import annotations

from dataclasses import dataclass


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


@dataclass(frozen=True)
class Schedule:
    """The empty schedule keeps stock's tiles and its order of accesses.

    :param itemsizes: The bytes of an element, for each pointer.
    :param walk: The tiling that replaces a lane-wise kernel's, slowest axis first.
    :param realigns: Whether a lane-wise loop moves its tiles to aligned addresses.
    :param prefetched: The pointers that a loop loads one step ahead.
    :param reciprocals: The divisors, as text, that a multiply and a shift replace.
    """

    itemsizes: tuple[tuple[str, int], ...] = ()
    walk: tuple[Axis, ...] = ()
    realigns: bool = False
    prefetched: frozenset[str] = frozenset()
    reciprocals: frozenset[str] = frozenset()
