"""Evaluates an index at single programs, steps and lanes of one call. Only speed depends on it."""

from __future__ import annotations

from collections.abc import Mapping

from ninetoothed_spec.arith.polynomial import (
    Atom,
    Division,
    Polynomial,
    Remainder,
    evaluate_atom,
)


def value_at(value: Polynomial, numbers: Mapping[str, int], point: Mapping[Atom, int]) -> int:
    """:param point: The programs, loop steps and lanes that are not 0."""
    total = 0

    for monomial, term in value.terms.items():
        for atom in monomial:
            if not atom.level:
                term *= evaluate_atom(atom, numbers)
            elif isinstance(atom, Division):
                pair = divmod(
                    value_at(atom.numerator, numbers, point), atom.divisor.evaluate(numbers)
                )
                term *= pair[isinstance(atom, Remainder)]
            else:
                term *= point.get(atom, 0)

        total += term

    return total


def step_of(value: Polynomial, numbers: Mapping[str, int], atom: Atom | None, by: int = 1) -> int:
    """How far ``value`` moves when ``atom`` goes from 0 to ``by``."""
    return value_at(value, numbers, {atom: by} if atom else {}) - value_at(value, numbers, {})
