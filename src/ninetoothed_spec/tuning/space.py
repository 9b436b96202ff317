"""The configurations that a kernel may take, and which of them lie next to each other."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

from ninetoothed_spec.tuning.resources import Resources
from ninetoothed_spec.stock.generate import Config, Stock

WARP_COUNTS = (1, 2, 4, 8, 16)

STAGE_COUNTS = (1, 2, 3, 4, 5, 7)

_FIRST_STAGES = 3

# One block size is best large. Among several, their balance matters more.
_FIRST_SIZE, _FIRST_SIZES = (1024,), (128, 64, 256, 32)

# A step this short reaches the next value, however close that is.
_NEXT = 0.1

_Point = Sequence[float]
"""The base-2 logarithms of the block sizes, ``num_warps`` and ``num_stages``."""


def is_allowed(stock: Stock, grown: Sequence[Config], config: Config) -> bool:
    """Whether ``config`` is one of stock's, or a grown one, in all that the user fixed."""
    return any(
        config.block_sizes == other.block_sizes
        and config.num_warps in (other.num_warps, *WARP_COUNTS * stock.has_open_warps)
        and config.num_stages in (other.num_stages, *STAGE_COUNTS * stock.has_open_stages)
        for other in (*stock.configs, *grown)
    )


class Space:
    """:param spans: For each block size, the longest stretch that it cuts into tiles."""

    def __init__(
        self,
        stock: Stock,
        resources: Resources,
        spans: Mapping[str, int],
        grown: Sequence[Config] = (),
    ) -> None:
        has_open_stages = stock.has_open_stages and resources.has_stages
        # With more warps than its default 8, Triton 3.6 miscompiles some small products.
        open_warps = [n for n in WARP_COUNTS if n <= 8 or not resources.may_have_dots]
        first = stock.configs[0]
        configs = (
            dataclasses.replace(config, num_warps=warps, num_stages=stages)
            for config in (*stock.configs, *grown)
            for warps in (config.num_warps, *open_warps * stock.has_open_warps)
            for stages in (config.num_stages, *STAGE_COUNTS * has_open_stages)
        )
        self._points = {c: _point(c) for c in dict.fromkeys(configs) if resources.fits(c)}
        self._spans = [max(spans[name], 1) for name, _ in first.block_sizes]
        self._first_options = (
            first.num_warps,
            _FIRST_STAGES if has_open_stages else first.num_stages,
        )

    @property
    def configs(self) -> list[Config]:
        """All that may fit the device."""
        return list(self._points)

    def seeds(self) -> list[Config]:
        """Where a search starts, the likeliest first."""
        options = [math.log2(max(count, 1)) for count in self._first_options]
        spans = [math.ceil(math.log2(span)) for span in self._spans]
        points = (
            [*(min(math.log2(size), span) for span in spans), *options]
            for size in (_FIRST_SIZES if len(spans) > 1 else _FIRST_SIZE)
        )

        return _distinct(self._nearest(point, self._points) for point in points)

    def neighbours(self, config: Config) -> list[Config]:
        """One number halved or doubled, or the next count of stages."""
        *axes, stages = range(len(self._spans) + 2)

        return self._moved(config, [*({axis: 1.0} for axis in axes), {stages: _NEXT}])

    def outskirts(self, config: Config) -> list[Config]:
        """Sizes in between, warps beyond a ridge, and two numbers changed at once."""
        *blocks, warps = range(len(self._spans) + 1)
        moves = [*({axis: 0.5} for axis in blocks), {warps: 2.0}]
        moves += [{axis: 1.0, warps: 1.0} for axis in blocks]
        moves += [{up: 1.0, down: -1.0} for up, down in itertools.combinations(blocks, 2)]

        return self._moved(config, moves)

    def _moved(self, config: Config, moves: Iterable[Mapping[int, float]]) -> list[Config]:
        start = _point(config)

        def reach(move: Mapping[int, float], sign: int) -> Config | None:
            ahead = (
                other
                for other, point in self._points.items()
                if all((point[axis] - start[axis]) * step * sign > 0 for axis, step in move.items())
            )

            return self._nearest([x + sign * move.get(i, 0) for i, x in enumerate(start)], ahead)

        return _distinct(reach(move, sign) for move in moves for sign in (-1, 1))

    def _nearest(self, point: _Point, among: Iterable[Config]) -> Config | None:
        return min(among, key=lambda config: math.dist(self._points[config], point), default=None)


def _point(config: Config) -> _Point:
    numbers = (*(size for _, size in config.block_sizes), config.num_warps, config.num_stages)

    return [math.log2(max(number, 1)) for number in numbers]


def _distinct(configs: Iterable[Config | None]) -> list[Config]:
    return [config for config in dict.fromkeys(configs) if config is not None]
