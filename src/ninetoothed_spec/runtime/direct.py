"""Launches a compiled kernel without Triton's binder, which a known layout does not need."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable
from typing import Any

import torch
import triton
from triton.compiler import CompiledKernel

from ninetoothed_spec.guards.predicates import Gap
from ninetoothed_spec.ir.signature import Role, Signature
from ninetoothed_spec.runtime.launch import Plan
from ninetoothed_spec.runtime.layout import is_operand
from ninetoothed_spec.tally import TALLY
from ninetoothed_spec.stock.lifetime import keep_if_captured, unloads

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

    if (
        plan.grid <= 0
        or plan.selection.padded
        or not isinstance(function, triton.runtime.JITFunction)
    ):
        return None

    if is_observed(function) or not all(_is_plain(values[i], parameters[i].role) for i in varying):
        return None

    compiled = plan.compile(values)

    # Other backends specialize on more than a layout holds, such as a storage's size.
    if not isinstance(compiled, CompiledKernel) or compiled.metadata.target.backend != "cuda":
        return None

    run, settings = _entry(compiled)
    known = values + plan.numbers
    fixed = [*settings, *(known[i] for i in plan.positions if i not in varying)]
    slots = (*[None] * len(settings), *(i if i in varying else None for i in plan.positions))
    driver = triton.runtime.driver.active
    stream = (driver.get_current_stream, driver.get_current_device())

    return _binder(tuple(varying), slots, _spacing(plan), unloads(compiled))(
        function, compiled, run, plan.grid, *stream, plan.outcome, *fixed, *_limits(plan)
    )


def _spacing(plan: Plan) -> str:
    """A test of the operands that is true where :meth:`Plan.suits` is not."""
    numbers = itertools.count()

    def any_broken(gaps: tuple[Gap, ...]) -> str:
        tests = []

        for gap, number in zip(gaps, numbers):
            first, second = (f"operand_{plan.names.index(n)}" for n in (gap.first, gap.second))
            test = f"low_{number} <= {second} - {first} < high_{number}"
            tests.append(f"({test} and {first} != {second})" if gap.allows_zero else test)

        return " or ".join(tests)

    needed, missed = map(any_broken, (plan.selection.gaps, plan.selection.missed_gaps))

    return " or ".join(filter(None, (needed, missed and f"not ({missed})")))


def _limits(plan: Plan) -> list[int]:
    gaps = (*plan.selection.gaps, *plan.selection.missed_gaps)

    return [limit for gap in gaps for limit in (gap.distances.start, gap.distances.stop)]


def _entry(compiled: Any) -> tuple[Callable[..., None], tuple[Any, ...]]:
    """What to call, and what it takes between the stream and the kernel's arguments."""
    run, rest = compiled.run, (compiled.packed_metadata, None, None, None)

    # `run` is the same in every release. In this one it spends a microsecond on finding
    # that no scratch memory is needed, and the call below it is known.
    if (
        triton.__version__.startswith("3.6.")
        and type(run).__name__ == "CudaLauncher"
        and not (run.global_scratch_size or run.profile_scratch_size)
    ):
        flags = (run.launch_cooperative_grid, run.launch_pdl)

        return run.launch, (compiled.function, *flags, None, None, *rest)

    return run, (compiled.function, *rest)


# Spelling the arguments out is faster than unpacking them. The default of `keep` holds
# the compiled kernel, which unloads its module when it is freed.
_TEMPLATE = """
def bind(function, compiled, run, grid, current_stream, device, outcome, {fixed}):
    def launch(operands, keep=compiled):
        ({operands}) = operands

        if is_observed(function){unsuited}:
            return False

        run(grid, 1, 1, stream := current_stream(device), {arguments})
        {keeping}
        TALLY[outcome] += 1

        return True

    return launch
"""

# The default stream, which is 0, cannot be captured.
_KEEPING = "if stream: keep_if_captured(keep)"


@functools.cache
def _binder(
    operands: tuple[int, ...], slots: tuple[int | None, ...], spacing: str, may_unload: bool
) -> Callable[..., Direct]:
    """:param slots: For each argument its operand, or ``None`` if it is fixed."""
    names = [f"fixed_{i}" if slot is None else f"operand_{slot}" for i, slot in enumerate(slots)]
    fixed = [name for name, slot in zip(names, slots) if slot is None]
    source = _TEMPLATE.format(
        fixed=", ".join(fixed + re.findall(r"(?:low|high)_\d+", spacing)),
        unsuited=spacing and f" or {spacing}",
        operands="".join(f"operand_{position}, " for position in operands),
        arguments=", ".join(names),
        keeping=_KEEPING * may_unload,
    )
    namespace: dict[str, Any] = {
        "is_observed": is_observed,
        "keep_if_captured": keep_if_captured,
        "TALLY": TALLY,
    }
    exec(source, namespace)
    bind: Callable[..., Direct] = namespace["bind"]

    return bind


def _is_plain(value: Any, role: Role) -> bool:
    # Only Triton can tell whether the GPU reaches the memory of a CPU tensor.
    if isinstance(value, torch.Tensor):
        return not value.is_cpu

    return role is Role.SCALAR and (value is None or isinstance(value, int | float))
