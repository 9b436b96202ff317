"""What a simulation changes in a call, and what it notices on the way."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ninetoothed_spec.simulator.tile import Array, Marks

Change = Callable[[Array], Array]

_LANES_PER_STEP = 2000


class SimulationError(Exception):
    """The kernel uses something that is not simulated."""


class TooLongError(SimulationError):
    pass


@dataclass(frozen=True)
class Experiment:
    """Tensors are named by their pointer parameters.

    :param dropped: The marks of the padding that reductions leave out.
    :param dropped_in: The one operation that does so, unless all do.
    :param fills: Are applied to the tensors' fills as they are loaded.
    :param changes: Are applied to their elements.
    """

    dropped: int = 0
    dropped_in: str | None = None
    fills: Mapping[str, Change] = field(default_factory=dict)
    changes: Mapping[str, Change] = field(default_factory=dict)


class Leak(NamedTuple):
    """A reduction met padding that it may notice.

    :param marks: The bits of the tensors that the padding comes from.
    :param is_noticed: Whether the result was another for it, on these values.
    """

    operation: str
    marks: int
    is_noticed: bool


@dataclass
class Progress:
    """:param steps_left: A step is about one operation on a small tile. A count, unlike a clock,
    gives the same findings at every run.
    """

    experiment: Experiment
    steps_left: float
    leaks: list[Leak] = field(default_factory=list)

    def spend(self, steps: int, lanes: int = 0) -> None:
        self.steps_left -= steps + lanes / _LANES_PER_STEP

        if self.steps_left < 0:
            raise TooLongError("its programs are too long to simulate")

    def leak(self, operation: str, padding: Marks, lanes: Array, is_noticed: bool) -> Array:
        """Notes that these lanes of padding enter a reduction, and gives those to leave out."""
        marks = np.where(lanes, 0 if padding is None else padding, 0)
        self.leaks.append(Leak(operation, int(np.bitwise_or.reduce(marks, None)), is_noticed))
        applies = self.experiment.dropped_in in (None, operation)

        return np.asarray(marks & self.experiment.dropped * applies != 0)


PROGRESS: contextvars.ContextVar[Progress] = contextvars.ContextVar("progress")
