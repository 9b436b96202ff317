"""What a simulation changes in a call, and what it notices on the way."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ninetoothed_spec.simulator.tile import Array

_LANES_PER_STEP = 2000


class SimulationError(Exception):
    """The kernel uses something that is not simulated."""


class TooLongError(SimulationError):
    pass


@dataclass(frozen=True)
class Experiment:
    """Tensors are named by their pointer parameters.

    :param drops_padding: Whether reductions leave out the lanes that stand for no element.
    :param fills: Replace the tensors' own.
    :param changes: Are applied to the tensors' elements as they are loaded.
    """

    drops_padding: bool = False
    fills: Mapping[str, float] = field(default_factory=dict)
    changes: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)


class Leak(NamedTuple):
    """A reduction met padding that it may notice.

    :param marks: The bits of the tensors that the padding comes from.
    :param number: What one such lane held by then.
    :param is_noticed: Whether the result was another for it, on these values.
    """

    operation: str
    marks: int
    number: float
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


PROGRESS: contextvars.ContextVar[Progress] = contextvars.ContextVar("progress")
