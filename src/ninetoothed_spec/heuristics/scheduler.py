"""Finds the fastest-looking variant for a workload: first its tiles, then its loads."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ninetoothed_spec.heuristics.loads import advise
from ninetoothed_spec.passes.walks import choose_walk
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.passes.lattice import Lattice
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.build import Variant


def scheduled(
    plain: Variant, build: Callable[[Schedule], Variant], workload: Workload, width: int
) -> Variant:
    """:param plain: The variant with stock's tiles and loops, whose guard the workload passes."""
    schedule, variant = plain.facts.schedule, plain

    if isinstance(plain.lattice, Lattice) and (walk := choose_walk(plain.lattice, workload)):
        schedule = replace(schedule, walk=walk)
        variant = build(schedule)

    if not workload.is_large:
        return variant

    advice = advise(variant, workload)
    tuned = replace(
        schedule,
        realigns=advice.realigns,
        prefetched=advice.prefetched,
        reciprocals=advice.reciprocals if width == 32 else frozenset(),
    )

    return variant if tuned == schedule else build(tuned)
