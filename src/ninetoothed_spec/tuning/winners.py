"""One kernel's tuning results, in memory and on disk."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import triton

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.stock.identity import Identity
from ninetoothed_spec.tuning.classes import Classifier, family_of, point_of
from ninetoothed_spec.tuning.store import Record

MAX_RESULTS = 4096
"""Classes of calls remembered per kernel. The oldest is read from disk if it returns."""


class Winner(NamedTuple):
    """:param kind: The class that it is filed under.
    :param point: Of the first call that took it.
    """

    schedule: Schedule
    kind: tuple[Any, ...]
    point: tuple[float, ...]


class Winners:
    """:param as_allowed: Gives a stored schedule as the kernel may take it, if it may."""

    def __init__(
        self,
        name: str,
        identity: Identity,
        classifier: Classifier,
        as_allowed: Callable[[Schedule], Schedule | None],
    ) -> None:
        self._name, self._identity = name, identity
        self._classifier, self._as_allowed = classifier, as_allowed
        self._known: Recent[tuple[int, tuple[Any, ...]], Winner] = Recent(MAX_RESULTS)

    def of(self, call: Call) -> Winner | None:
        device = triton.runtime.driver.active.get_current_device()

        for kind in dict.fromkeys(self._classifier.classify(call, each) for each in (False, True)):
            if (device, kind) not in self._known:
                stored = Record(self._name, self._identity, kind).load()

                if allowed := stored and self._as_allowed(stored):
                    self._known[device, kind] = Winner(allowed, kind, point_of(call))

            if winner := self._known.get((device, kind)):
                return winner

        return None

    def nearest(self, call: Call, within: float) -> Schedule | None:
        """Of another class of the call's family."""
        device, point = triton.runtime.driver.active.get_current_device(), point_of(call)
        family = family_of(self._classifier.classify(call))
        distances = [
            (math.dist(point, winner.point), winner.schedule)
            for (other, kind), winner in self._known.items()
            if (other, family_of(kind)) == (device, family)
        ]
        distance, schedule = min(distances, key=lambda pair: pair[0], default=(math.inf, None))

        return schedule if distance <= within else None

    def add(self, call: Call, schedule: Schedule, milliseconds: float) -> None:
        """It replaces the result that the call had, which was then too large for it."""
        kind = old.kind if (old := self.of(call)) else self._classifier.classify(call)
        device = triton.runtime.driver.active.get_current_device()
        self._known[device, kind] = Winner(schedule, kind, point_of(call))

        # Without a GPU nothing was timed.
        if milliseconds > 0:
            Record(self._name, self._identity, kind).save(schedule.as_tuned(), milliseconds)

    def clear(self) -> None:
        self._known.clear()
