"""What Triton's interpreter cannot be asked to run."""

from __future__ import annotations

import torch

from ninetoothed_spec.runtime.launch import Plan
from ninetoothed_spec.runtime.probe import Probe

_ELEMENTS_PER_PROGRAM = 1024


def obstacle(probe: Probe, plan: Plan, max_programs: int) -> str | None:
    if not probe.handle.planner.launcher.is_interpreted:
        return None

    tensors = probe.tensors(probe.effects.reads | probe.effects.writes).values()
    largest = max((tensor.numel() for tensor in tensors), default=0)

    if any(tensor.dtype is torch.bfloat16 for tensor in tensors):
        return "the interpreter computes bfloat16 wrongly"

    if "libdevice." in probe.handle.stock.text:
        return "the interpreter has no libdevice"

    if max(plan.grid, largest // _ELEMENTS_PER_PROGRAM) > max_programs:
        return "it is too large for the interpreter"

    return None
