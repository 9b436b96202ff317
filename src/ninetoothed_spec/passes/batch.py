"""Gives one program the work of several neighbours, along the dim that makes memory contiguous."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import Atom, Polynomial, product
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Normal, Shape, broadcast
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lower import shape_of
from ninetoothed_spec.ir.statements import Access, Bound, Site, Test, rewrite_sites
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.batch_rules import Batching
from ninetoothed_spec.passes.moves import lane_along, moved
from ninetoothed_spec.passes.programs import independent
from ninetoothed_spec.passes.radices import below, count_tiles, ravel, unravel
from ninetoothed_spec.passes.scoping import with_private_locals
from ninetoothed_spec.passes.sites import depends_on, lanes_of, program_of, site_shape
from ninetoothed_spec.passes.tilings import choose_tiling
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant


@dataclass(frozen=True)
class Batch(Pass):
    name: str = "batch"

    field = "group"

    def options(self, variant: Variant, call: Workload) -> Options:
        tiling = choose_tiling(variant, call)

        return [tiling.group] * bool(tiling.group), tiling.misses(self.name)

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        return [] if filled.paces else super().neighbours(tuned, filled)

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if (group := facts.schedule.group) is None:
            return kernel, []

        kernel = independent(kernel, facts)
        radices = list(kernel.radices or ())
        digits = [below("digit", radix) for radix in radices]
        old = program_of(kernel.sites)
        whole: dict[Atom, Polynomial] = {old: ravel(digits, radices)} if old else {}
        kernel = kernel.rewrite(lambda site: moved(site, whole, facts))

        end = len(radices) - group.digit
        own = slice(end - 1 - group.span, end)
        extent = product(radices[own])
        counts = [*radices[: own.start], count_tiles(extent, group.size, facts), *radices[end:]]
        places = unravel(below("pid", product(counts)), counts, facts)
        atoms = [digit.as_atom() for digit in digits]

        def is_batched(site: Site) -> bool:
            is_store = isinstance(site, Access) and site.is_store

            return bool(is_store or _shape(site) or depends_on(site, *atoms[own]))

        @functools.cache
        def placed(shape: Shape) -> tuple[dict[Atom, Polynomial], Bound]:
            index = places[own.start] * group.size + lane_along(shape, -1, facts)
            inner = unravel(index, radices[own], facts)
            values = [*places[: own.start], *inner, *places[own.start + 1 :]]

            return {a: v for a, v in zip(atoms, values) if a}, Bound(extent - index - 1)

        def place(site: Site) -> Site:
            shape = (*_shape(site), group.size)
            values, domain = placed(shape)

            if not is_batched(site):
                return moved(site, values, facts)

            lanes: dict[Atom, Polynomial] = {
                lane: lane_along(shape, lane.axis - len(lane.shape) - 1, facts)
                for lane in lanes_of([site])
            }
            is_store = isinstance(site, Access) and site.is_store
            bounds = (domain,) * (is_store or depends_on(site, *atoms[own]))

            return moved(site, values | lanes, facts, shape, bounds)

        body = rewrite_sites(Batching(kernel, is_batched, group.size).body(), place)
        kernel = replace(
            kernel.with_body(body), grid=Normal(product(counts)), radices=tuple(counts)
        )
        reason = f"one program does the work of {group.size} programs"

        return with_private_locals(kernel), [Remark(self.name, True, reason)]


def _shape(site: Site) -> Shape:
    if isinstance(site, Test):
        return broadcast(*(shape_of(bound.slack) for bound in site.bounds))

    return site_shape(site)
