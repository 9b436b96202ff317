"""Turns polynomials and stock's expressions into formulas, which need no IR to evaluate."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ninetoothed_spec.arith.formula import Formula, call
from ninetoothed_spec.arith.polynomial import (
    Atom,
    Division,
    Extent,
    Polynomial,
    Quotient,
    Reciprocal,
    Variable,
)
from ninetoothed_spec.ir.expr import (
    Alias,
    Binary,
    Const,
    Counter,
    Expr,
    Lane,
    Param,
    ProgramId,
    evaluate,
    walk,
)

PROGRAMS = "#programs"
"""A parameter that stands for stock's grid."""

_DIVISIONS = {"//": "floor_div", "%": "floor_mod"}

_ON_RANGES = {"+": "plus", "-": "minus", "*": "times", "//": "quotient", "%": "remainder"}


def last_of(pointer: str) -> str:
    """A parameter that stands for the offset of a tensor's last element."""
    return f"{pointer}#last"


def formula_of(value: Polynomial) -> Formula:
    """:param value: The same throughout a launch."""
    terms = value.ordered_terms()

    return call("+", *(call("*", factor, *map(_atom, atoms)) for atoms, factor in terms))


def _atom(atom: Atom) -> Formula:
    if isinstance(atom, Variable):
        return atom.name

    if isinstance(atom, Extent):
        return formula_of(atom.value)

    if isinstance(atom, Reciprocal):
        return call("shift_for" if atom.is_shift else "multiplier_for", formula_of(atom.divisor))

    assert isinstance(atom, Division)
    name = "floor_div" if isinstance(atom, Quotient) else "floor_mod"

    return call(name, formula_of(atom.numerator), formula_of(atom.divisor))


def polynomial_ranges() -> Callable[[Polynomial], Formula]:
    """A function for the range of a polynomial over all programs, loop steps and lanes."""

    @functools.cache
    def of(value: Polynomial) -> Formula:
        total = call("exactly", formula_of(value.select(lambda m: not any(a.level for a in m))))

        for atoms, factor in value.ordered_terms():
            if varying := [of_atom(atom) for atom in atoms if atom.level]:
                scale = call("*", factor, *(_atom(atom) for atom in atoms if not atom.level))
                varying += [call("exactly", scale)] * (scale != 1)
                total = call(
                    "plus", total, functools.reduce(functools.partial(call, "times"), varying)
                )

        return total

    def of_atom(atom: Atom) -> Formula:
        if isinstance(atom, Division):
            name = "quotient" if isinstance(atom, Quotient) else "remainder"

            return call(name, of(atom.numerator), of(atom.divisor))

        assert atom.lower is not None and atom.upper is not None

        return call("hull", of(atom.lower), of(atom.upper))

    return of


def uniform_formulas(exprs: Iterable[Expr]) -> dict[Expr, Formula]:
    """For ``exprs``, which depend on parameters alone, and for their parts."""
    found: dict[Expr, Formula] = {}

    for expr in walk(exprs):
        match expr:
            case Const(value) | Param(value):
                found[expr] = value
            case Alias(_, aliased):
                found[expr] = found[aliased]
            case Binary(symbol, left, right):
                found[expr] = call(_DIVISIONS.get(symbol, symbol), found[left], found[right])

    return found


def is_defined(formulas: Mapping[Expr, Formula]) -> Formula:
    """The condition that none of these expressions divides by zero."""
    divisors = (
        formulas[e.right] for e in formulas if isinstance(e, Binary) and e.symbol in _DIVISIONS
    )

    return call("&&", *(call("!=", divisor, 0) for divisor in dict.fromkeys(divisors)))


def expression_ranges(
    constants: Mapping[str, Any], uniforms: Mapping[Expr, Formula] | None = None
) -> Callable[[Expr], Formula | None]:
    """As :meth:`ninetoothed_spec.guards.width.Ranges.of`, before any number is known.

    :param constants: Every ``constexpr`` parameter.
    :param uniforms: Parts to compute as numbers, which is quicker but could overflow in C++.
    """

    @functools.cache
    def of(expr: Expr) -> Formula | None:
        if uniforms and expr in uniforms:
            return call("exactly", uniforms[expr])

        match expr:
            case Binary(symbol, left, right):
                a, b = of(left), of(right)

                return a and b and call(_ON_RANGES[symbol], a, b)
            case Counter(_, start, stop, step):
                a, b = of(start), of(stop)

                return a and b and call("counter", a, b, of(step) or call("exactly", 0))
            case Lane(size):
                count = evaluate(size, constants)

                return call("below", count) if count else None
            case ProgramId():
                return call("below", PROGRAMS)
            case Alias(_, value):
                return of(value)
            case Param(name) if name not in constants:
                return call("exactly", name)

        known = evaluate(expr, constants)

        return None if known is None else call("exactly", known)

    return of
