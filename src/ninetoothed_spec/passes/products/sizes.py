"""The numbers of a product in one call, from which its passes choose."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import Atom, Division, Level, Polynomial
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.ir.dots import dot_operands
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.flow import Kind, Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.passes.base import per_variant
from ninetoothed_spec.passes.products.form import product_loops
from ninetoothed_spec.passes.products.masks import step_atom
from ninetoothed_spec.passes.sites import polynomials_of
from ninetoothed_spec.passes.substitution import is_normal

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

_REGISTERS, _REGISTERS_PER_THREAD, _OTHER_REGISTERS = 65536, 255, 32

_FILLED, _MAX_STAGES = 0.72, 8
"""The rest of shared memory is for the epilogue."""


@per_variant
def step_bytes(variant: Variant) -> int:
    """Of the operands that one step loads."""
    dtype = variant.facts.premises.dtype
    loads = (set(dot_operands(loop)) for loop in product_loops(variant.kernel))

    return max(
        (sum(math.prod(a.shape or ()) * dtype(a.pointer).itemsize for a in each) for each in loads),
        default=0,
    )


def pipeline_bytes(variant: Variant, call: Workload) -> int:
    """The shared memory that the operands of all stages take."""
    return step_bytes(variant) * max(call.num_stages, 1)


def has_open_stages(loop: Step) -> bool:
    """Whether it is over Python's ``range``, which has no options of the author's."""
    limits = (value.operands[0] for value in loop.values if value.kind is Kind.COUNTER)

    return any((each.kind, each.name) == (Kind.BUILTIN, "range") for each in limits)


def count_stages(variant: Variant, call: Workload) -> int:
    """For a program that has a multiprocessor to itself: enough to hide the loads alone."""
    is_open = all(map(has_open_stages, product_loops(variant.kernel)))
    is_full = 2 * pipeline_bytes(variant, call) > call.device.shared_bytes

    if is_full or not is_open or "stages" in call.chosen.without:
        return call.num_stages

    return min(int(_FILLED * call.device.shared_bytes) // max(step_bytes(variant), 1), _MAX_STAGES)


def count_steps(loop: Step, call: Workload) -> int | None:
    """The most that a program runs, if the sizes decide it."""
    counter = loop.statement.counter

    return evaluate(counter.stop, call.values) if counter else None


def spills(variant: Variant, call: Workload) -> bool:
    """Under ``compute-sanitizer``, Triton 3.6 gives such a product wrong results if it persists."""
    threads = call.threads
    registers = min(_REGISTERS_PER_THREAD, _REGISTERS // threads) - _OTHER_REGISTERS

    return call.device.has_warp_groups and sum(tile_elements(variant.kernel)) > registers * threads


def tile_elements(kernel: Kernel) -> list[int]:
    """Of the result of each ``dot`` in a loop. A size that is not known counts as 1."""
    dots = (v for loop in product_loops(kernel) for s in loop.blocks[0] for v in s.values)

    return [math.prod(n or 1 for n in v.shape or ()) for v in dots if v.calls("dot")]


@per_variant
def has_flattened_depth(variant: Variant) -> bool:
    """Whether the lanes of an operand divide by a size in each step, as a convolution's do."""

    def divisions(loop: Step) -> Iterator[Atom]:
        loads = (load for load in dot_operands(loop) if is_normal(load))
        atoms = (atom for load in loads for each in polynomials_of(load) for atom in each.walk())

        return (a for a in atoms if isinstance(a, Division) and a.level is Level.LANE)

    return any(
        step is None or step in Polynomial.of(atom).walk()
        for loop in product_loops(variant.kernel)
        for step in [step_atom(loop, variant.facts)]
        for atom in divisions(loop)
    )
