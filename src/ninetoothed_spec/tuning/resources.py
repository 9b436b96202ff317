"""Estimates, before it compiles, whether a schedule fits the device."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import triton

from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.workload import WARP_SIZE
from ninetoothed_spec.ir.dots import dot_operands, dots_in
from ninetoothed_spec.ir.expr import Evaluator, Lane, walk
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Access, expressions_of
from ninetoothed_spec.memory import is_vectorizable

_REGISTERS_PER_THREAD = 255


class Resources:
    """What the estimate cannot see it leaves out, and Triton then has the last word."""

    def __init__(self, kernel: Kernel | None, values: Mapping[str, Any]) -> None:
        loops = kernel.flow.loops if kernel else []
        self._values = values
        self._lanes = {access: _lanes(access) for access in (kernel.accesses if kernel else ())}
        self._operands = [set(dot_operands(loop)) for loop in loops]
        self._elements: dict[tuple[tuple[str, int], ...], dict[Access, int]] = {}

        # Triton pipelines only the loads of a loop with a `dot`.
        self.has_stages = kernel is None or bool(dots_in(kernel.flow, loops))

        self.may_have_dots = kernel is None or "dot" in kernel.flow.names

        driver = triton.runtime.driver.active
        properties = driver.utils.get_device_properties(driver.get_current_device())
        self.multiprocessors: int = properties.get("multiprocessor_count", 1)
        self._shared_bytes = properties["max_shared_mem"]
        target = None if triton.knobs.runtime.interpret else driver.get_current_target()
        # From Hopper on, a step's operands stay in their buffer while it multiplies.
        self._spare_stages = target is not None and not (
            target.backend == "cuda" and target.arch >= 90
        )

    def fits(self, schedule: Schedule) -> bool:
        elements = self.elements(schedule.block_sizes)
        buffers = max(1, schedule.num_stages - self._spare_stages)

        def size(load: Access) -> int:
            tensor = self._values[load.pointer]
            is_pipelined = tensor.element_size() >= 4 or is_vectorizable(tensor)

            return int(elements[load] * tensor.element_size() * (buffers if is_pipelined else 1))

        registers = _REGISTERS_PER_THREAD * WARP_SIZE * schedule.num_warps

        largest = max(elements.values(), default=0) * (schedule.tiles or 1)

        return largest <= registers and all(
            sum(map(size, loads)) <= self._shared_bytes for loads in self._operands
        )

    def elements(self, block_sizes: tuple[tuple[str, int], ...]) -> dict[Access, int]:
        """Of each access's tile."""
        if block_sizes not in self._elements:
            evaluate = Evaluator({**self._values, **dict(block_sizes)})
            self._elements[block_sizes] = {
                access: math.prod(evaluate(lane.size) or 1 for lane in lanes)
                for access, lanes in self._lanes.items()
            }

        return self._elements[block_sizes]


def _lanes(access: Access) -> list[Lane]:
    lanes = (part for part in walk(expressions_of(access)) if isinstance(part, Lane))

    return list({lane.axis - lane.rank: lane for lane in lanes}.values())
