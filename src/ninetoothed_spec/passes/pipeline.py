"""The passes, in order."""

from __future__ import annotations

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
    *(Spread(), Sweep(), Split(), Batch(), Unroll(), Mirror(), Tails()),
    *(Realign(), Loops(), Prefetch(), Forward(), Broadcast(), Reciprocals(), Cleanup(), Fills()),
    # Last, so that it orders the accesses as the others have left them.
    Order(),
)

OPENING: tuple[Pass, ...] = (Windows(), Spread())

TILING: tuple[Pass, ...] = (Retile(), Sweep(), Split(), Batch())

LOADING: tuple[Pass, ...] = (Unroll(), Mirror(), Realign(), Prefetch(), Reciprocals())


def passes_for(premises: Premises, schedule: Schedule) -> list[Pass]:
    """Without a hint, only those that stock's kernel needs to be right."""
    corrections = (Fills(), Order(trusts_facts=premises.overlaps is not None))
    steps = corrections if premises.hint is None else PIPELINE

    return [step for step in steps if step.name not in schedule.without]
