"""One specialized source, with the guard under which it may run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ninetoothed_spec.arith.polynomial import ONE, Level
from ninetoothed_spec.arith.prover import MAX_STEPS
from ninetoothed_spec.arith.simplifier import varying_divisions
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.guards.predicates import Predicate
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.write import Widths, Writer, Written
from ninetoothed_spec.passes import pipeline
from ninetoothed_spec.passes.branches import live_kernel
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    written: Written
    guard: tuple[Predicate, ...]
    remarks: tuple[Remark, ...]


def specialize(
    kernel: Kernel, hint: TilingHint, constants: Mapping[str, int], widths: Widths
) -> Variant:
    """:param hint: A resolved hint.
    :param constants: The value of each ``constexpr`` parameter that is an integer.
    """
    kernel = live_kernel(kernel, constants)
    facts = Facts(kernel, hint, constants)
    remarks: list[Remark] = []

    for step in pipeline.PIPELINE:
        kernel, made = step.apply(kernel, facts)
        remarks += made

    if abandoned := facts.prover.effort.abandoned:
        reason = f"{abandoned} proofs were given up after {MAX_STEPS} steps"
        remarks.append(Remark("prover", False, reason, "a simpler arrangement"))

    written = Writer(kernel, constants, facts.sizes, facts.lower, widths).write()
    total = len(kernel.signature.parameters)
    reason = f"the kernel takes {len(written.inputs)} parameters instead of {total}"

    return Variant(
        _name(kernel, facts, widths, remarks),
        written,
        facts.guard(kernel, widths.index),
        tuple(dict.fromkeys([*remarks, Remark("cleanup", True, reason)])),
    )


def widen(kernel: Kernel, constants: Mapping[str, int], widths: Widths) -> Variant:
    """The stock kernel with 64-bit indices. It assumes nothing."""
    kernel = live_kernel(kernel, constants)
    lowering = Facts(kernel, TilingHint(), constants).lower
    remark = Remark("width", True, "an index passes int32, where stock's would wrap")

    return Variant(
        "stock_int64", Writer(kernel, constants, {}, lowering, widths).write(), (), (remark,)
    )


def _name(kernel: Kernel, facts: Facts, widths: Widths, remarks: Sequence[Remark]) -> str:
    outcomes = {(remark.pass_name, remark.fired) for remark in remarks}
    offsets = [access.offset for access in kernel.accesses]
    is_linear = all(
        isinstance(offset, Normal)
        and all(atom.level is not Level.LANE for atom in varying_divisions(offset.value))
        for offset in offsets
    )
    has_unit_stride = any(facts.stride(*dim) == ONE for dim in facts.hint.strided_dims())
    is_contiguous = ("contiguous", False) not in outcomes or (is_linear and has_unit_stride)
    words = ["contiguous" if is_contiguous else "strided"]

    if facts.hint.broadcast_dims:
        words = ["broadcast"]

    if not any(access.terms for access in kernel.accesses):
        words.append("divisible")
    else:
        words.append("tail" if {("tails", True), ("loops", True)} & outcomes else "masked")

    return "_".join(words + ["int64"] * (widths.index == 64))
