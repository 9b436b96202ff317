"""The least shared and tensor memory that Triton gives the products of a loop on a CUDA GPU."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import NamedTuple

import torch

from ninetoothed_spec.compat.driver import NVIDIA_WARP_SIZE
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.ir.expr import Evaluator
from ninetoothed_spec.ir.flow import Step, Value, reachable
from ninetoothed_spec.ir.statements import Access
from ninetoothed_spec.tuning.factors import COLUMNS, ROWS, Body, Dot, Factor, Load, Tile

_AMPERE, _HOPPER, _BLACKWELL = 8, 9, 10
"""Major versions. The Blackwell of sm_120 multiplies as Ampere does."""

_TENSOR_MEMORY_ROWS = 128

_SMALLEST_COPY_BYTES = 4

_HALVES = (torch.float16, torch.bfloat16)

_QUARTERS = (torch.float8_e4m3fn, torch.float8_e5m2)

_ASYNCHRONOUS_DTYPES = {
    _HOPPER: (torch.float32, *_HALVES, *_QUARTERS, torch.int8),
    _BLACKWELL: (torch.float32, *_HALVES, *_QUARTERS),
}


class Allocation(NamedTuple):
    """:param columns: Of tensor memory."""

    shared_bytes: int
    columns: int


class Allocator:
    """:param arch: Such as 90.
    :param evaluate: Knows the schedule's block sizes.
    """

    def __init__(self, arch: int, schedule: Schedule, evaluate: Evaluator) -> None:
        self._major = arch // 10
        self._warps, self._stages = schedule.num_warps, schedule.num_stages
        self._evaluate = evaluate

    def allocation(self, body: Body) -> Allocation:
        repeats = body.loop is not None and self._repeats(body.loop)
        pipelines = repeats and body.may_pipeline and self._major >= _AMPERE
        # The loads that an address waits for share the stages with it.
        ahead = max(self._stages - 1, 0) // (body.indirections + 1) if pipelines else 0
        # What the loop keeps adds up. What one `dot` needs for itself, the next one reuses.
        kept: dict[Access | Value, int] = {}

        for dot in body.dots if repeats else ():
            kept |= self._buffers(dot, ahead)
            kept |= {f.source: self._bytes(dot, f) for f in dot.factors if f.is_held}

        passing = max(self._passing_bytes(dot, kept) for dot in body.dots)

        return Allocation(sum(kept.values()) + passing, self._columns(body, repeats))

    def _buffers(self, dot: Dot, ahead: int) -> dict[Access | Value, int]:
        """The bytes of each load that runs ``ahead`` steps before its product."""
        loads = {position: f.load for position, f in enumerate(dot.factors) if f.load and ahead}
        buffered = {p: load for p, load in loads.items() if self._is_buffered(dot, load)}
        # `tcgen05.mma` may wait for a factor that comes late, and then outlasts no step.
        outlasts_its_step = self._major == _HOPPER or buffered == loads

        def count(position: int, load: Load) -> int:
            """A buffer that a running product reads cannot be filled yet."""
            is_read = load.is_direct and self._is_read_in_place(dot, position)

            return ahead + (is_read and outlasts_its_step)

        return {
            load.access: count(position, load) * self._elements(load.tile) * load.itemsize
            for position, load in buffered.items()
        }

    def _passing_bytes(self, dot: Dot, kept: Container[Access | Value]) -> int:
        factors = {p: f for p, f in enumerate(dot.factors) if f.source not in kept}

        if self._is_asynchronous(dot):
            read = {f.source: f for p, f in factors.items() if self._is_read_in_place(dot, p)}

            return sum(self._bytes(dot, factor) for factor in read.values())

        # On their way to registers, the factors may take the same memory in turn.
        direct = (f for f in factors.values() if dot.is_plain and f.load and f.load.is_direct)

        return max((self._bytes(dot, factor) for factor in direct), default=0)

    def _columns(self, body: Body, repeats: bool) -> int:
        dots = [
            dot for dot in body.dots if self._major == _BLACKWELL and self._is_asynchronous(dot)
        ]
        carried = sum(self._elements(dot.tile) for dot in dots if dot.is_carried and repeats)
        others = (self._elements(dot.tile) for dot in dots if not (dot.is_carried and repeats))

        return (carried + max(others, default=0)) // _TENSOR_MEMORY_ROWS

    def _is_asynchronous(self, dot: Dot) -> bool:
        """Whether it becomes ``wgmma`` or ``tcgen05.mma``, which read shared memory as they run."""
        return (
            dot.is_plain
            and dot.dtype in _ASYNCHRONOUS_DTYPES.get(self._major, ())
            and (self._warps % 4 == 0 if self._major == _HOPPER else self._warps in (4, 8))
            and self._size(dot.tile, ROWS) >= 64
            and self._size(dot.tile, COLUMNS) >= 16
        )

    def _is_buffered(self, dot: Dot, load: Load) -> bool:
        run = 0 if load.aligned is None else self._size(load.tile, load.aligned)
        each_thread = self._elements(load.tile) * load.itemsize // (self._warps * NVIDIA_WARP_SIZE)

        # Bytes across the sum go through registers if their rows are short, or for `wgmma`.
        if load.itemsize == 1 and not load.runs_along_k:
            is_wgmma = self._major == _HOPPER and self._is_asynchronous(dot)

            if run <= ALIGNMENT or (is_wgmma and load.is_direct):
                return False

        has_copies = run >= ALIGNMENT or load.itemsize >= _SMALLEST_COPY_BYTES

        return has_copies and each_thread >= _SMALLEST_COPY_BYTES

    def _is_read_in_place(self, dot: Dot, position: int) -> bool:
        """The first factor may instead lie in registers or tensor memory."""
        load = dot.factors[position].load
        stays = load and load.is_direct and (self._major == _HOPPER or load.aligned is not None)

        return bool(position or stays) and self._is_asynchronous(dot)

    def _repeats(self, loop: Step) -> bool:
        """Whether it stays a loop. Triton opens one that it knows to have a single step."""
        counter = loop.statement.counter

        if counter is None or counter.is_static:
            return False

        start, stop, step = map(self._evaluate, (counter.start, counter.stop, counter.step))

        if start is None or stop is None or not step:
            return any(value.touch for value in reachable(loop.values, lambda each: each.inputs))

        return len(range(start, stop, step)) > 1

    def _bytes(self, dot: Dot, factor: Factor) -> int:
        return self._elements(factor.tile) * (dot.dtype.itemsize if dot.dtype else 0)

    def _size(self, tile: Tile, axis: int) -> int:
        return (self._evaluate(tile[axis]) or 0) if axis in tile else 0

    def _elements(self, tile: Tile) -> int:
        return math.prod(self._size(tile, axis) for axis in (ROWS, COLUMNS))
