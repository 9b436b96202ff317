"""The passes, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.premises import Premises
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.passes.batch import Batch
from ninetoothed_spec.passes.broadcast import Broadcast
from ninetoothed_spec.passes.cleanup import Cleanup
from ninetoothed_spec.passes.conditions import Conditions
from ninetoothed_spec.passes.constants import Constants
from ninetoothed_spec.passes.contiguous import Contiguous
from ninetoothed_spec.passes.divisible import Divisible
from ninetoothed_spec.passes.fills import Fills
from ninetoothed_spec.passes.forward import Forward
from ninetoothed_spec.passes.loops import Loops
from ninetoothed_spec.passes.mirror import Mirror
from ninetoothed_spec.passes.order import Order
from ninetoothed_spec.passes.padding import Padding
from ninetoothed_spec.passes.prefetch import Prefetch
from ninetoothed_spec.passes.products.bands import Bands
from ninetoothed_spec.passes.products.delay import Delay
from ninetoothed_spec.passes.products.descriptors import Descriptors
from ninetoothed_spec.passes.products.edges import Edges
from ninetoothed_spec.passes.products.persist import Persist
from ninetoothed_spec.passes.products.reorder import Reorder
from ninetoothed_spec.passes.products.share import Share
from ninetoothed_spec.passes.products.skip import Skip
from ninetoothed_spec.passes.products.stack import Stack
from ninetoothed_spec.passes.products.stages import Stages
from ninetoothed_spec.passes.realign import Realign
from ninetoothed_spec.passes.reciprocals import Reciprocals
from ninetoothed_spec.passes.retile import Retile
from ninetoothed_spec.passes.split import Split
from ninetoothed_spec.passes.spread import Spread
from ninetoothed_spec.passes.sweep import Sweep
from ninetoothed_spec.passes.tails import Tails
from ninetoothed_spec.passes.unroll import Unroll
from ninetoothed_spec.passes.windows import Windows

PIPELINE: tuple[Pass, ...] = (
    *(Padding(), Constants(), Windows(), Retile(), Contiguous(), Divisible(), Conditions()),
    *(Spread(), Sweep(), Split(), Batch(), Unroll(), Mirror()),
    *(Stack(), Reorder(), Bands(), Persist(), Skip(), Share(), Edges()),
    *(Tails(), Realign(), Loops(), Prefetch(), Forward(), Broadcast(), Reciprocals()),
    # After `delay`, equal sites may stand for different steps, which `forward` must not see.
    *(Cleanup(), Fills(), Delay(), Stages(), Descriptors()),
    # Last, so that it orders the accesses as the others have left them.
    Order(),
)

OPENING: tuple[Pass, ...] = (Windows(), Spread())

TILING: tuple[Pass, ...] = (Retile(), Sweep(), Split(), Batch(), Stack(), Reorder(), Skip())

LOADING: tuple[Pass, ...] = (
    *(Share(), Edges(), Descriptors(), Bands(), Persist(), Delay(), Stages()),
    *(Unroll(), Mirror(), Realign(), Prefetch(), Reciprocals()),
)

FORMS: tuple[Pass, ...] = (Stack(), Skip(), Share(), Edges(), Descriptors(), Persist(), Delay())
"""These give a product a form that Triton compiles in another way than its author's."""

CHECKPOINTS = ("spread", "sweep", "bands")
"""A build may resume at these. No pass before one reads the field of a pass from it on."""


def passes_for(premises: Premises, schedule: Schedule) -> list[Pass]:
    """Without a hint, only those that stock's kernel needs to be right."""
    corrections = (Fills(), Order(trusts_facts=premises.overlaps is not None))
    steps = corrections if premises.hint is None else PIPELINE

    return [step for step in steps if step.name not in schedule.without]


def has_own_form(schedule: Schedule) -> bool:
    return any(getattr(schedule, step.field) for step in FORMS)


def plainer(tuned: Schedule) -> Schedule:
    return _without(tuned, *FORMS)


def in_authors_form(tuned: Schedule) -> Schedule:
    """Any other form of a product may need more shared memory than its tiles leave."""
    return _without(tuned, *FORMS, Padding(), Reorder(), Stages())


def without_buffers(tuned: Schedule) -> Schedule:
    return _without(tuned, Padding(), Split(), Share())


def allows_growth(without: frozenset[str]) -> bool:
    """Whether the tuner may try several tiles a program, which ``retile`` then writes."""
    return without.isdisjoint(("growth", Retile().name))


def count_shared(steps: Sequence[Pass], first: Schedule, second: Schedule) -> int:
    """How many passes, up to a checkpoint, do the same under both schedules."""
    switched, count = first.without ^ second.without, 0

    # `tidy` asks whether `forward` is on.
    for step in PIPELINE if "forward" not in switched else ():
        if step.name in CHECKPOINTS and step in steps and step.name not in switched:
            count = steps.index(step)

        if step.name in switched or (
            step.field and getattr(first, step.field) != getattr(second, step.field)
        ):
            break

    return count * (first.constants == second.constants)


def _without(tuned: Schedule, *steps: Pass) -> Schedule:
    return replace(tuned, without=tuned.without | {step.name for step in steps})
