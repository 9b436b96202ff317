"""Cuts a lane-wise kernel into other tiles: in memory order, in two dims, or larger."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import ONE, Atom, Polynomial, product
from ninetoothed_spec.compiler.schedule import Axis, Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Binary, Expr, Normal, walk
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lanewise import lanewise_obstacle
from ninetoothed_spec.ir.lower import LaneVariable, shape_of
from ninetoothed_spec.ir.statements import Access, Bound, Index, Site, expressions_of
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.lattice import Lattice, NoLatticeError, find_lattice
from ninetoothed_spec.passes.radices import below, count_tiles, unravel
from ninetoothed_spec.passes.substitution import substituted
from ninetoothed_spec.passes.walks import choose_walk
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant


@dataclass(frozen=True)
class Retile(Pass):
    name: str = "retile"

    field = "walk"

    def options(self, variant: Variant, call: Workload) -> Options:
        if isinstance(variant.lattice, str):
            reason = f"stock's tiles stay, since {variant.lattice}"

            return (), [Remark("schedule", False, reason, _needs(variant.original))]

        walk = choose_walk(variant.lattice, call) if variant.lattice else ()

        return [walk] * bool(walk), ()

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        # Only this pass gives a program several tiles.
        return [] if (tuned.tiles or 1) > 1 else super().neighbours(tuned, filled)

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        walk = facts.schedule.walk

        if obstacle := lanewise_obstacle(kernel, with_indices=True):
            reason = f"stock's tiles stay, since the application is not lane-wise: {obstacle}"

            return kernel, [Remark(self.name, False, reason, "elementwise operations alone")]

        if not walk:
            return kernel, []

        lattice = find_lattice(kernel, facts)
        assert sorted(d for axis in walk for d in axis.digits) == list(range(len(lattice.digits)))

        try:
            _separate_points(lattice, facts)
        except NoLatticeError as error:
            needs = "an output whose elements each belong to one lane"

            return kernel, [Remark(self.name, False, f"stock's tiles stay, since {error}", needs)]

        if not all(map(facts.require, lattice.premises)):
            reason = "stock's tiles stay, since the sizes contradict one another"

            return kernel, [Remark(self.name, False, reason, "tiles that cover their dims")]

        facts.require_narrow(lattice.narrow)
        grid, digits, tails = _place(lattice, walk, facts)
        shape = tuple(axis.size for axis in _tiled(lattice, walk))

        def rewrite(site: Site) -> Site:
            if isinstance(site, Access):
                access = replace(lattice.accesses[site], shape=shape)

                return substituted(access, digits, _domain(access, tails), facts)

            if not isinstance(site, Index) or site not in lattice.indices:
                return site

            index = facts.lower.simplifier.substitute(lattice.indices[site], digits)
            # Arithmetic on a row's offsets is done once a row, unless a branch needs one shape.
            own = () if kernel.flow.choices else shape_of(index)

            return replace(site, value=Normal(index, own or shape))

        reason = f"a program takes {' by '.join(map(str, shape))} elements, in memory order"

        return replace(lattice.kernel.rewrite(rewrite), grid=Normal(grid)), [
            Remark(self.name, True, reason)
        ]


def _needs(kernel: Kernel) -> str:
    if any(value.access is None for value in kernel.flow.touches):
        return "`.source[...]`, or an address made of offsets, sizes and `constexpr` values"

    if any(access.is_store and access.offset.is_opaque for access in kernel.accesses):
        return "indices from data in loads alone"

    return "tensors that are tiled alike"


_Tails = Mapping[Bound, set[Atom]]
"""The bounds of the box, each with the digits of its axis."""


def _domain(access: Access, tails: _Tails) -> tuple[Bound, ...]:
    """Past the end of an axis that it ignores, a load only repeats itself."""
    parts = list(walk(expressions_of(access)))
    atoms = {atom for part in parts if isinstance(part, Normal) for atom in part.value.walk()}
    takes_all = access.is_store or any(part.is_opaque for part in parts)

    return tuple(bound for bound, digits in tails.items() if takes_all or digits & atoms)


def _tiled(lattice: Lattice, walk: tuple[Axis, ...]) -> list[Axis]:
    """Where Triton sees no run of addresses, it lays its threads along a tile's first axis."""
    axes = [axis for axis in walk if axis.size > 1]
    fastest = lattice.digits[walk[-1].digits[-1]]

    def shows_run(offset: Expr) -> bool:
        if isinstance(offset, Binary):
            return offset.symbol == "+" and any(map(shows_run, offset.operands))

        return isinstance(offset, Normal) and offset.value.split(fastest)[0] == ONE

    offsets = (access.offset for access in lattice.accesses.values())

    return axes if all(isinstance(o, Normal) or shows_run(o) for o in offsets) else axes[::-1]


def _place(
    lattice: Lattice, walk: tuple[Axis, ...], facts: Facts
) -> tuple[Polynomial, dict[Atom, Polynomial], _Tails]:
    """The new grid, each digit in terms of its programs and lanes, and the bounds of the box."""
    spans = [product(lattice.extents[digit] for digit in axis.digits) for axis in walk]

    for axis, span in zip(walk, spans):
        if axis.is_whole:
            facts.require_multiple(span, axis.size)

    counts = [count_tiles(span, axis.size, facts) for axis, span in zip(walk, spans)]
    grid = product(counts)
    tiles = unravel(below("pid", grid), counts, facts)
    tiled = _tiled(lattice, walk)
    digits: dict[Atom, Polynomial] = {}
    tails: dict[Bound, set[Atom]] = {}

    for axis, span, tile in zip(walk, spans, tiles):
        index = tile * axis.size

        if axis.size > 1:
            index += LaneVariable(axis.size, tiled.index(axis), len(tiled))
            tails[Bound(span - index - 1)] = {lattice.digits[d] for d in axis.digits}

        radices = [lattice.extents[digit] for digit in axis.digits]
        digits.update(zip((lattice.digits[d] for d in axis.digits), unravel(index, radices, facts)))

    return grid, digits, tails


def _separate_points(lattice: Lattice, facts: Facts) -> None:
    """Guard that no point touches what another one writes, so that their order is free."""
    by_pointer: dict[str, list[Access]] = {}

    for access in lattice.accesses:
        by_pointer.setdefault(access.pointer, []).append(access)

    patterns = {pointer: _pattern(lattice, accesses) for pointer, accesses in by_pointer.items()}
    written = {access.pointer: access for access in lattice.accesses if access.is_store}

    for pointer, store in written.items():
        if (pattern := patterns[pointer]) is None:
            raise NoLatticeError(f"{store.description} has addresses that are not evenly spaced")

        steps, starts = pattern
        dims = (*zip(steps, lattice.extents), *_as_dims(starts, store))
        facts.require_distinct(store.argument, dims)

        for other in (other for other in patterns if other != pointer):
            facts.require_apart(pointer, other, _differences(pattern, patterns[other]))


_Pattern = tuple[tuple[Polynomial, ...], tuple[Polynomial, ...]]
"""The steps that all accesses to a pointer share, and their distinct starts."""


def _pattern(lattice: Lattice, accesses: list[Access]) -> _Pattern | None:
    forms = [form for access in accesses if (form := lattice.forms[access])]

    if len(forms) < len(accesses) or len({steps for steps, _ in forms}) > 1:
        return None

    return forms[0][0], tuple(dict.fromkeys(start for _, start in forms))


def _differences(first: _Pattern, second: _Pattern | None) -> tuple[Polynomial, ...] | None:
    """Where all are 0, each point has the same addresses in two tensors that start together."""
    if second is None or len(second[1]) > len(first[1]):
        return None

    return tuple(a - b for own, other in zip(first, second) for a, b in zip(own, other))


def _as_dims(starts: tuple[Polynomial, ...], store: Access) -> list[tuple[Polynomial, Polynomial]]:
    """A step and a count that cover several starts, such as the two halves of a head."""
    gaps: list[Mapping[tuple[Atom, ...], int]] = [(start - starts[0]).terms for start in starts]
    monomials = {monomial for gap in gaps for monomial in gap}

    if len(monomials) > 1:
        raise NoLatticeError(f"the parts of `{store.argument}` are not evenly spaced")

    dims = []

    for monomial in monomials:
        factors = [gap.get(monomial, 0) for gap in gaps]
        unit = math.gcd(*factors)
        count = (max(factors) - min(factors)) // unit + 1
        dims.append((Polynomial({monomial: unit}), Polynomial.of(count)))

    return dims
