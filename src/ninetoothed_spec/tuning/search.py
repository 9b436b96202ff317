"""A staged search: a few seeds, then the best one's neighbours while they are faster."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Protocol

from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.tuning.space import Space

# A smaller gain is noise. Ignoring it also lets classes of calls share compiled kernels.
_MIN_GAIN, _MIN_GAIN_MS = 0.005, 0.0004

# Short timings, taken at different temperatures, are this far apart by chance.
_CLOSE = 0.04

# In a short call, little is left to gain for the time that a round of compiling takes.
_LAUNCH_MS, _SHORT_MS = 0.007, 0.025

# A round of products takes a second, and their seeds are seldom more than 5% behind.
_SHORT_PRODUCT_MS, _LONG_PRODUCT_MS = 0.06, 0.15

_MAX_FINALISTS, _ROUNDS = 4, 3

# A product takes long to build and to compile.
_MAX_FAR_PRODUCTS = 8


class Stopwatch(Protocol):
    def __call__(self, schedules: Sequence[Schedule], is_final: bool = False) -> list[float]:
        """Milliseconds for each, or infinity if it cannot run."""


def search(
    space: Space,
    nearby: Sequence[Schedule],
    seeds: Sequence[Schedule],
    reserves: Sequence[Schedule],
    budget: int | None,
    stopwatch: Stopwatch,
    switches: Callable[[Schedule], Sequence[Schedule]],
) -> dict[Schedule, float]:
    """The times, with the winner's first. That is infinite if nothing can run.

    :param nearby: The winner of a neighbouring class, if any. The search ends if it holds.
    :param reserves: Tried one by one if no seed can run.
    :param budget: How many schedules may be timed.
    :param switches: Gives a schedule with each of the passes that chose something switched off.
    """
    times: dict[Schedule, float] = {}

    def time(schedules: Sequence[Schedule]) -> None:
        new = [schedule for schedule in dict.fromkeys(schedules) if schedule not in times]
        new = new if budget is None else new[: max(budget - len(times), 0)]
        times.update(zip(new, stopwatch(new)))

    time([*nearby, *seeds])

    for schedule in reserves:
        if min(times.values(), default=math.inf) == math.inf and schedule not in times:
            (times[schedule],) = stopwatch([schedule])

    best, previous = _winner(times, next(iter(times))), None

    if times[best] == math.inf:
        return {reserves[0]: math.inf}

    def ranked() -> dict[Schedule, float]:
        return {best: times[best]} | dict(sorted(times.items(), key=lambda item: item[1]))

    rounds = _rounds_for(times[best], space, nearby, best)

    while best != previous and rounds > 0:
        previous, rounds = best, rounds - 1
        time(space.neighbours(best))

        if _winner(times, best) == best and best in nearby:
            return ranked()

        if _winner(times, best) == best and rounds > 0 and not 0 < times[best] < _SHORT_MS:
            far = [schedule for schedule in space.far_neighbours(best) if schedule not in times]
            time(far[:_MAX_FAR_PRODUCTS] if space.has_products else far)

        best = _winner(times, best)

    if rounds < math.inf:
        return ranked()

    margin = _CLOSE * times[best]
    rivals = [c for c in sorted(times, key=times.__getitem__) if times[c] <= times[best] + margin]
    finalists = list(dict.fromkeys([best, *rivals]))[:_MAX_FINALISTS]

    if margin > 2 * _MIN_GAIN_MS:
        # A pass's choice holds for calls that were not timed too, so it needs a clear gain.
        time(others := switches(best))
        finalists += (
            other for other in others if times.get(other, math.inf) < times[best] - margin
        )

        if len(finalists) > 1:
            final = _final_times(finalists, stopwatch, space.has_products)
            best = _winner({s: t + margin * (s in others) for s, t in final.items()}, best)
            times |= final

    return ranked()


def _rounds_for(
    milliseconds: float, space: Space, nearby: Sequence[Schedule], best: Schedule
) -> float:
    """How many rounds of neighbours are worth their time, after the seeds have given this."""
    if not 0 < milliseconds < (_LONG_PRODUCT_MS if space.has_products else _SHORT_MS):
        return math.inf

    if not space.has_products:
        return 0 if best in nearby or milliseconds < _LAUNCH_MS else math.inf

    # A kernel's first winner is where its other classes start.
    is_first = not nearby and space.cost.dots == 1

    return is_first or milliseconds >= _SHORT_PRODUCT_MS


def _final_times(
    finalists: Sequence[Schedule], stopwatch: Stopwatch, are_products: bool
) -> dict[Schedule, float]:
    """The clock drops under long products, so those take short turns, forwards and backwards."""
    turns = [*finalists, *finalists[::-1]] * _ROUNDS if are_products else finalists
    times = list(zip(turns, stopwatch(turns, is_final=not are_products)))

    return {s: statistics.median(t for other, t in times if other == s) for s in finalists}


def _winner(times: dict[Schedule, float], holder: Schedule) -> Schedule:
    fastest = min(times, key=times.__getitem__)
    handicap = max(_MIN_GAIN * times[fastest], _MIN_GAIN_MS)

    return fastest if times[fastest] + handicap < times[holder] else holder
