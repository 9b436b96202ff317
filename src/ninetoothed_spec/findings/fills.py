"""Finds the fills that reach a result. A fill is what a load gives past a tensor's edge."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from ninetoothed_spec.findings.differences import find_difference
from ninetoothed_spec.findings.finding import Finding, Kind
from ninetoothed_spec.findings.launch import Launch
from ninetoothed_spec.simulator.experiment import Experiment, Leak
from ninetoothed_spec.simulator.simulation import Simulation
from ninetoothed_spec.simulator.tile import Array

_NEUTRAL_FILLS = {'float("-inf")': -math.inf, 'float("inf")': math.inf, "0": 0, "1": 1}

# Whether these notice a fill depends on the values beside it.
_ORDERINGS = ("max", "min", "maximum", "minimum", "argmax", "argmin", "sort", "reduce", "where")

_SIGNS: dict[str, tuple[Callable[[Array], Array], Callable[[torch.Tensor], torch.Tensor]]] = {
    "negative": (lambda values: -abs(values), lambda tensor: tensor < 0),
    "positive": (abs, lambda tensor: tensor > 0),
}


def check_unset_fills(launch: Launch) -> Iterator[Finding]:
    for program, run in launch.each(launch.overhanging):
        for write in run.writes:
            if write.unset is not None and (lanes := np.flatnonzero(write.unset)).size:
                name = launch.label(_blamed(launch, run, int(write.unset[lanes[0]])))
                element = launch.element(write.pointer, write.offsets[lanes[0]])

                yield launch.finding(
                    Kind.UNSET_FILL,
                    name,
                    element,
                    True,
                    f"Program {program} computes {element} from a lane past the edge of `{name}`, "
                    "whose fill is not set. Triton leaves such a lane undefined",
                    f"If `{name}` is meant to cover the output, pass it at that size or `expand` "
                    "it. If it is meant to be padded, set its fill, as in `Tensor(..., other=0)`",
                )


def check_reduced_fills(launch: Launch) -> Iterator[Finding]:
    runs = [(program, run) for program, run in launch.each(launch.overhanging) if run.leaks]

    for program, run in runs:
        yield from _compared(launch, program, run, Experiment(), None)

    flow = launch.kernel.flow

    if flow.names.union(value.name for value in flow.values).isdisjoint(_ORDERINGS):
        return

    for program, run in runs[:1]:
        for pointer in dict.fromkeys(_blamed(launch, run, leak.marks) for leak in run.leaks):
            for sign, (change, _) in _SIGNS.items() if launch.tensor(pointer).is_signed() else ():
                experiment = Experiment(changes={pointer: change})

                if changed := launch.simulate([program], experiment):
                    yield from _compared(launch, program, changed, experiment, sign)


def _compared(
    launch: Launch, program: int, run: Simulation, experiment: Experiment, sign: str | None
) -> Iterator[Finding]:
    """:param sign: What the experiment made the values, if it changed them."""
    if not (leaks := [leak for leak in run.leaks if leak.is_noticed]):
        return

    without = launch.simulate([program], replace(experiment, drops_padding=True))

    if without is None or not (difference := find_difference(run, without)):
        return

    # The last is the nearest to the result: in a softmax the maximum cancels, and the sum does not.
    leak = leaks[-1]
    pointer = _blamed(launch, run, leak.marks)
    name, tensor = launch.label(pointer), launch.tensor(pointer)
    element, (got, right) = launch.element(*difference[:2]), difference.numbers
    is_sure = sign is None or tensor.is_meta or bool(_SIGNS[sign][1](_comparable(tensor)).any())

    yield launch.finding(
        Kind.REDUCED_FILL,
        name,
        element,
        is_sure,
        f"The lanes past the edge of `{name}` enter {_described(leak)} as {leak.number:.4g}. "
        + (f"With {sign} values {element}" if sign else element)
        + f" is then {got}, where the elements alone give {right}",
        _remedy(launch, program, pointer, experiment, without),
    )


def _remedy(
    launch: Launch, program: int, pointer: str, experiment: Experiment, right: Simulation
) -> str:
    """A fill is advised only if the simulation shows that it gives the right result."""
    name = launch.label(pointer)

    for text, fill in _NEUTRAL_FILLS.items():
        if math.isfinite(fill) or launch.tensor(pointer).is_floating_point():
            run = launch.simulate([program], replace(experiment, fills={pointer: fill}))

            if run is not None and find_difference(run, right) is None:
                return f"Set the fill of `{name}`: `Tensor(..., other={text})`"

    return (
        "Mask those lanes just before they are combined, as in "
        f"`ntl.where({name}.offsets(-1) < {name}.source.shape[-1], value, neutral)`"
    )


def _described(leak: Leak) -> str:
    return f"the {leak.operation}" if "`" in leak.operation else f"a `{leak.operation}`"


def _comparable(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch compares no float8."""
    return tensor.float() if tensor.element_size() == 1 else tensor


def _blamed(launch: Launch, run: Simulation, marks: int) -> str:
    tensors = (name for name, value in launch.values.items() if isinstance(value, torch.Tensor))
    marked = [name for name in tensors if run.memory.mark(name) & marks]
    order = list(launch.arguments)

    return min(marked, key=lambda name: [*order, launch.label(name)].index(launch.label(name)))
