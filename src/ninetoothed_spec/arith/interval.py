"""Numeric ranges of indices, for choosing between 32 and 64 bits."""

from __future__ import annotations

from typing import NamedTuple


class Interval(NamedTuple):
    low: int
    high: int

    @staticmethod
    def spanning(*values: int) -> Interval:
        return Interval(min(values), max(values))

    def fits(self, width: int) -> bool:
        return -(1 << (width - 1)) <= self.low and self.high < 1 << (width - 1)

    def plus(self, other: Interval) -> Interval:
        return Interval(self.low + other.low, self.high + other.high)

    def minus(self, other: Interval) -> Interval:
        return Interval(self.low - other.high, self.high - other.low)

    def times(self, other: Interval) -> Interval:
        return Interval.spanning(*(a * b for a in self for b in other))

    def quotient(self, divisor: Interval) -> Interval:
        """Covers both floor and truncating division."""
        if min(divisor) < 1:
            return self._mirrored()

        ends = (q for a in self for d in divisor for q in (a // d, -(-a // d) if a < 0 else a // d))

        return Interval.spanning(*ends)

    def remainder(self, divisor: Interval) -> Interval:
        """Covers the remainders of both floor and truncating division."""
        if self.low < 0 or divisor.low < 1:
            return divisor._mirrored()

        if self.low == self.high and divisor.low == divisor.high:
            return Interval.spanning(self.low % divisor.low)

        return Interval(0, min(self.high, divisor.high - 1))

    def counter(self, stop: Interval, step: Interval | None) -> Interval:
        """Of a loop that starts here."""
        if self.high < stop.high and step == (1, 1):
            return Interval(self.low, stop.high - 1)

        return Interval.spanning(*self, *stop)

    def _mirrored(self) -> Interval:
        reach = max(-self.low, self.high)

        return Interval(-reach, reach)
