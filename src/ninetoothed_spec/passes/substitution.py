"""Moves an access in normal form to other programs, loop steps or lanes."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace

from ninetoothed_spec.arith.polynomial import Atom, Polynomial
from ninetoothed_spec.arith.simplifier import varying_divisions
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Binary, Expr, Normal
from ninetoothed_spec.ir.lower import shape_of
from ninetoothed_spec.ir.statements import Access, Bound, map_expressions


def is_normal(access: Access) -> bool:
    return isinstance(access.offset, Normal) and all(isinstance(t, Bound) for t in access.terms)


def substituted(
    access: Access, values: Mapping[Atom, Polynomial], domain: tuple[Bound, ...], facts: Facts
) -> Access:
    """:param domain: Where each of ``values`` is within the bounds of the atom it replaces."""
    simplifier = facts.lower.simplifier
    slacks = [simplifier.substitute(t.slack, values) for t in access.terms if isinstance(t, Bound)]
    moved = map_expressions(access, functools.cache(lambda e: with_moved_parts(e, values, facts)))
    coordinates = (Normal(c.value) if isinstance(c, Normal) else None for c in moved.coordinates)
    others = (term for term in moved.terms if not isinstance(term, Bound))

    return replace(
        moved,
        coordinates=tuple(coordinates),
        terms=(*domain, *map(Bound, slacks), *others),
        # Outside the domain a numerator may be negative.
        is_chained=any(map(varying_divisions, slacks)),
    )


def with_moved_parts(expr: Expr, values: Mapping[Atom, Polynomial], facts: Facts) -> Expr:
    """:param expr: One whose varying parts are in normal form, or come from data."""
    if isinstance(expr, Normal):
        value = facts.lower.simplifier.substitute(expr.value, values)

        return Normal(value, shape_of(value))

    if isinstance(expr, Binary) and Normal in expr.kinds:
        return Binary(expr.symbol, *(with_moved_parts(e, values, facts) for e in expr.operands))

    return expr
