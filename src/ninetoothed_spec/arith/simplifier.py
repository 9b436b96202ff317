"""Builds ``//`` and ``%`` in normal form, and recombines their chains."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping

from ninetoothed_spec.arith.polynomial import (
    ONE,
    ZERO,
    Atom,
    Division,
    Extent,
    Level,
    Polynomial,
    Quotient,
    Remainder,
    product,
)
from ninetoothed_spec.arith.prover import Prover


class Simplifier:
    """Floor division by a positive uniform monomial.

    A kernel's division truncates, so it agrees with floor division only on a
    nonnegative numerator. Callers pass a numerator that is :meth:`computable`, and
    every rule keeps that true of the divisions in its result.
    """

    def __init__(self, prover: Prover) -> None:
        self.prover = prover
        # Atoms are shared, so their bounds must hold without any local premise.
        self._unconditional = prover
        self._atoms: dict[tuple[object, ...], Atom] = {}

    def learn(self, premise: Polynomial) -> None:
        """Add a premise that holds throughout the launch."""
        self.prover = self._unconditional = self._unconditional.assuming(premise)

    def assuming(self, *premises: Polynomial) -> Simplifier:
        """A simplifier whose results are right only where the premises hold."""
        local = copy.copy(self)
        local.prover = self.prover.assuming(*premises)

        return local

    def fork(self) -> Simplifier:
        """A copy that may learn premises of its own, which the bounds of new atoms rest on."""
        fork = copy.copy(self)
        fork._atoms = dict(self._atoms)
        fork.prover = fork._unconditional = self._unconditional.fork()

        return fork

    def computable(self, numerator: Polynomial) -> bool:
        # The host computes uniform values, and its division floors.
        return numerator.level is Level.UNIFORM or self.prover.nonnegative(numerator)

    def extent(self, value: Polynomial) -> Polynomial:
        """``value``, which must be uniform and positive, as a positive monomial."""
        if value.is_positive_monomial():
            return value

        return Polynomial.of(self._atoms.setdefault((Extent, value), Extent(value)))

    def quotient(self, x: Polynomial, d: Polynomial) -> Polynomial:
        # x // d = 0, if 0 <= x < d
        if self.prover.within(x, d):
            return ZERO

        # (q*d + r) // d = q + r // d
        whole, rest = x.split(d)

        if whole and self.computable(rest):
            return whole + self.quotient(rest, d)

        # (g*u + r) // (g*e) = u // e, if 0 <= r < g
        for _, u, _, e in self._factorings(x, d):
            return self.quotient(u, e)

        top = x.top

        if isinstance(top, Division) and top.level > Level.UNIFORM:
            factor, u = x.split(top)

            # (u + v // e) // d = (u*e + v) // (e*d)
            if isinstance(top, Quotient) and factor == ONE:
                merged = u * top.divisor + top.numerator

                if self.computable(merged):
                    return self.quotient(merged, top.divisor * d)

            # v % (d*e) // d = v // d % e
            e_or_none = top.divisor.divide_exactly(d)

            if isinstance(top, Remainder) and x.as_atom() and e_or_none:
                return self.remainder(self.quotient(top.numerator, d), e_or_none)

        return self._quotient_atom(x, d)

    def remainder(self, x: Polynomial, d: Polynomial) -> Polynomial:
        # x % d = x, if 0 <= x < d
        if self.prover.within(x, d):
            return x

        # (q*d + r) % d = r % d
        whole, rest = x.split(d)

        if whole and self.computable(rest):
            return self.remainder(rest, d)

        # (c * (v % e) + r) % d = (c*v + r) % d, if d divides c*e
        for atom in x.atoms():
            if isinstance(atom, Remainder) and atom.level > Level.UNIFORM:
                c, r = x.split(atom)
                unwrapped = c * atom.numerator + r

                if (c * atom.divisor).divide_exactly(d) and self.computable(unwrapped):
                    return self.remainder(unwrapped, d)

        # (g*u + r) % (g*e) = g * (u % e) + r, if 0 <= r < g
        for g, u, r, e in self._factorings(x, d):
            return g * self.remainder(u, e) + r

        atom = self._atoms.setdefault((Remainder, x, d), Remainder(x, d, ZERO, d - 1))

        return Polynomial.of(atom)

    def substitute(self, value: Polynomial, values: Mapping[Atom, Polynomial]) -> Polynomial:
        """``value`` with some of its variables replaced, within divisions too."""

        def replaced(atom: Atom) -> Polynomial:
            if not isinstance(atom, Division) or not atom.level:
                return values.get(atom, Polynomial.of(atom))

            divide = self.quotient if isinstance(atom, Quotient) else self.remainder

            return divide(self.substitute(atom.numerator, values), atom.divisor)

        terms = (product(map(replaced, atoms)) * factor for atoms, factor in value.terms.items())

        return self.recombine(sum(terms, ZERO))

    def recombine(self, value: Polynomial) -> Polynomial:
        """Add multiples of identities to ``value`` while that cancels pairs of divisions."""
        while True:
            present = set(varying_divisions(value))

            for zero, partner in self._identities(value):
                result = value + zero
                cancelled = present.difference(result.atoms())

                if partner in cancelled and _weight(result) < _weight(value):
                    value = result

                    break
            else:
                return value

    def _identities(self, value: Polynomial) -> Iterator[tuple[Polynomial, Atom]]:
        """Zeros that cancel one division in ``value``, each with another that they may."""
        divisions = varying_divisions(value)

        for atom in divisions if len(divisions) > 1 else ():
            x, d = atom.numerator, atom.divisor
            factor, _ = value.split(atom)

            # x = x // d * d + x % d
            if isinstance(atom, Quotient):
                if multiple := factor.divide_exactly(d):
                    remainder = self.remainder(x, d)

                    for partner in varying_divisions(remainder):
                        yield multiple * (x - d * atom - remainder), partner

                continue

            quotient = self.quotient(x, d)

            for partner in varying_divisions(quotient):
                yield factor * (x - d * quotient - atom), partner

            # y // d % e * d + y % d = y % (d*e), where y and x differ by a multiple of d
            for digit in divisions:
                if isinstance(digit, Remainder) and value.split(digit)[0] == factor * d:
                    y = x + (digit.numerator - quotient) * d

                    if self.computable(y):
                        merged = self.remainder(y, d * digit.divisor)

                        yield factor * (merged - d * digit - atom), digit

    def _factorings(
        self, x: Polynomial, d: Polynomial
    ) -> Iterator[tuple[Polynomial, Polynomial, Polynomial, Polynomial]]:
        """``(g, u, r, e)`` with ``x = g*u + r``, ``d = g*e`` and ``0 <= r < g``."""
        for g in x.common_factors(d):
            u, r = x.split(g)

            if self.prover.within(r, g) and self.computable(u):
                yield g, u, r, d.split(g)[0]

    def _quotient_atom(self, x: Polynomial, d: Polynomial) -> Polynomial:
        if (Quotient, x, d) not in self._atoms:
            proves = self._unconditional.nonnegative
            lower = (ONE if proves(x - d) else ZERO) if proves(x) else None
            self._atoms[Quotient, x, d] = Quotient(x, d, lower, self._ceiling(x, d))

        return Polynomial.of(self._atoms[Quotient, x, d])

    def _ceiling(self, x: Polynomial, d: Polynomial) -> Polynomial | None:
        """A uniform upper bound on ``x // d``, if one has no division in it."""
        if x.level is Level.UNIFORM:
            return None

        largest = ZERO

        for monomial, factor in x.terms.items():
            ends = [
                (atom.upper if factor > 0 else atom.lower) if atom.level else Polynomial.of(atom)
                for atom in monomial
            ]
            known = [end for end in ends if end is not None and not end.level]

            if len(known) < len(ends) or not all(a.is_at_least(0) for a in monomial):
                return None

            largest += product(known) * factor

        whole, rest = largest.split(d)
        proves = self._unconditional.nonnegative

        if proves(-rest - 1):
            return whole - 1

        return whole if proves(d - rest - 1) else None


def varying_divisions(value: Polynomial) -> list[Division]:
    """The outermost divisions that the kernel, not the host, must compute."""
    return [a for a in value.atoms() if isinstance(a, Division) and a.level]


def _weight(value: Polynomial) -> int:
    return sum(isinstance(atom, Division) and atom.level > 0 for atom in value.walk())
