"""What a schedule is chosen for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

LARGE_CALL = 2**20
"""With fewer elements in each tensor, the launch takes longer than the kernel."""

WARP_SIZE = 32


@dataclass(frozen=True)
class Workload:
    """:param values: The integer parameters of the stock kernel.
    :param itemsizes: The bytes of an element, for each pointer.
    :param tiles: How many of stock's tiles a program takes, if the tuner decides that.
    """

    values: Mapping[str, int]
    itemsizes: Mapping[str, int]
    num_warps: int
    is_large: bool
    tiles: int | None = None
