"""A staged search: a few seeds, then the best one's neighbours while they are faster."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

from ninetoothed_spec.tuning.space import Space
from ninetoothed_spec.stock.generate import Config

# A smaller gain is noise. Ignoring it also lets classes of calls share compiled kernels.
_MIN_GAIN, _MIN_GAIN_MS = 0.005, 0.0004

# Short timings, taken at different temperatures, are this far apart by chance.
_CLOSE = 0.04

_MAX_FINALISTS = 4


class Stopwatch(Protocol):
    def __call__(self, configs: Sequence[Config], is_final: bool = False) -> list[float]:
        """Milliseconds for each, or infinity if it cannot run."""


def search(
    space: Space,
    seeds: Sequence[Config],
    reserves: Sequence[Config],
    budget: int | None,
    stopwatch: Stopwatch,
) -> tuple[Config, float]:
    """The winner and its time, which is infinite if nothing can run.

    :param reserves: Tried one by one if no seed can run.
    :param budget: How many configurations may be timed.
    """
    times: dict[Config, float] = {}

    def time(configs: Sequence[Config]) -> None:
        new = [config for config in dict.fromkeys(configs) if config not in times]
        new = new if budget is None else new[: max(budget - len(times), 0)]
        times.update(zip(new, stopwatch(new)))

    time(seeds)

    for config in reserves:
        if min(times.values(), default=math.inf) == math.inf and config not in times:
            (times[config],) = stopwatch([config])

    best, previous = _winner(times, next(iter(times))), None

    if times[best] == math.inf:
        return reserves[0], math.inf

    while best != previous:
        previous = best
        time(space.neighbours(best))

        if _winner(times, best) == best:
            time(space.outskirts(best))

        best = _winner(times, best)

    margin = _CLOSE * times[best]
    rivals = [c for c in sorted(times, key=times.__getitem__) if times[c] <= times[best] + margin]
    finalists = list(dict.fromkeys([best, *rivals]))[:_MAX_FINALISTS]

    if len(finalists) > 1 and margin > 2 * _MIN_GAIN_MS:
        times = dict(zip(finalists, stopwatch(finalists, is_final=True)))
        best = _winner(times, best)

    return best, times[best]


def _winner(times: dict[Config, float], holder: Config) -> Config:
    fastest = min(times, key=times.__getitem__)
    handicap = max(_MIN_GAIN * times[fastest], _MIN_GAIN_MS)

    return fastest if times[fastest] + handicap < times[holder] else holder
