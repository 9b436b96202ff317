"""The schedules that a tuner may take, and which of them lie next to each other."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.stock.generate import Stock
from ninetoothed_spec.tuning.cost import Cost
from ninetoothed_spec.tuning.resources import Resources

WARP_COUNTS = (1, 2, 4, 8, 16)

STAGE_COUNTS = (1, 2, 3, 4, 5, 7)

_FIRST_STAGES = 3

# One block size is best large. Among several, their balance matters more.
_FIRST_SIZE, _FIRST_SIZES = (1024,), (128, 64, 256, 32)

_ROWS_OF_FOUR_WARPS = 64

# A product's schedule is not timed if the estimate is so many times that of its neighbour.
_HOPELESS = 2.5

# The estimate is closer for one product than for two, and a far move is a guess already.
_HOPELESS_FAR = 1.5

# A step this short reaches the next value, however close that is.
_NEXT = 0.1

_Point = Sequence[float]
"""The base-2 logarithms of the block sizes, ``num_warps`` and ``num_stages``."""


class Space:
    """:param bases: With the warps and stages that stock gives them.
    :param spans: For each block size, the longest stretch that it cuts into tiles.
    :ivar cost: An estimate of a schedule's time.
    :ivar has_products: Whether a loop has a ``dot``, with several block sizes.
    """

    def __init__(
        self,
        stock: Stock,
        bases: Sequence[Schedule],
        resources: Resources,
        spans: Mapping[str, int],
        cost: Cost,
    ) -> None:
        has_open_stages = stock.has_open_stages and resources.has_stages
        # With more warps than its default 8, Triton 3.6 miscompiles some small products.
        open_warps = [n for n in WARP_COUNTS if n <= 8 or not resources.may_have_dots]
        first = bases[0]
        schedules = (
            dataclasses.replace(base, num_warps=warps, num_stages=stages)
            for base in bases
            for warps in (base.num_warps, *open_warps * stock.has_open_warps)
            for stages in (base.num_stages, *STAGE_COUNTS * has_open_stages)
        )
        self.cost = cost
        self.has_products = resources.has_stages and len(first.block_sizes) > 1
        self._points = {s: _point(s) for s in dict.fromkeys(schedules) if resources.fits(s)}
        self._spans = [max(spans[name], 1) for name, _ in first.block_sizes]
        self._first_options = (
            first.num_warps,
            _FIRST_STAGES if has_open_stages else first.num_stages,
        )

    def __contains__(self, schedule: Schedule) -> bool:
        return schedule in self._points

    @property
    def schedules(self) -> list[Schedule]:
        """All that may fit the device."""
        return list(self._points)

    def seeds(self) -> list[Schedule]:
        """Where a search starts, the likeliest first."""
        warps, stages = (math.log2(max(count, 1)) for count in self._first_options)
        spans = [math.ceil(math.log2(span)) for span in self._spans]

        def warps_for(size: int) -> float:
            is_small = self.has_products and min(size, 2 ** min(spans)) <= _ROWS_OF_FOUR_WARPS

            return min(warps, 2) if is_small else warps

        points = (
            [*(min(math.log2(size), span) for span in spans), warps_for(size), stages]
            for size in (_FIRST_SIZES if len(spans) > 1 else _FIRST_SIZE)
        )
        balanced = _distinct(self._nearest(point, self._points) for point in points)

        if len(spans) < 2:
            return balanced

        usual = [s for s in self._points if (s.num_warps, s.num_stages) == self._first_options]
        costs = (functools.partial(self.cost, may_share=each) for each in (True, False))

        seeds = _distinct([*(min(usual, key=cost, default=None) for cost in costs), *balanced])
        seeds.sort(key=self.cost)

        return [*seeds[:2], *self._hopeful(seeds[2:], seeds[0])] if seeds else []

    def neighbours(self, schedule: Schedule) -> list[Schedule]:
        """One number halved or doubled, or the next count of stages."""
        *axes, stages = range(len(self._spans) + 2)

        return self._moved(schedule, [*({axis: 1.0} for axis in axes), {stages: _NEXT}])

    def far_neighbours(self, schedule: Schedule) -> list[Schedule]:
        """Sizes in between, warps beyond a ridge, and two numbers changed at once."""
        *blocks, warps = range(len(self._spans) + 1)
        moves = [*({axis: 0.5} for axis in blocks), {warps: 2.0}]
        moves += [{axis: 1.0, warps: 1.0} for axis in blocks]
        moves += [{up: 1.0, down: -1.0} for up, down in itertools.combinations(blocks, 2)]

        moved = self._moved(schedule, moves)

        return self._hopeful(moved, schedule, _HOPELESS_FAR) if self.cost.dots == 1 else moved

    def _moved(self, schedule: Schedule, moves: Iterable[Mapping[int, float]]) -> list[Schedule]:
        start = _point(schedule)

        def reach(move: Mapping[int, float], sign: int) -> Schedule | None:
            ahead = (
                other
                for other, point in self._points.items()
                if all((point[axis] - start[axis]) * step * sign > 0 for axis, step in move.items())
            )

            return self._nearest([x + sign * move.get(i, 0) for i, x in enumerate(start)], ahead)

        found = _distinct(reach(move, sign) for move in moves for sign in (-1, 1))

        return sorted(self._hopeful(found, schedule), key=self.cost)

    def _hopeful(
        self, others: Iterable[Schedule], rival: Schedule, factor: float = _HOPELESS
    ) -> list[Schedule]:
        limit = factor * self.cost(rival) if self.has_products else math.inf

        return [other for other in others if self.cost(other) <= limit]

    def _nearest(self, point: _Point, among: Iterable[Schedule]) -> Schedule | None:
        return min(among, key=lambda other: math.dist(self._points[other], point), default=None)


def _point(schedule: Schedule) -> _Point:
    sizes = (size * (schedule.tiles or 1) for _, size in schedule.block_sizes)

    return [math.log2(max(n, 1)) for n in (*sizes, schedule.num_warps, schedule.num_stages)]


def _distinct(schedules: Iterable[Schedule | None]) -> list[Schedule]:
    return [schedule for schedule in dict.fromkeys(schedules) if schedule is not None]
