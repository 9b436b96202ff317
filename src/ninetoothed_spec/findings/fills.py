"""Finds the fills that reach a result. A fill is what a load gives past a tensor's edge."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from ninetoothed_spec.findings.differences import find_change, updated_atomically
from ninetoothed_spec.findings.finding import Finding, Kind
from ninetoothed_spec.findings.launch import Launch
from ninetoothed_spec.ir.operations import COMPARISONS
from ninetoothed_spec.simulator.experiment import Change, Experiment
from ninetoothed_spec.simulator.simulation import Simulation

# Whether these notice a fill depends on the values beside it.
_ORDERINGS = ("max", "min", "maximum", "minimum", "argmax", "argmin", "sort", "reduce", "where")

_SIGNS: dict[str, tuple[Change, Callable[[torch.Tensor], torch.Tensor]]] = {
    "negative": (lambda values: -abs(values + (values == 0)), lambda tensor: tensor < 0),
    "positive": (lambda values: abs(values + (values == 0)), lambda tensor: tensor > 0),
}

_UNSET_VALUE = (
    "Program {program} computes {element} from a lane past the edge of `{name}`, whose fill is "
    "not set. Triton leaves such a lane undefined",
    "If `{name}` is meant to cover the output, pass it at that size or `expand` it. If it is "
    "meant to be padded, set its fill, as in `Tensor(..., other=0)`",
)

_UNSET_INDEX = (
    "Program {program} writes {element} through an index from a lane past the edge of `{name}`, "
    "whose fill is not set. Triton leaves such a lane undefined",
    "Set the fill of `{name}` to an index that stores nothing, as in `Tensor(..., other=-1)`. "
    "A store through a pointer needs a `mask` instead",
)


def check_unset_fills(launch: Launch) -> Iterator[Finding]:
    for program, run in launch.each(launch.telling):
        for position, write in enumerate(run.writes):
            if (marks := write.misplaced if write.is_misplaced else write.unset) is None:
                continue

            lanes = np.flatnonzero(marks)
            later = [w.offsets for w in run.writes[position + 1 :] if w.pointer == write.pointer]

            # A later store may cover a value, but not that it is in the wrong place.
            if later and lanes.size and not write.is_misplaced:
                lanes = lanes[~np.isin(write.offsets[lanes], np.concatenate(later))]

            if lanes.size:
                name = launch.label(_marked(launch, run, int(marks[lanes[0]]))[0])
                element = launch.element(write.pointer, write.offsets[lanes[0]])
                texts = (
                    text.format(program=program, element=element, name=name)
                    for text in (_UNSET_INDEX if write.is_misplaced else _UNSET_VALUE)
                )

                yield launch.finding(Kind.UNSET_FILL, name, element, True, *texts)


def check_reduced_fills(launch: Launch) -> Iterator[Finding]:
    runs = [(program, run) for program, run in launch.each(launch.telling) if run.leaks]

    for program, run in runs:
        if found := list(_compared(launch, program, run, Experiment(), None)):
            yield from found

            return

    if launch.operations.isdisjoint((*_ORDERINGS, *COMPARISONS)):
        return

    for program, run in runs[:1]:
        for pointer in _marked(launch, run, run.leaked):
            for sign in _SIGNS if launch.tensor(pointer).is_signed() else ["positive"]:
                experiment = Experiment(changes={pointer: _SIGNS[sign][0]})

                if changed := launch.simulate([program], experiment):
                    yield from _compared(launch, program, changed, experiment, sign)


def _compared(
    launch: Launch, program: int, run: Simulation, experiment: Experiment, sign: str | None
) -> Iterator[Finding]:
    """:param sign: What the experiment made one tensor's values, if it changed them."""

    @functools.cache
    def without(marks: int, operation: str | None = None) -> Simulation | None:
        """Unless that changes nothing, or leaves a reduction with no finite value."""
        other = launch.simulate([program], replace(experiment, dropped=marks, dropped_in=operation))
        difference = other and find_change(run, other)

        return other if difference and math.isfinite(difference.second or 0) else None

    if not any(leak.is_noticed for leak in run.leaks) or not without(run.leaked):
        return

    # Padding also enters the reductions of rows that are never stored.
    rights = {
        pointer: right
        for pointer in _marked(launch, run, run.leaked)
        if (right := without(run.memory.mark(pointer)))
    }
    fills = {p: _right_fill(launch, program, p, experiment, right) for p, right in rights.items()}
    told: list[Simulation] = []

    # Of the tensors that overhang in the same lanes, one is named: one whose fill would mend it.
    for pointer in sorted(rights, key=lambda each: fills[each] is None):
        right, mark = rights[pointer], run.memory.mark(pointer)
        difference = find_change(run, right)

        if difference is None or not all(find_change(right, each) for each in told):
            continue

        told.append(right)

        if _is_chosen(launch, pointer, fills[pointer]) and math.isfinite(difference.first or 0):
            continue

        # The last is the nearest to the result: in a softmax the maximum cancels, and not the sum.
        entered = [leak.operation for leak in reversed(run.leaks) if leak.marks & mark]
        operation = next((each for each in entered if without(mark, each)), entered[0])
        name, element = launch.label(pointer), launch.element(*difference[:2])
        premise = "".join(
            f"With {sign} values in `{launch.label(p)}`, " for p in experiment.changes
        )
        is_partial = difference.pointer in updated_atomically(run)
        subject = f"{element} after program {program} alone" if is_partial else element

        yield launch.finding(
            Kind.REDUCED_FILL,
            name,
            element,
            sign is None or all(_holds(launch.tensor(p), sign) for p in experiment.changes),
            f"The lanes past the edge of `{name}` enter {operation}. {premise}{subject} is then "
            f"{', and '.join(difference.numbers)} without them",
            _remedy(name, operation, fills[pointer]),
        )


def _is_chosen(launch: Launch, pointer: str, right_fill: str | None) -> bool:
    """Whether its author pads it with a value on purpose. Under ``max`` or ``min`` nobody does."""
    is_padded = any(pointer in run.memory.padded for _, run in launch.each([0]))

    return is_padded and right_fill in (None, "0", "1")


def _right_fill(
    launch: Launch, program: int, pointer: str, experiment: Experiment, right: Simulation
) -> str | None:
    """A fill is advised only if the simulation gives the right result with it."""
    dtype = launch.tensor(pointer).dtype
    fills: list[float] = [0, 1]

    if dtype.is_floating_point:
        fills = [-math.inf, math.inf, *fills]
    elif dtype is not torch.bool:
        fills = [torch.iinfo(dtype).min, torch.iinfo(dtype).max, *fills]

    for fill in fills:
        change = functools.partial(np.full_like, fill_value=fill)
        run = launch.simulate([program], replace(experiment, fills={pointer: change}))

        if run and not find_change(run, right):
            return str(fill) if math.isfinite(fill) else f'float("{fill}")'

    return None


def _remedy(name: str, operation: str, fill: str | None) -> str:
    if fill is not None:
        return f"Set the fill of `{name}`: `Tensor(..., other={fill})`"

    test = f"{name}.offsets(dim) < {name}.source.shape[dim]"
    masked = f"mask={test}" if "`atomic_" in operation else f"ntl.where({test}, value, neutral)"

    return f"Mask those lanes where they are combined, as in `{masked}` for the reduced `dim`"


def _holds(tensor: torch.Tensor, sign: str) -> bool:
    # PyTorch compares no float8, and no wide unsigned type.
    comparable = tensor if tensor.element_size() > 1 and tensor.is_signed() else tensor.float()

    return tensor.is_meta or bool(_SIGNS[sign][1](comparable).any())


def _marked(launch: Launch, run: Simulation, marks: int) -> list[str]:
    """The pointers that have these marks, in the order of the arguments."""
    tensors = (name for name, value in launch.values.items() if isinstance(value, torch.Tensor))
    marked = [name for name in tensors if run.memory.mark(name) & marks]
    order = list(launch.arguments)

    return sorted(marked, key=lambda name: [*order, launch.label(name)].index(launch.label(name)))
