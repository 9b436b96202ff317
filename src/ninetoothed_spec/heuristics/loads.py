"""Chooses what to do about the loads that Triton will not vectorize or pipeline."""

from __future__ import annotations

import math
import weakref
from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from ninetoothed_spec.arith.polynomial import Division, Polynomial, Variable
from ninetoothed_spec.arith.text import as_python
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.passes.vectors import is_vectorized
from ninetoothed_spec.compiler.workload import WARP_SIZE, Workload
from ninetoothed_spec.ir.dots import dots_in
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.flow import values_of
from ninetoothed_spec.ir.kernel import Kernel, lane_divisors, normal_forms
from ninetoothed_spec.ir.statements import Access, expressions_of, sites_of
from ninetoothed_spec.compiler.build import Variant

# Beyond this a thread has no registers left for a second copy of its tiles.
_MAX_PREFETCHED_PER_THREAD = 32

# Triton pipelines the operands of a `dot` in units of at least this many bytes.
_ASYNC_COPY_BYTES = 4


class Advice(NamedTuple):
    """The first three are as in a schedule.

    :param constants: The parameters that are worth being constants.
    """

    realigns: bool
    prefetched: frozenset[str]
    reciprocals: frozenset[str]
    constants: frozenset[str]


_given: weakref.WeakKeyDictionary[Variant, dict[Hashable, Advice]] = weakref.WeakKeyDictionary()


def advise(variant: Variant, workload: Workload) -> Advice:
    """Calls that Triton compiles alike get the same advice, so a new length costs a lookup."""
    values = workload.values
    inputs = (values[v] if isinstance(v, str) else v.evaluate(values) for v in variant.integers)
    classes = tuple((number == 1, number % ALIGNMENT == 0) for number in inputs)
    key = (classes, workload.num_warps, *workload.itemsizes.values())
    known = _given.setdefault(variant, {})

    if key not in known:
        known[key] = _advise(variant.kernel, workload)

    return known[key]


def _advise(kernel: Kernel, workload: Workload) -> Advice:
    scalar = {a for a in kernel.accesses if a.shape and not is_vectorized(a, workload.values)}
    looped = {value.access for loop in kernel.flow.loops for value in values_of(loop.blocks[0])}
    # Triton sees runs of addresses through a division, but not through a multiplication.
    kept = _divisors(access for access in kernel.accesses if access not in scalar)

    return Advice(
        realigns=any(access.is_store and access in looped for access in scalar),
        prefetched=_prefetched(kernel, scalar, workload),
        reciprocals=frozenset(
            as_python(d) for d in lane_divisors(normal_forms(kernel)) if d not in kept
        ),
        # A vector load shares one division among many elements.
        constants=_divisor_parameters(kernel) if _divisors(scalar) else frozenset(),
    )


def _prefetched(kernel: Kernel, scalar: Collection[Access], workload: Workload) -> frozenset[str]:
    """Triton itself loads ahead only in a loop with a ``dot``."""
    pointers = set()

    for loop in kernel.flow.loops:
        has_dot = bool(dots_in(kernel.flow, loop.blocks[0]))
        loads = {
            site
            for site in sites_of(loop.statement.blocks[0])
            if isinstance(site, Access) and site.shape and not site.is_store
            if not has_dot
            or (site in scalar and workload.itemsizes[site.pointer] < _ASYNC_COPY_BYTES)
        }
        elements = sum(math.prod(load.shape or ()) for load in loads)

        if elements <= _MAX_PREFETCHED_PER_THREAD * WARP_SIZE * workload.num_warps:
            pointers |= {load.pointer for load in loads}

    return frozenset(pointers)


def _divisors(accesses: Iterable[Access]) -> list[Polynomial]:
    exprs = (expr for access in accesses for expr in expressions_of(access))

    return lane_divisors(expr.value for expr in exprs if isinstance(expr, Normal))


def _divisor_parameters(kernel: Kernel) -> frozenset[str]:
    """Other sizes, such as a batch or a sequence length, stay free to change."""
    atoms = (atom for value in normal_forms(kernel) for atom in value.walk())
    divisors = (atom.divisor for atom in atoms if isinstance(atom, Division) and atom.level)

    return frozenset(atom.name for d in divisors for atom in d.walk() if isinstance(atom, Variable))
