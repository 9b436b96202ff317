"""Starts a program for each multiprocessor, which takes its tiles one after another."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dots import dot_operands, has_chained_dots
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.kernel import Kernel, Turns
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.moves import ObstacleError, require_at_most
from ninetoothed_spec.passes.products.findings import finder, is_large_product, missed
from ninetoothed_spec.passes.products.form import only_loop, readable, require_range, with_radices
from ninetoothed_spec.passes.products.sizes import (
    count_stages,
    count_steps,
    step_bytes,
    tile_elements,
)
from ninetoothed_spec.passes.programs import grid_of
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

MIN_TILE = 128 * 128
"""One program with a smaller tile leaves a multiprocessor partly idle."""

_MAX_TILES = 2**30

_EPILOGUE_BYTES = 2**15
"""Triton passes a tile through shared memory before a store, and the loop's is now in use."""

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

        kernel, grid, _ = _checked(kernel, facts)
        turns = replace(kernel.turns or Turns(grid), residents=residents)

        return replace(kernel, turns=turns), [
            Remark(self.name, True, f"{residents} programs take the tiles in turns")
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

    needed, steps = count_stages(variant, call) * step_bytes(variant), count_steps(found.loop, call)
    is_alone = 2 * needed > device.shared_bytes or (steps or 0) <= FEW_STEPS
    is_due = (
        is_alone
        and needed + _EPILOGUE_BYTES <= device.shared_bytes
        and sum(tile_elements(found.kernel)) >= MIN_TILE
        and found.grid.evaluate(call.values) > device.multiprocessors
    )

    return device.multiprocessors * is_due


class _Checked(NamedTuple):
    kernel: Kernel
    grid: Polynomial
    loop: Step


def _checked(kernel: Kernel, facts: Facts) -> _Checked:
    kernel = with_radices(readable(kernel, facts), facts)
    loop, grid = only_loop(kernel), grid_of(kernel, facts)
    counter = loop.statement.counter
    require_range(loop, facts)
    require_at_most(grid, _MAX_TILES, facts)

    if not (counter and counter.reaches_stop and counter.stop.is_uniform):
        raise ObstacleError("the programs differ in their numbers of steps")

    if has_chained_dots(loop):
        raise ObstacleError("one product feeds another")

    return _Checked(kernel, grid, loop)


_find = finder("persist")(_checked)
