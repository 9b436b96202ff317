"""Divides by a run-time size with a multiply and a shift, whose constants the host computes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ninetoothed_spec.arith.text import as_python
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.kernel import Kernel, lane_divisors, normal_forms
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Reciprocals:
    name: str = "reciprocals"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        divisors = lane_divisors(normal_forms(kernel))
        chosen = [d for d in divisors if as_python(d) in facts.schedule.reciprocals]
        needs = "a large call with 32-bit indices, and no vector load that relies on the division"

        def remark(is_chosen: bool, divisor: str) -> Remark:
            if is_chosen:
                return Remark(self.name, True, f"a multiply and a shift divide by `{divisor}`")

            return Remark(self.name, False, f"each lane divides by `{divisor}`", needs)

        remarks = [remark(d in chosen, as_python(d, kernel.signature.spell)) for d in divisors]

        return replace(kernel, reciprocals=frozenset(chosen)), remarks
