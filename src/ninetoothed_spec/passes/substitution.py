"""Moves an access in normal form to other programs, loop steps or lanes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ninetoothed_spec.arith.polynomial import Atom, Polynomial
from ninetoothed_spec.arith.simplifier import varying_divisions
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.lower import shape_of
from ninetoothed_spec.ir.statements import Access, Bound


def is_normal(access: Access) -> bool:
    return isinstance(access.offset, Normal) and all(isinstance(t, Bound) for t in access.terms)


def substituted(
    access: Access, values: Mapping[Atom, Polynomial], domain: tuple[Bound, ...], facts: Facts
) -> Access:
    """:param domain: Where each of ``values`` is within the bounds of the atom it replaces."""
    assert isinstance(access.offset, Normal)
    simplifier = facts.lower.simplifier
    offset = simplifier.substitute(access.offset.value, values)
    slacks = [simplifier.substitute(t.slack, values) for t in access.terms if isinstance(t, Bound)]

    coordinates = (
        Normal(simplifier.substitute(index.value, values)) if isinstance(index, Normal) else None
        for index in access.coordinates
    )

    return replace(
        access,
        coordinates=tuple(coordinates),
        offset=Normal(offset, shape_of(offset)),
        terms=(*domain, *map(Bound, slacks)),
        # Outside the domain a numerator may be negative.
        is_chained=any(map(varying_divisions, slacks)),
    )
