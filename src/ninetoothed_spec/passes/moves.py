"""Moves every kind of site to other programs, loop steps and lanes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from ninetoothed_spec.arith.polynomial import Atom, Polynomial
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Const, Lane, Normal, Shape
from ninetoothed_spec.ir.lower import LaneVariable
from ninetoothed_spec.ir.statements import Access, Bound, Site, Test
from ninetoothed_spec.passes.divisible import pruned
from ninetoothed_spec.passes.sites import (
    site_shape,
)
from ninetoothed_spec.passes.substitution import substituted, with_moved_parts


def lane_along(shape: Shape, axis: int, facts: Facts) -> Polynomial:
    lane = facts.lower(Lane(Const(shape[axis]), axis % len(shape), len(shape)))
    assert lane is not None

    return lane


def moved(
    site: Site,
    values: Mapping[Atom, Polynomial],
    facts: Facts,
    shape: Shape | None = None,
    domain: tuple[Bound, ...] = (),
) -> Site:
    """:param shape: The new one, if it changes.
    :param domain: As for :func:`substituted`. Outside it an index or a test may be anything.
    """
    substitute = facts.lower.simplifier.substitute

    if isinstance(site, Test):
        return Test(tuple(Bound(substitute(bound.slack, values)) for bound in site.bounds))

    shape = site_shape(site) if shape is None else shape

    if isinstance(site, Access):
        return pruned(replace(substituted(site, values, domain, facts), shape=shape), facts.prover)

    if not isinstance(site.value, Normal):
        return replace(site, value=with_moved_parts(site.value, values, facts))

    return replace(site, value=Normal(substitute(site.value.value, values), shape))


def mirrored(access: Access, lanes: Iterable[LaneVariable], facts: Facts) -> Access:
    """With each of ``lanes`` running the other way."""
    ends: dict[Atom, Polynomial] = {
        lane: Polynomial.of(max(lane.shape) - 1) - lane for lane in lanes
    }
    result = moved(access, ends, facts)
    assert isinstance(result, Access)

    return result
