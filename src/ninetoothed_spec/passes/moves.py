"""Moves every kind of site to other programs, loop steps and lanes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ninetoothed_spec.arith.polynomial import Atom, Polynomial, Variable
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Const, Lane, Normal, Shape
from ninetoothed_spec.ir.lower import LaneVariable
from ninetoothed_spec.ir.statements import Access, Bound, Index, Site, Test
from ninetoothed_spec.passes.divisible import pruned
from ninetoothed_spec.passes.substitution import substituted, with_moved_parts


class ObstacleError(Exception):
    """Says why a rewrite cannot be shown to be right."""


def require_at_most(value: Polynomial, limit: int, facts: Facts) -> None:
    if not facts.require(Polynomial.of(limit) - value):
        raise ObstacleError(f"a row or a grid is longer than {limit}")


def polynomials_of(site: Site) -> Iterator[Polynomial]:
    """Those that are written into the kernel."""
    if isinstance(site, Test):
        yield from (bound.slack for bound in site.bounds)
    elif isinstance(site, Access):
        yield offset_of(site)
        yield from slacks_of(site)
    elif isinstance(site.value, Normal):
        yield site.value.value


def offset_of(access: Access) -> Polynomial:
    assert isinstance(access.offset, Normal)

    return access.offset.value


def slacks_of(access: Access) -> list[Polynomial]:
    return [term.slack for term in access.terms if isinstance(term, Bound)]


def coordinates_of(access: Access) -> list[Polynomial | None]:
    return [index.value if isinstance(index, Normal) else None for index in access.coordinates]


def variables_of(sites: Iterable[Site]) -> list[Variable]:
    """The program, the loop steps and the lanes that ``sites`` depend on."""
    values: list[Polynomial] = []

    for site in sites:
        values += polynomials_of(site)
        values += filter(None, coordinates_of(site)) if isinstance(site, Access) else ()

    atoms = dict.fromkeys(atom for value in values for atom in value.walk())

    return [atom for atom in atoms if isinstance(atom, Variable) and atom.level]


def program_of(sites: Iterable[Site]) -> Variable | None:
    return next((atom for atom in variables_of(sites) if type(atom) is Variable), None)


def lanes_of(sites: Iterable[Site]) -> list[LaneVariable]:
    return [atom for atom in variables_of(sites) if isinstance(atom, LaneVariable)]


def depends_on(site: Site, *atoms: Atom | None) -> bool:
    return any(atom in atoms for value in polynomials_of(site) for atom in value.walk())


def lane_along(shape: Shape, axis: int, facts: Facts) -> Polynomial:
    lane = facts.lower(Lane(Const(shape[axis]), axis % len(shape), len(shape)))
    assert lane is not None

    return lane


def site_shape(site: Access | Index) -> Shape:
    if isinstance(site, Access):
        return site.shape or ()

    return site.value.shape if isinstance(site.value, Normal) else ()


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
