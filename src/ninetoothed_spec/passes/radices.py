"""Writes a program's number, or a column, as digits in which addresses are linear.

For ``pid // n * stride + pid % n``, the digits are ``pid // n`` and ``pid % n``. The number of
values that a digit takes is its *radix*.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ninetoothed_spec.arith.polynomial import (
    ONE,
    ZERO,
    Atom,
    Division,
    Level,
    Polynomial,
    Quotient,
    Variable,
    product,
)
from ninetoothed_spec.guards.facts import Facts


def radices_of(
    variable: Atom | None, extent: Polynomial, values: Iterable[Polynomial], facts: Facts
) -> tuple[Polynomial, ...]:
    """Factors of ``extent``, slowest first, at which ``values`` divide ``variable``."""
    whole = facts.lower.simplifier.extent(extent)
    found = dict.fromkeys(cut for value in values for cut in _cuts(variable, value))
    cuts = [cut for cut in found if cut not in (ONE, whole) and whole.divide_exactly(cut)]
    radices = []

    # Of cuts that do not divide one another, the first stays.
    for cut in sorted(cuts, key=lambda cut: -sum(bool(cut.divide_exactly(c)) for c in cuts)):
        if radix := whole.divide_exactly(cut):
            radices.append(radix)
            whole = cut

    return (*radices, whole)


def _cuts(variable: Atom | None, value: Polynomial) -> Iterator[Polynomial]:
    for atom in value.walk():
        inner = atom.numerator.as_atom() if isinstance(atom, Division) else None

        if isinstance(atom, Division) and inner is not None:
            if inner is variable:
                yield atom.divisor
            elif isinstance(inner, Quotient) and inner.numerator.as_atom() is variable:
                yield atom.divisor * inner.divisor


def below(name: str, count: Polynomial, level: Level = Level.SCALAR) -> Polynomial:
    """A new variable that counts up to ``count``."""
    return ZERO if count == ONE else Polynomial.of(Variable(name, level, ZERO, count - 1))


def unravel(index: Polynomial, radices: Sequence[Polynomial], facts: Facts) -> list[Polynomial]:
    """The first digit takes all that is left."""
    simplifier = facts.lower.simplifier
    wholes = [simplifier.quotient(index, product(radices[i + 1 :])) for i in range(len(radices))]

    return [wholes[0], *map(simplifier.remainder, wholes[1:], radices[1:])]


def count_tiles(extent: Polynomial, size: int, facts: Facts) -> Polynomial:
    simplifier = facts.lower.simplifier

    return simplifier.extent(simplifier.quotient(extent + size - 1, Polynomial.of(size)))


def power_of_2(number: int) -> int:
    """The least power of 2 that is at least ``number``."""
    return 1 << (number - 1).bit_length()


def ravel(digits: list[Polynomial], radices: list[Polynomial]) -> Polynomial:
    return sum((digit * product(radices[i + 1 :]) for i, digit in enumerate(digits)), ZERO)
