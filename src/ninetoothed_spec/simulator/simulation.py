"""Simulates some programs of a call, and gives what they store."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.simulator.execution import execute
from ninetoothed_spec.simulator.experiment import (
    PROGRESS,
    Experiment,
    Leak,
    Progress,
    SimulationError,
)
from ninetoothed_spec.simulator.memory import Memory, Write
from ninetoothed_spec.simulator.tile import Array, as_tile


@dataclass
class Simulation:
    """:param steps: What it cost."""

    memory: Memory
    leaks: list[Leak]
    steps: float

    @property
    def writes(self) -> list[Write]:
        return self.memory.writes

    @property
    def leaked(self) -> int:
        """The marks of all the padding that reductions met."""
        return functools.reduce(operator.or_, (leak.marks for leak in self.leaks), 0)

    @functools.cached_property
    def results(self) -> dict[str, tuple[Array, Array]]:
        """For each pointer, the offsets that were written, in order, and their last values."""
        results = {}

        for pointer in dict.fromkeys(write.pointer for write in self.writes):
            own = [write for write in reversed(self.writes) if write.pointer == pointer]
            offsets = np.concatenate([write.offsets[::-1] for write in own])
            offsets, latest = np.unique(offsets, return_index=True)
            results[pointer] = offsets, np.concatenate([w.values[::-1] for w in own])[latest]

        return results


def simulate(
    kernel: Kernel,
    values: Mapping[str, Any],
    grid: int,
    programs: Iterable[int],
    experiment: Experiment,
    max_steps: float,
) -> Simulation:
    """:param values: Every parameter of the stock kernel. Their memory is left as it is.
    :param grid: How many programs the launch has.
    :param programs: Those to run, one after the other.
    :raises SimulationError: If that cannot be done.
    """
    memory = Memory({k: v.detach() for k, v in values.items() if isinstance(v, torch.Tensor)})
    token = PROGRESS.set(progress := Progress(experiment, max_steps))

    def argument(name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return memory.pointer(name)

        is_constant = value is None or kernel.signature.parameters[name].is_constexpr

        return value if is_constant else as_tile(value)

    try:
        with np.errstate(all="ignore"):
            arguments = {name: argument(name, value) for name, value in values.items()}

            for memory.program in programs:
                execute(kernel, arguments, memory, grid)
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        NameError,
        TypeError,
        ValueError,
    ) as error:
        raise SimulationError(f"it uses what is not simulated ({error})") from error
    finally:
        PROGRESS.reset(token)

    return Simulation(memory, progress.leaks, max_steps - progress.steps_left)
