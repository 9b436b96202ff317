"""Prints a uniform polynomial as a Python expression."""

from __future__ import annotations

from collections.abc import Callable

from ninetoothed_spec.arith.polynomial import (
    Atom,
    Division,
    Extent,
    Polynomial,
    Quotient,
    Reciprocal,
    Variable,
)

Spelling = Callable[[str], str]
"""Gives the text for a variable's name."""


def as_python(value: Polynomial, spell: Spelling = str) -> str:
    text = ""

    for monomial, factor in value.ordered_terms():
        bare = len(monomial) == 1 and factor == 1
        factors = [_atom_text(atom, spell, bare) for atom in monomial]

        if abs(factor) != 1 or not monomial:
            factors.append(str(abs(factor)))

        sign = (" - " if factor < 0 else " + ") if text else "-" * (factor < 0)
        text += sign + " * ".join(factors)

    return text or "0"


def as_operand(value: Polynomial, spell: Spelling = str) -> str:
    """:func:`as_python`, in parentheses unless it is one name or number."""
    text = as_python(value, spell)
    is_simple = isinstance(value.as_atom(), Variable) or text.isdigit()

    return text if is_simple else f"({text})"


def _atom_text(atom: Atom, spell: Spelling, bare: bool) -> str:
    if isinstance(atom, Variable):
        return spell(atom.name)

    if isinstance(atom, Extent):
        return as_operand(atom.value, spell)

    if isinstance(atom, Reciprocal):
        divisor = as_python(atom.divisor, spell)
        shift = f"({divisor} - 1).bit_length()"

        return shift if atom.is_shift else f"(triton.cdiv(2**31 << {shift}, {divisor}) - 2**32)"

    assert isinstance(atom, Division)
    x, d = atom.numerator, atom.divisor

    if isinstance(atom, Quotient) and len((x - d + 1).terms) < len(x.terms):
        return f"triton.cdiv({as_python(x - d + 1, spell)}, {as_python(d, spell)})"

    symbol = "//" if isinstance(atom, Quotient) else "%"
    text = f"{as_operand(x, spell)} {symbol} {as_operand(d, spell)}"

    return text if bare else f"({text})"
