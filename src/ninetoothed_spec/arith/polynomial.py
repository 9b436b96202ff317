"""The normal form of an index: a polynomial over variables, quotients and remainders."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping


class Level(enum.IntEnum):
    """How widely a value is shared."""

    UNIFORM = 0
    """The same throughout a launch, so the host can compute it."""

    SCALAR = 1
    """Varies with the program or with a loop."""

    LANE = 2
    """Varies within a block."""


_serial_numbers = itertools.count()


class Atom:
    """An indivisible factor, compared by identity.

    An atom's operands and bounds hold only atoms of a lower ``order``, so
    eliminating the highest atom first always ends.
    """

    def __init__(self, level: Level, lower: Polynomial | None, upper: Polynomial | None) -> None:
        self.level = level
        self.order = (level << 48) + next(_serial_numbers)
        self.lower = lower
        self.upper = upper
        self.minimum = None if lower is None else lower.as_int()

    def is_at_least(self, value: int) -> bool:
        return self.minimum is not None and self.minimum >= value


class Variable(Atom):
    def __init__(
        self,
        name: str,
        level: Level = Level.UNIFORM,
        lower: Polynomial | None = None,
        upper: Polynomial | None = None,
    ) -> None:
        super().__init__(level, lower, upper)
        self.name = name


class Extent(Atom):
    """A positive uniform sum, kept whole so that products of it stay monomials."""

    def __init__(self, value: Polynomial) -> None:
        super().__init__(Level.UNIFORM, ONE, None)
        self.value = value


class Reciprocal(Atom):
    """A constant with which ``x // divisor == umulhi(2 * x, multiplier) >> shift``.

    That holds for ``x`` and ``divisor`` below 2**31. The multiplier is given as an int32.
    """

    def __init__(self, divisor: Polynomial, is_shift: bool) -> None:
        super().__init__(Level.UNIFORM, None, None)
        self.divisor = divisor
        self.is_shift = is_shift


class Division(Atom):
    """A result of floor division by a positive uniform monomial."""

    def __init__(
        self,
        numerator: Polynomial,
        divisor: Polynomial,
        lower: Polynomial | None,
        upper: Polynomial | None,
    ) -> None:
        super().__init__(numerator.level, lower, upper)
        self.numerator = numerator
        self.divisor = divisor


class Quotient(Division):
    pass


class Remainder(Division):
    pass


Monomial = tuple[Atom, ...]


def _order(atom: Atom) -> int:
    return atom.order


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)

    for factor in factors:
        if factor not in rest:
            return None

        rest.remove(factor)

    return tuple(rest)


class Polynomial:
    """An immutable sum of monomials with nonzero integer coefficients."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = {monomial: factor for monomial, factor in terms.items() if factor}
        self._hash: int | None = None

    @staticmethod
    def of(value: Polynomial | Atom | int) -> Polynomial:
        if isinstance(value, Polynomial):
            return value

        return Polynomial({(value,): 1} if isinstance(value, Atom) else {(): value})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))

        return self._hash

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: Polynomial | Atom | int) -> Polynomial:
        terms = dict(self.terms)

        for monomial, factor in Polynomial.of(other).terms.items():
            terms[monomial] = terms.get(monomial, 0) + factor

        return Polynomial(terms)

    def __neg__(self) -> Polynomial:
        return Polynomial({monomial: -factor for monomial, factor in self.terms.items()})

    def __sub__(self, other: Polynomial | Atom | int) -> Polynomial:
        return self + -Polynomial.of(other)

    def __mul__(self, other: Polynomial | Atom | int) -> Polynomial:
        terms: dict[Monomial, int] = {}

        for right, right_factor in Polynomial.of(other).terms.items():
            for left, left_factor in self.terms.items():
                monomial = (
                    tuple(sorted(left + right, key=_order)) if left and right else left + right
                )
                terms[monomial] = terms.get(monomial, 0) + left_factor * right_factor

        return Polynomial(terms)

    @property
    def constant(self) -> int:
        return self.terms.get((), 0)

    @property
    def top(self) -> Atom | None:
        """The atom of the highest order."""
        return max((m[-1] for m in self.terms if m), key=_order, default=None)

    @property
    def level(self) -> Level:
        top = self.top

        return Level.UNIFORM if top is None else top.level

    def as_int(self) -> int | None:
        return None if any(self.terms) else self.constant

    def as_atom(self) -> Atom | None:
        top = self.top

        return top if top is not None and self.terms == {(top,): 1} else None

    def is_positive_monomial(self) -> bool:
        """Whether this is one term, every factor of which is at least 1."""
        return (
            len(self.terms) == 1
            and min(self.terms.values()) > 0
            and all(atom.is_at_least(1) for atom in self.atoms())
        )

    def is_plainly_nonnegative(self) -> bool:
        """Whether no factor of any term can be negative."""
        return all(
            factor > 0 and all(atom.is_at_least(0) for atom in monomial)
            for monomial, factor in self.terms.items()
        )

    def atoms(self) -> list[Atom]:
        """The atoms that are factors here, in order."""
        return sorted({atom for m in self.terms for atom in m}, key=_order)

    def walk(self) -> Iterator[Atom]:
        """Every atom, those within divisions and extents included."""
        for atom in self.atoms():
            yield atom

            if isinstance(atom, Division):
                yield from atom.numerator.walk()
                yield from atom.divisor.walk()
            elif isinstance(atom, Extent):
                yield from atom.value.walk()
            elif isinstance(atom, Reciprocal):
                yield from atom.divisor.walk()

    def select(self, keep: Callable[[Monomial], bool]) -> Polynomial:
        return Polynomial({m: factor for m, factor in self.terms.items() if keep(m)})

    def split(self, divisor: Polynomial | Atom) -> tuple[Polynomial, Polynomial]:
        """Return ``(whole, rest)`` with ``self == whole * divisor + rest``.

        ``divisor`` is one term. ``whole`` takes the terms that it divides exactly,
        and the constant's floor quotient if it is an integer.
        """
        ((factors, scale),) = Polynomial.of(divisor).terms.items()
        whole: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {}

        for monomial, factor in self.terms.items():
            cofactors = _without(monomial, factors)

            if cofactors is None or (monomial and factor % scale):
                rest[monomial] = factor
            else:
                whole[cofactors], rest[monomial] = divmod(factor, scale)

        return Polynomial(whole), Polynomial(rest)

    def divide_exactly(self, divisor: Polynomial) -> Polynomial | None:
        whole, rest = self.split(divisor)

        return None if rest else whole

    def common_factors(self, divisor: Polynomial) -> list[Polynomial]:
        """What each term shares with the one-term ``divisor``, largest first."""
        ((factors, scale),) = divisor.terms.items()
        found: dict[tuple[Monomial, int], None] = {}

        for monomial, factor in self.terms.items():
            shared: Monomial = ()

            for atom in factors:
                if shared.count(atom) < monomial.count(atom):
                    shared += (atom,)

            if monomial and (shared or math.gcd(factor, scale) > 1):
                found[shared, math.gcd(factor, scale)] = None

        ranked = sorted(found, key=lambda term: (-len(term[0]), -term[1]))

        return [Polynomial({shared: factor}) for shared, factor in ranked]

    def evaluate(self, values: Mapping[str, int]) -> int:
        # Plain loops, since each new layout evaluates a whole guard.
        total = 0

        for monomial, term in self.terms.items():
            for atom in monomial:
                term *= values[atom.name] if type(atom) is Variable else evaluate_atom(atom, values)

            total += term

        return total

    def ordered_terms(self) -> list[tuple[Monomial, int]]:
        """The terms as a person writes them: added before subtracted, constant last."""
        return sorted(
            self.terms.items(),
            key=lambda term: (term[1] < 0, not term[0], [a.order for a in term[0][::-1]]),
        )


def evaluate_atom(atom: Atom, values: Mapping[str, int]) -> int:
    if isinstance(atom, Variable):
        return values[atom.name]

    if isinstance(atom, Extent):
        return atom.value.evaluate(values)

    if isinstance(atom, Reciprocal):
        divisor = atom.divisor.evaluate(values)
        shift = (divisor - 1).bit_length()

        return shift if atom.is_shift else ((1 << 31 + shift) + divisor - 1) // divisor - (1 << 32)

    assert isinstance(atom, Division)
    results = divmod(atom.numerator.evaluate(values), atom.divisor.evaluate(values))

    return results[isinstance(atom, Remainder)]


def product(factors: Iterable[Polynomial]) -> Polynomial:
    result = ONE

    for factor in factors:
        result *= factor

    return result


ZERO = Polynomial({})

ONE = Polynomial({(): 1})
