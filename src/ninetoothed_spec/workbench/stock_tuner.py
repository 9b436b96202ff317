"""Puts a time limit on stock's tuner, which can take minutes for one product."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

from triton.runtime.autotuner import Autotuner

from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.workbench.work import cost_of


@dataclass
class Tuning:
    """:param tried: How many of its ``configs`` it has timed."""

    configs: int = 0
    tried: int = 0
    is_cut: bool = False


@contextlib.contextmanager
def limited_tuner(probe: Probe, seconds: float) -> Iterator[Tuning]:
    """Within the block, it starts no configuration after ``seconds``, once one has run."""
    module = probe.handle.stock.launch.__globals__
    tuner = next((value for value in module.values() if isinstance(value, Autotuner)), None)

    if tuner is None:
        yield Tuning()

        return

    tuning, cost = Tuning(len(tuner.configs)), cost_of(probe, may_share=False)
    bench, deadline, has_one = tuner._bench, time.monotonic() + seconds, False

    def bench_in_time(*args: Any, **kwargs: Any) -> Any:
        nonlocal has_one

        if has_one and time.monotonic() >= deadline:
            tuning.is_cut = True

            return [math.inf] * 3

        tuning.tried += 1
        times = bench(*args, **kwargs)
        has_one |= times[0] < math.inf

        return times

    def estimate(config: Any) -> float:
        return cost(Schedule(tuple(config.kwargs.items()), config.num_warps, config.num_stages))

    # Stock begins with its smallest tiles, so a cut in its own order would flatter the library.
    likely_first = sorted(tuner.configs, key=estimate)

    with mock.patch.multiple(tuner, configs=likely_first, _bench=bench_in_time, cache={}):
        yield tuning
