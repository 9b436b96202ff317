"""Reads a site in normal form: its polynomials, the variables in them, and its shape."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ninetoothed_spec.arith.polynomial import Atom, Polynomial, Variable
from ninetoothed_spec.ir.expr import Normal, Shape
from ninetoothed_spec.ir.lower import LaneVariable
from ninetoothed_spec.ir.statements import Access, Bound, Index, Site, Test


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


def site_shape(site: Access | Index) -> Shape:
    if isinstance(site, Access):
        return site.shape or ()

    return site.value.shape if isinstance(site.value, Normal) else ()
