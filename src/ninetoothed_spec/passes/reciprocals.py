"""Divides by a run-time size with a multiply and a shift, whose constants the host computes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.formula import Formula
from ninetoothed_spec.arith.text import as_python
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.guards.formulas import formula_of
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.ir.kernel import Kernel, lane_divisors, normal_forms
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.vectors import by_alignment, divisors_of, scalar_accesses
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant


@dataclass(frozen=True)
class Reciprocals(Pass):
    name: str = "reciprocals"

    field = "reciprocals"

    def options(self, variant: Variant, call: Workload) -> Options:
        is_narrow = variant.facts.premises.widths.index == 32
        divisors = call.is_large and is_narrow and _replaceable(variant, call)

        return [divisors] * bool(divisors), ()

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        divisors = lane_divisors(normal_forms(kernel))
        chosen = [d for d in divisors if formula_of(d) in facts.schedule.reciprocals]
        needs = "a large call with 32-bit indices, and no vector load that relies on the division"

        def remark(is_chosen: bool, divisor: str) -> Remark:
            if is_chosen:
                return Remark(self.name, True, f"a multiply and a shift divide by `{divisor}`")

            return Remark(self.name, False, f"each lane divides by `{divisor}`", needs)

        remarks = [remark(d in chosen, as_python(d, kernel.signature.spell)) for d in divisors]

        return replace(kernel, reciprocals=frozenset(chosen)), remarks


@by_alignment
def _replaceable(variant: Variant, call: Workload) -> frozenset[Formula]:
    """Triton sees runs of addresses through a division, but not through a multiplication."""
    kept = divisors_of(set(variant.kernel.accesses) - scalar_accesses(variant, call))
    divisors = lane_divisors(normal_forms(variant.kernel))

    # An address that the application computes may run through any aligned one.
    if any(not v.access or v.access.offset.is_opaque for v in variant.kernel.flow.touches):
        kept += [divisor for divisor in divisors if divisor.evaluate(call.values) % ALIGNMENT == 0]

    return frozenset(formula_of(divisor) for divisor in divisors if divisor not in kept)
