"""How much work a launch is, as far as that shows without running it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.flop_counter import FlopCounterMode

from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.memory import distinct_elements, tensors_among
from ninetoothed_spec.passes.branches import live_kernel
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.tuning.cost import Cost
from ninetoothed_spec.tuning.resources import Resources
from ninetoothed_spec.workbench.compiler import Compiler
from ninetoothed_spec.workbench.subject import Subject

_LAUNCH_MICROSECONDS, _BYTES_PER_MICROSECOND = 2, 2.5e6

_DOT = re.compile(r"tt\.dot .*: tensor<([\dx]+)x\w+> \* tensor<[\dx]*x(\d+)x\w+>")


def shapes_used(probe: Probe) -> dict[str, list[int]]:
    """Of the tensors that the call reads or writes, in the order of the arguments."""
    effects, parameters = probe.planner.effects_of(probe.call), probe.handle.signature.parameters
    shapes = {
        parameters[name].label: list(tensor.shape)
        for name, tensor in probe.call.tensors.items()
        if name in effects.reads | effects.writes
    }

    return {name: shapes[name] for name in probe.handle.signature.launch_names if name in shapes}


def bytes_in_tensors(probe: Probe) -> int:
    """As if it touched all of each tensor: once if it reads it, and once if it writes it."""
    effects = probe.planner.effects_of(probe.call)
    sides = (effects.reads, effects.writes)
    used = (tensors_among(probe.call.values, side, with_meta=True) for side in sides)

    return sum(distinct_elements(tensor).nbytes for side in used for tensor in side.values())


def estimated_ms(probe: Probe) -> float:
    """A rough time on a recent GPU, good for putting launches in order."""
    cost = cost_of(probe, may_share=True)
    microseconds = cost(probe.schedules[0])

    # That is for the author's tiles, which the passes replace where they are poor.
    if not cost.dots:
        microseconds = min(microseconds, bytes_in_tensors(probe) / _BYTES_PER_MICROSECOND)

    return (_LAUNCH_MICROSECONDS + microseconds) / 1000


def cost_of(probe: Probe, may_share: bool) -> Cost:
    """The tuner's estimate for any schedule of the call."""
    kernel = probe.kernel and live_kernel(probe.kernel, probe.call.values)

    return Cost(kernel, probe.call, Resources(kernel, probe.call.values), may_share)


def product_flops(subject: Subject, compiler: Compiler) -> int | None:
    """Of matrix products. ``None`` if there are none, or if their number depends on data."""
    if subject.reference is not None:
        with FlopCounterMode(display=False) as counter:
            subject.reference(*(input.to("meta") for input in subject.inputs))

        return counter.get_total_flops() or None

    probe = subject.probe()

    if probe.kernel is None:
        return None

    # Stock's kernel has each `dot` once. Triton knows their shapes, and the loops their counts.
    bound = probe.stock()
    values = probe.values(bound)
    parameters = probe.handle.signature.parameters
    constants = {name: value for name, value in values.items() if parameters[name].is_constexpr}
    kernel = live_kernel(probe.kernel, constants)
    repeats = list(_repeats(kernel.flow.steps, values))
    shapes = _DOT.findall(compiler.compile(probe, bound).ttir) if repeats else []

    if not repeats or not all(repeats) or len(shapes) != len(repeats):
        return None

    sizes = (math.prod(map(int, left.split("x"))) * int(columns) for left, columns in shapes)

    return 2 * bound.grid * sum(size * count for size, count in zip(sizes, repeats))


def _repeats(steps: list[Step], values: Mapping[str, Any]) -> Iterator[int]:
    """How often a program runs each ``dot``, or 0 if that is unknown."""
    for step in steps:
        yield from (1 for value in step.values if value.calls("dot"))

        counter, count = step.statement.counter, 0

        if counter is not None and counter.reaches_stop:
            limits = [evaluate(e, values) for e in (counter.start, counter.stop, counter.step)]
            known = [limit for limit in limits if limit is not None]
            count = len(range(*known)) if known == limits else 0

        for inner in step.blocks:
            yield from (count * each for each in _repeats(inner, values))
