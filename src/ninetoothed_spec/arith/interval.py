"""Numeric ranges of indices, for choosing between 32 and 64 bits."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ninetoothed_spec.arith.polynomial import (
    Atom,
    Division,
    Level,
    Polynomial,
    Quotient,
    evaluate_atom,
)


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

    def _mirrored(self) -> Interval:
        reach = max(-self.low, self.high)

        return Interval(-reach, reach)


def interval(value: Polynomial, values: Mapping[str, int]) -> Interval:
    """The range of ``value`` over all programs, loop steps and lanes of one launch."""
    low = high = 0

    for monomial, factor in value.terms.items():
        varying = None

        for atom in monomial:
            if atom.level is Level.UNIFORM:
                factor *= evaluate_atom(atom, values)
            else:
                span = _atom_interval(atom, values)
                varying = span if varying is None else varying.times(span)

        a, b = (
            (factor, factor) if varying is None else (factor * varying.low, factor * varying.high)
        )
        low, high = (low + a, high + b) if a <= b else (low + b, high + a)

    return Interval(low, high)


def _atom_interval(atom: Atom, values: Mapping[str, int]) -> Interval:
    if isinstance(atom, Division):
        numerator = interval(atom.numerator, values)
        divide = numerator.quotient if isinstance(atom, Quotient) else numerator.remainder

        return divide(interval(atom.divisor, values))

    assert atom.lower is not None and atom.upper is not None

    return Interval.spanning(*interval(atom.lower, values), *interval(atom.upper, values))
