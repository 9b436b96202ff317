"""Proves ``polynomial >= 0`` by replacing one atom at a time with a bound on it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ninetoothed_spec.arith.polynomial import (
    ONE,
    Atom,
    Extent,
    Polynomial,
    Quotient,
    Remainder,
    Variable,
)

MAX_STEPS = 400
"""Eliminations that one question may take before the answer is "not known"."""

_MAX_DEPTH = 48


@dataclass(frozen=True)
class _Bound:
    """``scale * atom`` is at least (or at most) ``value``; ``scale`` is positive."""

    scale: Polynomial
    value: Polynomial


@dataclass
class Effort:
    """The work of a prover and of all those derived from it."""

    steps_left: int = 0
    abandoned: int = 0


class Prover:
    """Answers questions under premises, each of the form ``premise >= 0``.

    ``True`` is a proof. ``False`` means only that none was found.
    """

    def __init__(self) -> None:
        self.effort = Effort()
        self._bounds: dict[tuple[Atom, bool], tuple[_Bound, ...]] = {}
        self._answers: dict[Polynomial, bool] = {}

    def assuming(self, *premises: Polynomial) -> Prover:
        prover = Prover()
        prover.effort = self.effort
        prover._bounds = dict(self._bounds)

        for premise in premises:
            prover._learn(premise)

        return prover

    def fork(self) -> Prover:
        """A copy that counts its own effort."""
        prover = self.assuming()
        prover.effort, prover._answers = replace(self.effort), dict(self._answers)

        return prover

    def nonnegative(self, goal: Polynomial) -> bool:
        self.effort.steps_left = MAX_STEPS
        proved = self._prove(goal, 0)
        self.effort.abandoned += not proved and self.effort.steps_left <= 0

        return proved

    def within(self, value: Polynomial, limit: Polynomial) -> bool:
        """Whether ``0 <= value < limit``."""
        return self.nonnegative(limit - value - 1) and self.nonnegative(value)

    def _learn(self, premise: Polynomial) -> None:
        """File a premise as a bound on its highest atom."""
        premise = _tighten(premise)
        atom = premise.top

        if atom is None:
            return

        factor, rest = premise.split(atom)

        # a * p >= 0 means p >= 0, if a > 0
        if not rest and atom.is_at_least(1):
            self._learn(factor)

            return

        is_lower = factor.is_positive_monomial()
        bound = _Bound(factor, -rest) if is_lower else _Bound(-factor, rest)
        known = self._bounds.get((atom, is_lower), ())

        if bound in known or not bound.scale.is_positive_monomial() or atom in factor.atoms():
            return

        self._bounds[atom, is_lower] = (bound, *known)

        # What the premise says of the other atoms: `tile * 8 + lane < n` bounds `tile`,
        # and `tiles * 8 <= n` bounds `n`.
        extreme = atom.upper if is_lower else atom.lower

        if extreme is not None and bool(atom.level) == isinstance(atom, Variable):
            self._learn(factor * extreme + rest)

    def _prove(self, goal: Polynomial, depth: int) -> bool:
        if goal.is_plainly_nonnegative():
            return True

        goal = _tighten(goal)
        atom = goal.top

        if atom is None:
            return False

        if goal not in self._answers:
            if self.effort.steps_left <= 0 or depth > _MAX_DEPTH:
                return False

            self.effort.steps_left -= 1
            proved = self._eliminate(goal, atom, depth + 1)

            if not proved and self.effort.steps_left <= 0:
                return False

            self._answers[goal] = proved

        return self._answers[goal]

    def _eliminate(self, goal: Polynomial, atom: Atom, depth: int) -> bool:
        factor, rest = goal.split(atom)

        for is_lower in (True, False):
            if self._prove(factor if is_lower else -factor, depth):
                return any(
                    self._prove(_substitute(factor, rest, bound), depth)
                    for bound in self._bounds_on(atom, is_lower)
                )

        if isinstance(atom, Extent):
            return self._prove(factor * atom.value + rest, depth)

        # A linear function is least at one end of its range.
        return atom not in factor.atoms() and all(
            end is not None and self._prove(factor * end + rest, depth)
            for end in (atom.lower, atom.upper)
        )

    def _bounds_on(self, atom: Atom, is_lower: bool) -> Iterator[_Bound]:
        yield from self._bounds.get((atom, is_lower), ())

        own = atom.lower if is_lower else atom.upper

        if own is not None:
            yield _Bound(ONE, own)

        yield from _defining_bounds(atom, is_lower)


def _defining_bounds(atom: Atom, is_lower: bool) -> Iterator[_Bound]:
    """The bounds that follow from what an atom is."""
    if isinstance(atom, Extent):
        yield _Bound(ONE, atom.value)
    elif isinstance(atom, Quotient):
        # x - d < d * (x // d) <= x
        slack = atom.divisor - 1 if is_lower else 0

        yield _Bound(atom.divisor, atom.numerator - slack)
    elif isinstance(atom, Remainder) and not is_lower and atom.numerator.is_plainly_nonnegative():
        # x % d <= x, if x >= 0
        yield _Bound(ONE, atom.numerator)


def _substitute(factor: Polynomial, rest: Polynomial, bound: _Bound) -> Polynomial:
    """A goal that implies ``factor * atom + rest >= 0``."""
    multiple = factor.divide_exactly(bound.scale)

    if multiple is not None:
        return multiple * bound.value + rest

    # For integers and k > 0: p >= 0 exactly when k * p + k - 1 >= 0.
    return factor * bound.value + (rest + 1) * bound.scale - 1


def _tighten(goal: Polynomial) -> Polynomial:
    """For integers and g > 0: ``g * p + c >= 0`` exactly when ``p + c // g >= 0``."""
    common = math.gcd(*(factor for monomial, factor in goal.terms.items() if monomial))

    if common <= 1:
        return goal

    return Polynomial({m: factor // common for m, factor in goal.terms.items()})
