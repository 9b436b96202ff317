"""Launches a compiled kernel without Triton's binder, which a known layout does not need."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
import triton
from triton.compiler import CompiledKernel

from ninetoothed_spec.ir.signature import Role, Signature
from ninetoothed_spec.runtime.launch import Plan
from ninetoothed_spec.runtime.layout import is_operand
from ninetoothed_spec.runtime.tally import TALLY

Direct = Callable[[tuple[Any, ...]], bool]
"""Takes a call's operands. Gives ``False``, and launches nothing, if Triton has to."""

_RUNTIME, _COMPILATION = triton.knobs.runtime, triton.knobs.compilation


def is_observed(function: Any) -> bool:
    """Whether a hook or a debug mode is on."""
    enter, leave = _RUNTIME.launch_enter_hook, _RUNTIME.launch_exit_hook

    # A hook is a chain of calls, unless someone has put a function in its place.
    return bool(
        getattr(enter, "calls", enter)
        or getattr(leave, "calls", leave)
        or _RUNTIME.debug
        or _RUNTIME.add_stages_inspection_hook
        or _COMPILATION.instrumentation_mode
        or function.pre_run_hooks
        or function.debug
    )


def direct_launch(plan: Plan, signature: Signature, values: tuple[Any, ...]) -> Direct | None:
    """For the layout of ``values``, which Triton has just launched. It holds no tensor."""
    function, parameters = plan.function, list(signature.parameters.values())
    varying = [position for position, p in enumerate(parameters) if is_operand(p)]

    if plan.grid <= 0 or not isinstance(function, triton.runtime.JITFunction):
        return None

    if is_observed(function) or not all(_is_plain(values[i], parameters[i].role) for i in varying):
        return None

    compiled = plan.compile(values)

    # Other backends specialize on more than a layout holds, such as a storage's size.
    if not isinstance(compiled, CompiledKernel) or compiled.metadata.target.backend != "cuda":
        return None

    driver = triton.runtime.driver.active
    device, current_stream = driver.get_current_device(), driver.get_current_stream
    fixed = tuple(None if i in varying else v for i, v in enumerate(values + plan.numbers))
    places = {position: len(fixed) + index for index, position in enumerate(varying)}
    arrange = _picker([places.get(position, position) for position in plan.positions])
    run, handle, metadata = compiled.run, compiled.function, compiled.packed_metadata
    grid, outcome = plan.grid, plan.outcome

    def launch(operands: tuple[Any, ...]) -> bool:
        if is_observed(function):
            return False

        arguments = arrange(fixed + operands)
        run(grid, 1, 1, current_stream(device), handle, metadata, None, None, None, *arguments)
        TALLY[outcome] += 1

        return True

    # A compiled kernel unloads its module when it is freed.
    vars(launch)["compiled"] = compiled

    return launch


def _is_plain(value: Any, role: Role) -> bool:
    # Only Triton can tell whether the GPU reaches the memory of a CPU tensor.
    if isinstance(value, torch.Tensor):
        return not value.is_cpu

    return role is Role.SCALAR and (value is None or isinstance(value, int | float))


def _picker(positions: list[int]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
    if len(positions) > 1:
        return operator.itemgetter(*positions)

    return lambda values: tuple(values[position] for position in positions)
