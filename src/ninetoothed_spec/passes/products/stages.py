"""Chooses the pipeline stages of a product's loop, after the other passes have changed it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ninetoothed_spec.compat.features import PIPELINING
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dots import dot_operands, fed_dots
from ninetoothed_spec.ir.edit import with_stages
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Statement
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.products.findings import is_large_product
from ninetoothed_spec.passes.products.form import product_loops
from ninetoothed_spec.passes.products.sizes import (
    count_stages,
    count_steps,
    has_open_stages,
    pipeline_bytes,
    step_bytes,
)
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

_WARP_GROUP = 4

_PROGRAMS, _OTHER_BYTES = 3, 2**13
"""Programs to fit on a multiprocessor, and the shared memory that each needs for its queries."""

_IN_FLIGHT_BYTES = 2**16
"""What a program must load ahead if no other program runs while it waits for memory."""


@dataclass(frozen=True)
class Stages(Pass):
    name: str = "stages"

    field = "stages"

    def options(self, variant: Variant, call: Workload) -> Options:
        loops = product_loops(variant.kernel) if is_large_product(variant, call) else []
        chosen, count = call.chosen, call.num_stages

        if len(loops) != 1 or not (PIPELINING.is_supported and has_open_stages(loops[0])):
            return (), ()

        room = call.device.shared_bytes // _PROGRAMS - _OTHER_BYTES
        is_crowded = 2 * step_bytes(variant) <= room < pipeline_bytes(variant, call)

        if chosen.residents:
            count = count_stages(variant, call)
        elif _waits_alone(variant, call, loops[0]):
            wanted = 1 + -(-_IN_FLIGHT_BYTES // step_bytes(variant))
            count = max(count, min(wanted, count_stages(variant, call)))
        elif (
            is_crowded
            and chosen.descriptors
            and fed_dots(loops[0])
            and call.num_warps == _WARP_GROUP
            and not (chosen.delays or chosen.shares)
            and {load.pointer for load in dot_operands(loops[0])} <= chosen.descriptors
        ):
            count = room // step_bytes(variant)

        return [count] * (count != call.num_stages), ()

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if not (count := facts.schedule.stages):
            return kernel, []

        loops = list(filter(has_open_stages, product_loops(kernel)))

        def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
            yield with_stages(statement, count) if step in loops else statement

        return replace(kernel, body=kernel.flow.rebuilt(rewrite)), [
            Remark(self.name, True, f"the product's loop has {count} stages")
        ]


def _waits_alone(variant: Variant, call: Workload, loop: Step) -> bool:
    """Whether each program of a plain product has a multiprocessor, and a long loop, to itself."""
    grid, steps = variant.kernel.grid, count_steps(loop, call) or 0

    return (
        isinstance(grid, Normal)
        and grid.value.evaluate(call.values) <= call.device.multiprocessors
        and steps > 2 * call.num_stages
        and step_bytes(variant) > 0
        and not (fed_dots(loop) or call.chosen.shares)
    )
