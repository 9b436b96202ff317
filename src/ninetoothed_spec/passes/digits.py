"""Splits and reverses a lattice's dims, so that its addresses divide less and run forwards."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import ONE, ZERO, Atom, Division, Level, Polynomial, Variable
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Normal, walk
from ninetoothed_spec.passes.substitution import substituted

if TYPE_CHECKING:
    from ninetoothed_spec.passes.lattice import Lattice


def recast(lattice: Lattice, facts: Facts) -> Lattice:
    while max(map(len, cuts := _factors(lattice)), default=1) > 1:
        lattice = _finer(lattice, cuts, facts)

    return _forwards(lattice, facts)


def _factors(lattice: Lattice) -> list[list[Polynomial]]:
    """Each extent, or two factors of it that would spare an address a division."""
    offsets = walk(access.offset for access in lattice.accesses.values())
    atoms = (atom for part in offsets if isinstance(part, Normal) for atom in part.value.walk())
    divisions = [atom for atom in atoms if isinstance(atom, Division)]

    def cut(digit: Variable, extent: Polynomial) -> list[Polynomial]:
        for divisor in (atom.divisor for atom in divisions if atom.numerator.as_atom() is digit):
            if (rest := extent.divide_exactly(divisor)) and ONE not in (rest, divisor):
                return [rest, divisor]

        return [extent]

    return list(map(cut, lattice.digits, lattice.extents))


def _finer(lattice: Lattice, cuts: list[list[Polynomial]], facts: Facts) -> Lattice:
    parts = [[Variable("digit", Level.LANE, ZERO, radix - 1) for radix in cut] for cut in cuts]
    digits = tuple(digit for own in parts for digit in own)
    values: dict[Atom, Polynomial] = {
        digit: cut[-1] * own[0] + own[1] if len(cut) > 1 else Polynomial.of(own[0])
        for digit, own, cut in zip(lattice.digits, parts, cuts)
    }
    tiled = (
        (tuple(digits.index(digit) for old in run for digit in parts[old]), width)
        for run, width in lattice.tiled
    )
    extents = tuple(radix for cut in cuts for radix in cut)

    return replace(
        _substituted(lattice, values, facts), digits=digits, extents=extents, tiled=tuple(tiled)
    )


def _forwards(lattice: Lattice, facts: Facts) -> Lattice:
    """Turn round each digit along which the output runs backwards. A vector runs forwards."""
    form = next(form for access, form in lattice.forms.items() if access.is_store)
    mirrored: dict[Atom, Polynomial] = {
        digit: extent - digit - 1
        for digit, extent, step in zip(lattice.digits, lattice.extents, form[0] if form else ())
        if step and (-step).is_plainly_nonnegative()
    }

    return _substituted(lattice, mirrored, facts) if mirrored else lattice


def _substituted(lattice: Lattice, values: Mapping[Atom, Polynomial], facts: Facts) -> Lattice:
    accesses = {key: substituted(a, values, (), facts) for key, a in lattice.accesses.items()}
    indices = {k: facts.lower.simplifier.substitute(i, values) for k, i in lattice.indices.items()}

    return replace(lattice, accesses=accesses, indices=indices, is_recast=True)
