"""Names a variant after what the passes made of it, such as ``contiguous_divisible``."""

from __future__ import annotations

from collections.abc import Iterable

from ninetoothed_spec.arith.polynomial import ONE, Level
from ninetoothed_spec.arith.simplifier import varying_divisions
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.remarks import Remark

_SPLITS = {("tails", True), ("loops", True), ("realign", True)}


_WORDS = {"retile": "retiled", "sweep": "swept", "split": "split", "batch": "batched"}


def name_of(kernel: Kernel, facts: Facts, remarks: Iterable[Remark]) -> str:
    width = ["int64"] * (facts.premises.widths.index == 64)

    if facts.premises.hint is None:
        return "_".join(["stock", *width])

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
        words.append("tail" if _SPLITS & outcomes else "masked")

    words += (word for step, word in _WORDS.items() if (step, True) in outcomes)

    return "_".join(words + width)
