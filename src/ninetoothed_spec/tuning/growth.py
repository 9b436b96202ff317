"""Block sizes past NineToothed's default bound, which a lane-wise kernel may take."""

from __future__ import annotations

import dataclasses

from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lanewise import lanewise_obstacle
from ninetoothed_spec.stock.generate import Config, Stock

DEFAULT_BOUND = 1024

FACTORS = (2, 4, 8)


class Growth:
    """A grown block runs as several tiles of the bound, so it computes what they would."""

    def __init__(self, stock: Stock, kernel: Kernel | None) -> None:
        sizes = [size for config in stock.configs for _, size in config.block_sizes]
        self.is_open = (
            kernel is not None
            and stock.max_num_configs is None
            and len(stock.configs[0].block_sizes) == 1
            and min(sizes) < max(sizes) == DEFAULT_BOUND
            and not lanewise_obstacle(kernel)
        )
        largest = [c for c in stock.configs if self.is_open and _size(c) == DEFAULT_BOUND]
        self.configs = tuple(_resized(c, DEFAULT_BOUND * n) for n in FACTORS for c in largest)

    def split(self, config: Config) -> tuple[Config, int | None]:
        """One of stock's block sizes, and how many tiles a program takes if that is tuned."""
        if not self.is_open:
            return config, None

        size = _size(config)

        return _resized(config, min(size, DEFAULT_BOUND)), max(size // DEFAULT_BOUND, 1)


def _size(config: Config) -> int:
    return config.block_sizes[0][1]


def _resized(config: Config, size: int) -> Config:
    return dataclasses.replace(config, block_sizes=((config.block_sizes[0][0], size),))
