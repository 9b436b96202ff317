"""Estimates, before it compiles, whether a schedule fits the device."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from ninetoothed_spec.compat.settings import is_interpreting
from ninetoothed_spec.compiler.device import current_device
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.ir.dots import dots_in
from ninetoothed_spec.ir.expr import Evaluator
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Access
from ninetoothed_spec.passes.branches import live_kernel
from ninetoothed_spec.tuning.alignment import lanes_of
from ninetoothed_spec.tuning.allocation import Allocation, Allocator
from ninetoothed_spec.tuning.factors import Body, bodies_of

_REGISTERS_PER_THREAD = 255

_TENSOR_MEMORY_COLUMNS = 512

_INTERPRETED_ARCHITECTURE = 90
"""The interpreter has no target, and its stand-in for a device describes an H100."""

_BlockSizes = tuple[tuple[str, int], ...]


class Resources:
    """What the estimate cannot see it leaves out, and Triton then has the last word."""

    def __init__(self, kernel: Kernel | None, values: Mapping[str, Any]) -> None:
        loops = kernel.flow.loops if kernel else []
        self._values = values
        self._lanes = {access: lanes_of(access) for access in (kernel.accesses if kernel else ())}
        self._evaluators: dict[_BlockSizes, Evaluator] = {}
        self._elements: dict[_BlockSizes, dict[Access, int]] = {}

        # Triton pipelines only the loads of a loop with a `dot`.
        self.has_stages = kernel is None or bool(dots_in(kernel.flow, loops))

        self.may_have_dots = kernel is None or "dot" in kernel.flow.names

        device = current_device()
        self.multiprocessors = device.multiprocessors or 1
        self._shared_bytes, self._warp_size = device.shared_bytes, device.warp_size
        self._arch = _INTERPRETED_ARCHITECTURE if is_interpreting() else device.architecture
        self._bodies: list[Body] = []

        if kernel and self.may_have_dots and not kernel.obstacle and self._arch:
            self._bodies += bodies_of(live_kernel(kernel, values).flow, values)

    def fits(self, schedule: Schedule) -> bool:
        shared_bytes, columns = self.allocation(schedule)
        largest = max(self.elements(schedule.block_sizes).values(), default=0)
        registers = _REGISTERS_PER_THREAD * self._warp_size * schedule.num_warps
        # A sum in tensor memory takes no registers while the loop runs.
        spills = not columns and largest * (schedule.tiles or 1) > registers

        return (
            not spills and shared_bytes <= self._shared_bytes and columns <= _TENSOR_MEMORY_COLUMNS
        )

    def allocation(self, schedule: Schedule) -> Allocation:
        """At most what the compiler will report."""
        allocator = Allocator(self._arch, schedule, self._evaluator(schedule.block_sizes))
        each = [Allocation(0, 0), *map(allocator.allocation, self._bodies)]

        return Allocation(*map(max, zip(*each)))

    def elements(self, block_sizes: _BlockSizes) -> dict[Access, int]:
        """Of each access's tile."""
        if block_sizes not in self._elements:
            evaluate = self._evaluator(block_sizes)
            self._elements[block_sizes] = {
                access: math.prod(evaluate(lane.size) or 1 for lane in lanes.values())
                for access, lanes in self._lanes.items()
            }

        return self._elements[block_sizes]

    def _evaluator(self, block_sizes: _BlockSizes) -> Evaluator:
        if block_sizes not in self._evaluators:
            self._evaluators[block_sizes] = Evaluator({**self._values, **dict(block_sizes)})

        return self._evaluators[block_sizes]
