"""How many bytes a launch has to move, and how much it multiplies."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils.flop_counter import FlopCounterMode

from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.memory import distinct_elements
from ninetoothed_spec.passes.branches import live_kernel
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.workbench.compiler import Compiler
from ninetoothed_spec.workbench.subject import Subject

_DOT = re.compile(r"tt\.dot .*: tensor<([\dx]+)x\w+> \* tensor<[\dx]*x(\d+)x\w+>")


def bytes_moved(probe: Probe) -> int:
    """Each distinct element once for reading, and once for writing."""
    sides = (probe.tensors(among).values() for among in (probe.effects.reads, probe.effects.writes))

    return sum(
        (tensor.values() if tensor.is_nested else distinct_elements(tensor)).nbytes
        for side in sides
        for tensor in side
    )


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
