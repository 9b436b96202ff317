"""What Triton's interpreter cannot be asked to run."""

from __future__ import annotations

import ast

import torch

from ninetoothed_spec.ir.expr import Counter, Lane, evaluate
from ninetoothed_spec.ir.flow import Kind, reachable
from ninetoothed_spec.ir.operations import is_lanewise
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.probe import Probe

MAX_SECONDS = 30

_SECONDS_PER_OPERATION = 5e-5


def obstacle(probe: Probe, bound: Bound, max_seconds: float) -> str | None:
    """:param max_seconds: Compared with an estimate, so that the answer is always the same."""
    if not probe.handle.stock.is_interpreted:
        return None

    tensors = probe.tensors(probe.effects.reads | probe.effects.writes).values()

    if any(tensor.dtype is torch.bfloat16 for tensor in tensors):
        return "the interpreter computes bfloat16 wrongly"

    if "libdevice." in probe.handle.stock.text:
        return "the interpreter has no libdevice"

    if _operations(probe, bound) * _SECONDS_PER_OPERATION > max_seconds:
        return "it is too large for the interpreter"

    return None


def misreading(probe: Probe) -> str | None:
    """Why stock and its variants would agree there, and yet all be wrong."""
    is_interpreted = probe.handle.stock.is_interpreted
    values = probe.kernel.flow.values if probe.kernel and is_interpreted else ()
    bounds = (value for value in values if value.kind is Kind.BUILTIN and is_lanewise(value))
    operands = reachable(bounds, lambda value: value.operands if is_lanewise(value) else [])

    if any(each.shape or (each.access and Lane in each.access.offset.kinds) for each in operands):
        return "the interpreter does not take Python's `max` and `min` lane by lane"

    return None


def _operations(probe: Probe, bound: Bound) -> int:
    """As if the whole kernel were inside its longest loop."""
    source, values = bound.program.launches[-1].source, probe.values(bound)
    tree = ast.parse(source) if source else probe.handle.stock.tree
    function = next(node for node in tree.body if isinstance(node, ast.FunctionDef))
    count = sum(isinstance(n, ast.BinOp | ast.Compare | ast.Call) for n in ast.walk(function))
    counters = (e for e in (probe.kernel.parts if probe.kernel else ()) if isinstance(e, Counter))
    steps = ((evaluate(c.stop, values) or 1) // (evaluate(c.step, values) or 1) for c in counters)

    return bound.grid * count * max([1, *steps])
