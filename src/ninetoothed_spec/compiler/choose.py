"""Fills a schedule in with the passes' likeliest choices for a call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ninetoothed_spec.compiler.build import Variant
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.passes import pipeline
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.remarks import Remark


def first_options(
    steps: Sequence[Pass], variant: Variant, call: Workload
) -> tuple[Schedule, list[Remark]]:
    """The variant's schedule with the first option of each of ``steps``, and their misses."""
    schedule = variant.facts.schedule
    remarks: list[Remark] = []

    for step in (step for step in steps if step.name not in schedule.without):
        options, misses = step.options(variant, replace(call, chosen=schedule))
        remarks += misses

        if options:
            schedule = replace(schedule, **{step.field: options[0]})

    return schedule, remarks


def scheduled(
    plain: Variant, build: Callable[[Schedule], Variant], call: Workload
) -> tuple[Variant, list[Remark]]:
    """First its loops, then its tiles, and then its loads. Each depends on those before."""
    variant, remarks = plain, []

    for steps in (pipeline.OPENING, pipeline.TILING, pipeline.LOADING):
        schedule, misses = first_options(steps, variant, call)
        remarks += misses

        # A pass offers a choice from the kernel as it was before the others of its stage ran.
        try:
            variant = variant if schedule == variant.facts.schedule else build(schedule)
        except ObstacleError as error:
            reason = f"stock's order of accesses stays, since {error}"
            remarks.append(Remark("schedule", False, reason, "a kernel that every pass can take"))

    return variant, remarks
