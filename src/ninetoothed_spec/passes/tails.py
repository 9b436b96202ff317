"""Runs interior tiles without a mask, which lets Triton use vector loads."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ninetoothed_spec.arith.polynomial import Division, Level, Polynomial
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import early_exit
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lower import LaneVariable
from ninetoothed_spec.ir.statements import (
    Access,
    Bound,
    Test,
    sites_of,
)
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.passes.divisible import prune_masks
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Tails(Pass):
    name: str = "tails"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        # Loops have a pass of their own.
        if not any(access.terms for access in kernel.accesses) or kernel.flow.loops:
            return kernel, []

        # Such a tile is cut along whole rows, which are aligned if their length is.
        if facts.schedule.group or any(pace.is_whole for pace in facts.schedule.paces):
            return kernel, []

        if kernel.rebinds:
            reason = "a parameter is assigned to, and Triton fixes its type across a branch"

            return kernel, [Remark(self.name, False, reason, "no jagged tensor")]

        tests = dict.fromkeys(
            test
            for access in kernel.accesses
            for term in access.terms
            if isinstance(term, Bound) and (test := in_every_lane(term, access)) is not None
        )
        premises = [test for test in tests if not facts.prover.nonnegative(-test - 1)]
        interior = prune_masks(kernel.body, facts.prover.assuming(*premises))

        left = (term for s in sites_of(interior) if isinstance(s, Access) for term in s.terms)

        # No test could remove the bounds on an index from data.
        if not premises or any(isinstance(t, Bound) or not t.left.is_opaque for t in left):
            reason = "no scalar test shows that a whole tile is in bounds"

            return kernel, [Remark(self.name, False, reason, "masks that are linear in the lanes")]

        # With an `else`, Triton would have to merge the variables of the two branches.
        branch = early_exit(Test(tuple(map(Bound, premises))), interior)
        remark = Remark(self.name, True, "interior tiles run unmasked, and only a tail is masked")

        return replace(kernel, body=(branch, *kernel.body)), [remark]


def in_every_lane(bound: Bound, access: Access) -> Polynomial | None:
    """A scalar that is nonnegative exactly when ``bound`` holds in all lanes."""
    worst = bound.slack

    # A chained division is right only behind the terms before it.
    if access.is_chained and any(isinstance(a, Division) and a.level for a in worst.atoms()):
        return None

    while isinstance(lane := worst.top, LaneVariable):
        factor, worst = worst.split(lane)

        if (step := factor.as_int()) is None:
            return None

        worst += min(0, step * (max(lane.shape) - 1))

    return None if worst.level is Level.LANE else worst
