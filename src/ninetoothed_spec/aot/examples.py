"""Typical calls, for which variants are scheduled while no real one is known."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from ninetoothed_spec.aot.blueprint import Blueprint
from ninetoothed_spec.aot.checks import dims_of, last_offset
from ninetoothed_spec.aot.specs import Alignment, Spec
from ninetoothed_spec.arith.formula import Evaluation
from ninetoothed_spec.arith.polynomial import ZERO, product
from ninetoothed_spec.compiler import workload
from ninetoothed_spec.compiler.build import Variant
from ninetoothed_spec.compiler.choose import scheduled
from ninetoothed_spec.compiler.program import Check
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.formulas import PROGRAMS, last_of
from ninetoothed_spec.guards.predicates import Nonnegative
from ninetoothed_spec.ir.expr import Param, evaluate
from ninetoothed_spec.ir.signature import Role

_TYPICAL_SIZE = 2**20

# One more than a multiple of any tile, which is the least that padding can count on.
_RAGGED_SIZE, _BETWEEN_SIZES = 4097, 1024


def workload_of(
    blueprint: Blueprint, values: Mapping[str, int], is_large: bool
) -> workload.Workload:
    return workload.Workload(
        values, blueprint.num_warps, is_large, may_regroup=blueprint.may_regroup
    )


def for_large_calls(
    spec: Spec, plain: Variant, build: Callable[[Schedule], Variant], blueprint: Blueprint
) -> tuple[Variant, tuple[Check, ...]]:
    """The scheduled variant, and a test of the size if a small call should not take it."""
    signature = plain.kernel.signature
    oddness = spec.alignment is not Alignment.ROWS
    values = {
        name: _TYPICAL_SIZE ** (1 if p.role is Role.SIZE else len(signature.parameters) - p.dim)
        + oddness
        for name, p in signature.parameters.items()
        if p.dim is not None
    }

    def with_tails(schedule: Schedule) -> Variant:
        walk = tuple(axis._replace(is_whole=False) for axis in schedule.walk)

        return build(dataclasses.replace(schedule, walk=walk))

    small, large = (
        scheduled(plain, with_tails, workload_of(blueprint, values, is_large))[0]
        for is_large in (False, True)
    )

    if small is not plain or len(large.guard) == len(plain.guard):
        return large, ()

    tensors = dict.fromkeys(access.argument for access in large.kernel.accesses)
    elements = sum((product(large.facts.sizes[tensor]) for tensor in tensors), ZERO)
    is_large = Nonnegative(elements - workload.LARGE_CALL)

    return large, (Check(is_large.text(signature.spell), is_large.condition),)


def ragged_call(plain: Variant) -> dict[str, Any]:
    """Dense, large tensors with unaligned rows, whose sizes are equal only where the hint's are."""
    kernel, values = plain.original, dict[str, Any](plain.facts.constants)
    groups = {dim: min(group) for group in plain.facts.hint.equal_sizes for dim in group}
    numbers: dict[tuple[str, int], int] = {}

    for tensor, sizes in kernel.sizes.items():
        for dim, size in enumerate(sizes):
            new = _RAGGED_SIZE + _BETWEEN_SIZES * len(numbers) if dim + 2 >= len(sizes) else 2
            number = numbers.setdefault(groups.get((tensor, dim), (tensor, dim)), new)
            values |= {size.name: number} if isinstance(size, Param) else {}

    for position, (pointer, _) in enumerate(plain.facts.premises.dtypes):
        tensor, step = str(kernel.signature.parameters[pointer].argument), 1

        for size_formula, stride in reversed(dims_of(kernel, tensor)):
            values[stride], step = step, step * Evaluation(values)(size_formula)

        values[pointer] = position << 48
        values[last_of(pointer)] = Evaluation(values)(last_offset(kernel, tensor))

    return values | {PROGRAMS: evaluate(kernel.grid, values) or 0}
