"""Starts a program for each multiprocessor, which takes its tiles one after another."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dots import dot_operands, fed_dots
from ninetoothed_spec.ir.flow import Form, Step, Touch, values_of
from ninetoothed_spec.ir.helpers import helper_flow
from ninetoothed_spec.ir.kernel import Kernel, Turns
from ninetoothed_spec.ir.lower import LaneVariable
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.obstacles import ObstacleError, require_at_most
from ninetoothed_spec.passes.products.findings import finder, is_large_product, missed
from ninetoothed_spec.passes.products.form import only_loop, require_range
from ninetoothed_spec.passes.products.independence import with_radices
from ninetoothed_spec.passes.products.readable import readable
from ninetoothed_spec.passes.products.sizes import count_stages, step_bytes, tile_elements
from ninetoothed_spec.passes.programs import grid_of
from ninetoothed_spec.passes.sites import offset_of
from ninetoothed_spec.passes.substitution import is_normal
from ninetoothed_spec.passes.vectors import is_vectorized
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

MIN_TILE = 128 * 128
"""One program with a smaller tile leaves a multiprocessor partly idle."""

_MAX_TILES = 2**30

_EPILOGUE_BYTES = 2**15
"""Triton passes a tile through shared memory before a store, and the loop's is now in use.

A tile of narrow elements goes in pieces of this size, and one of four bytes or more goes whole.
"""

FEW_STEPS = 2


@dataclass(frozen=True)
class Persist(Pass):
    name: str = "persist"

    field = "residents"

    def options(self, variant: Variant, call: Workload) -> Options:
        if not (is_large_product(variant, call) and call.chosen.descriptors):
            return (), ()

        if isinstance(found := _find(variant, call), str):
            needs = "independent programs with one loop each"

            return missed(self.name, "each tile keeps a program of its own", found, needs)

        residents = count_residents(variant, call)

        return [residents] * bool(residents), ()

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if not (residents := facts.schedule.residents):
            return kernel, []

        kernel, grid, *_ = _checked(kernel, facts)
        turns = replace(kernel.turns or Turns(grid), residents=residents)

        return replace(kernel, turns=turns), [
            Remark(self.name, True, f"{residents} programs each loop over several tiles")
        ]


def count_residents(variant: Variant, call: Workload) -> int:
    """It pays where a multiprocessor has no second program to run beside an epilogue."""
    chosen, device = call.chosen, call.device

    if "persist" in chosen.without or chosen.shares or chosen.skips:
        return 0

    if isinstance(found := _find(variant, call), str):
        return 0

    # With pointers Triton computes the addresses anew in each step of the joined loop.
    if not {load.pointer for load in dot_operands(found.loop)} <= chosen.descriptors:
        return 0

    stores = (a for a in found.kernel.accesses if a.is_store and len(a.shape or ()) > 1)

    # A store of single elements takes so many registers that the joined loop spills.
    if not all(a.pointer in chosen.descriptors or is_vectorized(a, call.values) for a in stores):
        return 0

    needed = count_stages(variant, call) * step_bytes(variant)
    epilogue = max([_EPILOGUE_BYTES, *epilogue_bytes(found.kernel, variant.facts).values()])
    is_alone = 2 * needed > device.shared_bytes or found.steps.evaluate(call.values) <= FEW_STEPS
    is_due = (
        is_alone
        and needed + epilogue <= device.shared_bytes
        and sum(tile_elements(found.kernel)) >= MIN_TILE
        and found.grid.evaluate(call.values) > device.multiprocessors
    )

    return device.multiprocessors * is_due


def epilogue_bytes(kernel: Kernel, facts: Facts) -> dict[str, int]:
    """By pointer, the shared memory that a whole tile takes outside the loop. They take turns."""
    needs = {}

    for value in values_of(step for step in kernel.flow.steps if not step.is_loop):
        if (access := value.access) and not access.is_buffer and is_normal(access):
            lanes = [atom for atom in set(offset_of(access).walk()) if type(atom) is LaneVariable]
            itemsize = facts.premises.dtype(access.pointer).itemsize
            size = math.prod(max(lane.shape) for lane in lanes) * itemsize * (len(lanes) > 1)
            needs[access.pointer] = size if itemsize >= 4 else min(size, _EPILOGUE_BYTES)

    return needs


class _Checked(NamedTuple):
    kernel: Kernel
    grid: Polynomial
    loop: Step
    steps: Polynomial


def _checked(kernel: Kernel, facts: Facts) -> _Checked:
    kernel = with_radices(readable(kernel, facts), facts)
    loop, grid = only_loop(kernel), grid_of(kernel, facts)
    counter = loop.statement.counter
    require_range(loop, facts)
    require_at_most(grid, _MAX_TILES, facts)
    _require_straight(kernel)
    limits = (counter.start, counter.stop) if counter and counter.reaches_stop else ()
    ends = [end for end in map(facts.lower, limits) if end is not None and not end.level]

    if len(ends) != 2:
        raise ObstacleError("the programs differ in their numbers of steps")

    # Triton's joined loop runs one step of a loop that ends before its start.
    if not facts.require((steps := ends[1] - ends[0]) - 1):
        raise ObstacleError("its loop has no step")

    if fed_dots(loop):
        raise ObstacleError("one product feeds another")

    return _Checked(kernel, grid, loop, steps)


def _require_straight(kernel: Kernel) -> None:
    """Triton fails to join two loops if the outer one ends in a branch, or holds a third.

    Within a loop it cannot inline a helper that returns from a branch.
    """
    if not any(v.touch & Touch.WRITE and v.is_certain for v in kernel.flow.steps[-1].values):
        raise ObstacleError("it does not end with a store")

    for name, helper in kernel.helpers.items():
        steps = helper_flow(helper, kernel.helpers).all_steps

        if any(step.is_loop or (step.form is Form.EXIT and step.parent) for step in steps):
            raise ObstacleError(f"`{name}` has a loop, or returns from a branch")


_find = finder("persist")(_checked)
