"""Times a kernel's configurations, leaving the user's data as it was."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable

import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from ninetoothed_spec.runtime.launch import Plan
from ninetoothed_spec.runtime.memory import Snapshot
from ninetoothed_spec.stock.generate import Config, Stock

UNUSABLE = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
"""The errors for which Triton's own tuner skips a configuration."""

# Stock's 8 warps give a thread 8 bytes of a 1024-element fp16 tile; a load can take 16.
_OTHER_WARP_COUNTS = (4, 2)

_CLEARLY_SLOWER = 1.1


def tune(
    stock: Stock, plan_for: Callable[[Config], Plan], values: tuple[object, ...], snapshot: Snapshot
) -> Plan:
    """The fastest of stock's configurations, then the fastest warp count for it."""
    benchmark = triton.runtime.driver.active.get_benchmarker()
    # Built on first use, since without a GPU no candidate runs.
    plan_for = functools.cache(plan_for)

    def run(config: Config) -> None:
        plan_for(config).run(values)
        snapshot.restore()

    @functools.cache
    def duration(config: Config) -> float:
        try:
            return float(benchmark(lambda: run(config), quantiles=(0.5, 0.2, 0.8))[0])
        except UNUSABLE:
            return math.inf

    best = min(stock.configs, key=duration)

    for count in _OTHER_WARP_COUNTS if stock.has_open_warps else ():
        other = dataclasses.replace(best, num_warps=count)

        # Still fewer warps would only spill registers, which is slow to compile.
        if duration(other) > _CLEARLY_SLOWER * duration(best):
            break

        best = min(best, other, key=duration)

    return plan_for(best)
