"""A call at one choice of block sizes: its grid, its tiles, and simulations of its programs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.findings.finding import Finding, Kind
from ninetoothed_spec.ir.effects import find_effects
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.flow import Form, Touch, Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Access, Term
from ninetoothed_spec.passes.branches import live_kernel
from ninetoothed_spec.simulator.experiment import Experiment, SimulationError, TooLongError
from ninetoothed_spec.simulator.simulation import Simulation, simulate

Shape = tuple[int, ...]

_AS_IT_IS = Experiment()

# One simulation may take this share of what is left.
_SHARE = 1 / 3

# How many programs are spread over the grid where the data decides, and their share of the effort.
_SPREAD, _SPREAD_SHARE = 16, 1 / 20


@dataclass
class Effort:
    """What one review may still spend.

    :param steps: Of the simulator. One takes a few microseconds.
    :param lanes: The most stored lanes that are listed to find gaps and overlaps.
    :param gaps: Why a part of the review was not done.
    """

    steps: float
    lanes: int
    gaps: dict[str, None] = field(default_factory=dict)


class Launch:
    def __init__(self, kernel: Kernel, call: Call, schedule: Schedule, effort: Effort) -> None:
        self.values = call.named(schedule)
        self.kernel = live_kernel(kernel, self.values)
        self.arguments = kernel.signature.arguments
        self.grid = call.programs(schedule)
        self.effects = find_effects(self.kernel)
        self.effort = effort
        self._schedule = schedule
        self._plain: dict[tuple[int, ...], Simulation | None] = {}

    @property
    def first(self) -> str:
        """The argument whose outermost level is the grid."""
        return next(iter(self.arguments))

    @cached_property
    def block_sizes(self) -> dict[str, int]:
        parameters = self.kernel.signature.parameters

        return {parameters[name].label: size for name, size in self._schedule.block_sizes}

    @cached_property
    def ends(self) -> list[int]:
        """The last program and the first, where tiles overhang a tensor."""
        return list(dict.fromkeys([self.grid - 1, 0]))

    @cached_property
    def sample(self) -> list[int]:
        """The ends, and the second and the last program along each dim of the grid."""
        shape = self.outer(self.first)
        dims = zip(strides_of(shape), shape)
        others = (stride * index for stride, size in dims for index in (size - 1, min(size - 1, 1)))

        return list(dict.fromkeys([*self.ends, *others]))

    @cached_property
    def telling(self) -> list[int]:
        """Those to check. Where data gives indices or lengths, any program may show a mistake."""
        if not any(part.is_opaque for part in self.kernel.parts):
            return self.ends

        last = self.simulate([self.grid - 1])
        is_cheap = last is not None and last.steps * _SPREAD < self.effort.steps * _SPREAD_SHARE
        spread = np.linspace(0, self.grid - 1, _SPREAD * is_cheap).astype(int).tolist()

        return list(dict.fromkeys([*self.sample, *spread]))

    @cached_property
    def operations(self) -> set[str]:
        """The names that the application and its helpers use."""
        return {*self.kernel.flow.names, *(value.name for value in self.kernel.flow.values)}

    @cached_property
    def stores(self) -> list[Value]:
        """Without those that a run-time flag turns off, whose tensors may be dummies."""
        stores = (value for value in self.kernel.flow.touches if value.touch & Touch.WRITE)

        return [store for store in stores if not self._is_turned_off(store)]

    def outer(self, argument: str) -> Shape:
        """The sizes of its outermost level, or none if they are not all positive numbers."""
        sizes = [evaluate(size, self.values) or 0 for size in self.kernel.outer_sizes[argument]]

        return tuple(sizes) if all(size > 0 for size in sizes) else ()

    def tensor(self, pointer: str) -> torch.Tensor:
        tensor: torch.Tensor = self.values[pointer]

        return tensor

    def label(self, pointer: str) -> str:
        return self.kernel.signature.parameters[pointer].label

    def element(self, pointer: str, offset: int) -> str:
        """Such as ``output[1, 0]``."""
        tensor, rest = self.tensor(pointer), int(offset)
        index = [0] * tensor.ndim

        for dim in sorted(range(tensor.ndim), key=tensor.stride, reverse=True):
            if tensor.stride(dim) and tensor.size(dim) > 1:
                index[dim], rest = divmod(rest, tensor.stride(dim))

        argument = self.arguments.get(self.label(pointer))
        values = ".values()" * bool(argument and argument.jagged_dim is not None)

        return f"{self.label(pointer)}{values}{index}"

    def simulate(
        self, programs: Sequence[int], experiment: Experiment = _AS_IT_IS
    ) -> Simulation | None:
        if experiment is not _AS_IT_IS:
            return self._simulate(programs, experiment)

        if (key := tuple(programs)) not in self._plain:
            self._plain[key] = self._simulate(programs, experiment)

        return self._plain[key]

    def each(self, programs: Iterable[int]) -> Iterator[tuple[int, Simulation]]:
        """Each program on its own, as far as that can be done."""
        for program in programs:
            if (simulation := self.simulate([program])) is None:
                return

            yield program, simulation

    def finding(
        self, kind: Kind, argument: str, element: str | None, is_sure: bool, *texts: str
    ) -> Finding:
        problem, change = texts

        return Finding(kind, argument, element, is_sure, problem, change, self.block_sizes)

    def _is_turned_off(self, store: Value) -> bool:
        if store.access is None or not conditions_of(store):
            return False

        runs = [run for _, run in self.each(self.sample)]

        return len(runs) == len(self.sample) and not any(
            store.access.pointer in run.results for run in runs
        )

    def _simulate(self, programs: Sequence[int], experiment: Experiment) -> Simulation | None:
        allowed = self.effort.steps * _SHARE

        try:
            done = simulate(self.kernel, self.values, self.grid, programs, experiment, allowed)
        except SimulationError as error:
            self.effort.steps -= allowed * isinstance(error, TooLongError)
            self.effort.gaps[str(error)] = None

            return None

        self.effort.steps -= done.steps

        return done


def coordinate_bounds(access: Access) -> tuple[Term, ...]:
    """Stock's mask ends with two bounds on each coordinate."""
    return access.terms[-2 * len(access.coordinates) :]


def is_arranged(access: Access) -> bool:
    """An access through ``.source`` has no other bounds."""
    return len(access.terms) > len(coordinate_bounds(access))


def conditions_of(value: Value) -> list[Value]:
    """The tests of the branches around it."""
    around = value.step.ancestors if value.step else ()

    return [step.result for step in around if step.form is Form.BRANCH and step.result]


def strides_of(shape: Shape) -> list[int]:
    """How far a program's number moves for one tile along each dim."""
    return [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]


def tile_of(program: int, shape: Shape) -> Shape:
    return tuple(map(int, np.unravel_index(program, shape)))
