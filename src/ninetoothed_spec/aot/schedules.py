"""Schedules a spec's variant for a typical call, since no real one is known yet."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable

from ninetoothed_spec.aot.specs import Alignment, Spec
from ninetoothed_spec.arith.polynomial import ZERO, product
from ninetoothed_spec.guards.predicates import Nonnegative, Predicate
from ninetoothed_spec.compiler import workload
from ninetoothed_spec.heuristics.scheduler import scheduled
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.build import Variant

_TYPICAL_SIZE = 2**20


def schedule_ahead(
    spec: Spec, plain: Variant, build: Callable[[Schedule], Variant], num_warps: int
) -> tuple[Variant, tuple[Predicate, ...]]:
    """The variant for a large call, and a test of the size if a small call should not take it."""
    parameters = plain.kernel.signature.parameters
    oddness = spec.alignment is not Alignment.ROWS
    values = {
        name: _TYPICAL_SIZE ** (1 if p.role is Role.SIZE else len(parameters) - p.dim) + oddness
        for name, p in parameters.items()
        if p.dim is not None
    }
    itemsizes = dict(plain.facts.schedule.itemsizes)

    def with_tails(schedule: Schedule) -> Variant:
        walk = tuple(dataclasses.replace(axis, is_whole=False) for axis in schedule.walk)

        return build(dataclasses.replace(schedule, walk=walk))

    small, large = (
        scheduled(
            plain,
            with_tails,
            workload.Workload(values, itemsizes, num_warps, is_large),
            spec.hint.index_width or 32,
        )
        for is_large in (False, True)
    )

    if small is not plain or len(large.guard) == len(plain.guard):
        return large, ()

    tensors = dict.fromkeys(access.argument for access in large.kernel.accesses)
    elements = sum((product(large.facts.sizes[tensor]) for tensor in tensors), ZERO)

    return large, (Nonnegative(elements - workload.LARGE_CALL),)


def itemsize(dtype: str) -> int:
    return max(int(re.findall(r"\d+", dtype)[0]) // 8, 1)
