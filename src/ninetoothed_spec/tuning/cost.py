"""A rough time for a schedule, which only has to put the candidates in order."""

from __future__ import annotations

import itertools
import math

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.device import current_device
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.ir.dots import dot_operands, dots_in
from ninetoothed_spec.ir.expr import Evaluator
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.tuning.resources import Resources

# In microseconds, for one multiprocessor of a recent GPU.
_PER_PROGRAM, _PER_STEP, _PER_BYTE = 0.5, 0.2, 1 / 40_000

_PER_LAUNCH = 5

# Past this many elements of a tile a thread spills registers. Two products keep two tiles.
_ELEMENTS_PER_THREAD = 128

_SPILLING = 4

# With fewer stages a product waits for its loads.
_STAGES, _PER_MISSING_STAGE = 3, 0.25


class Cost:
    """:param may_share: Whether several programs may share a product's loop.
    :ivar dots: The most that a loop has.
    """

    def __init__(
        self, kernel: Kernel | None, call: Call, resources: Resources, may_share: bool
    ) -> None:
        self._may_share = may_share
        self._call = call
        self._resources = resources
        flow = kernel.flow if kernel else None
        self._touches = [value for value in (flow.touches if flow else ()) if value.access]
        self._loops = flow.loops if flow else []
        self.dots = max((len(dots_in(flow, [loop])) for loop in self._loops if flow), default=0)
        self._operands = [set(dot_operands(loop)) for loop in self._loops]
        self._device = current_device()
        self._work: dict[tuple[tuple[str, int], ...], tuple[int, float, int]] = {}

    def __call__(self, schedule: Schedule, may_share: bool = True) -> float:
        """In microseconds: the programs of the busiest multiprocessor, one after another."""
        if schedule.block_sizes not in self._work:
            self._work[schedule.block_sizes] = self._count_work(schedule.block_sizes)

        programs, time, largest = self._work[schedule.block_sizes]
        tiles, threads = schedule.tiles or 1, schedule.num_warps * self._device.warp_size
        rounds = math.ceil(programs / tiles / self._resources.multiprocessors)
        spills = largest * tiles * max(self.dots, 1) > _ELEMENTS_PER_THREAD * threads
        waits = max(_STAGES - schedule.num_stages, 0) * _PER_MISSING_STAGE if self.dots else 0

        # Loads that Triton cannot run ahead need less memory, but a pass may make them such.
        spills |= self._loop_bytes(schedule) * schedule.num_stages > self._device.shared_bytes

        if self.dots and self._may_share and may_share:
            parts = min(self._resources.multiprocessors // max(programs, 1), time // _PER_LAUNCH)
            time = min(time, time / max(parts, 1) + _PER_LAUNCH)

        return rounds * (_PER_PROGRAM + time * tiles * (_SPILLING if spills else 1) * (1 + waits))

    def _loop_bytes(self, schedule: Schedule) -> int:
        elements, values = self._resources.elements(schedule.block_sizes), self._call.values
        sizes = (
            (elements[a] * values[a.pointer].element_size() for a in o) for o in self._operands
        )

        return max(map(sum, sizes), default=0)

    def _count_work(self, block_sizes: tuple[tuple[str, int], ...]) -> tuple[int, float, int]:
        """The programs, the time of each, and the elements of the largest tile."""
        schedule = Schedule(block_sizes)
        evaluate, elements = (
            Evaluator(self._call.named(schedule)),
            self._resources.elements(block_sizes),
        )

        def repeats(step: Step) -> int:
            counters = (outer.statement.counter for outer in (*step.ancestors, step))

            return math.prod(max(evaluate(c.stop) or 1, 1) for c in counters if c)

        time = _PER_STEP * sum(map(repeats, self._loops))

        for value in self._touches:
            assert value.access and value.step
            size = elements[value.access] * self._call.values[value.access.pointer].element_size()
            time += _PER_BYTE * size * repeats(value.step)

        # Attention's scores are a tile that no access shows.
        pairs = (
            a * b for (_, a), (_, b) in itertools.combinations(block_sizes, 2) if self.dots > 1
        )

        # A product's operands stay in shared memory.
        held = (n for a, n in elements.items() if not any(a in each for each in self._operands))

        return self._call.programs(schedule), time, max((*held, *pairs), default=1)
