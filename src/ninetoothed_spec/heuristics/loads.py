"""Chooses what to do about the loads that Triton will not vectorize."""

from __future__ import annotations

import math

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.arith.text import as_python
from ninetoothed_spec.heuristics.vectors import is_vectorized
from ninetoothed_spec.heuristics.workload import WARP_SIZE, Workload
from ninetoothed_spec.ir.dots import dots_of, loops_of
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.kernel import (
    Access,
    Kernel,
    expressions_of,
    lane_divisors,
    normal_forms,
    sites_of,
    statements_of,
)

# Beyond this a thread has no registers left for a second copy of its tiles.
_MAX_PREFETCHED_PER_THREAD = 64

# Triton pipelines the operands of a `dot` in units of at least this many bytes.
_ASYNC_COPY_BYTES = 4


def scalar_accesses(kernel: Kernel, workload: Workload) -> list[Access]:
    """The blocks that are reached one element at a time."""
    accesses = dict.fromkeys(kernel.accesses)

    return [a for a in accesses if a.shape and not is_vectorized(a, workload.values)]


def choose_prefetched(kernel: Kernel, workload: Workload) -> frozenset[str]:
    scalar = set(scalar_accesses(kernel, workload))
    pointers = set()

    for loop in loops_of(kernel):
        has_dot = any(map(dots_of, statements_of(loop.blocks[0])))
        loads = {
            site
            for site in sites_of(loop.blocks[0])
            if isinstance(site, Access) and site in scalar and not site.is_store
            if not has_dot or workload.itemsizes[site.pointer] < _ASYNC_COPY_BYTES
        }
        elements = sum(math.prod(load.shape or ()) for load in loads)

        if elements <= _MAX_PREFETCHED_PER_THREAD * WARP_SIZE * workload.num_warps:
            pointers |= {load.pointer for load in loads}

    return frozenset(pointers)


def has_unaligned_rows(kernel: Kernel, workload: Workload) -> bool:
    """Whether a loop stores one element at a time."""
    stores = {access for access in scalar_accesses(kernel, workload) if access.is_store}

    return any(not stores.isdisjoint(sites_of(loop.blocks[0])) for loop in loops_of(kernel))


def choose_reciprocals(kernel: Kernel, workload: Workload) -> frozenset[str]:
    """Triton sees runs of addresses through a division, but not through a multiplication."""
    scalar = scalar_accesses(kernel, workload)
    vectorized = [access for access in kernel.accesses if access not in scalar]
    kept = lane_divisors(value for access in vectorized for value in values_of(access))

    return frozenset(as_python(d) for d in lane_divisors(normal_forms(kernel)) if d not in kept)


def values_of(access: Access) -> list[Polynomial]:
    return [expr.value for expr in expressions_of(access) if isinstance(expr, Normal)]
