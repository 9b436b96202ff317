"""Loads a block forwards and flips it, where its rows run backwards through memory.

Triton sees no run of addresses in such a block, and may then lay the threads across the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import ONE
from ninetoothed_spec.compat.features import FLIPS
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import Edits, added_access, code, edit, node_of
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lower import LaneVariable
from ninetoothed_spec.ir.statements import Access, Statement
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.moves import mirrored
from ninetoothed_spec.passes.sites import lanes_of, offset_of
from ninetoothed_spec.passes.substitution import is_normal
from ninetoothed_spec.passes.vectors import is_vectorized
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant


@dataclass(frozen=True)
class Mirror(Pass):
    name: str = "mirror"

    field = "mirrors"

    def options(self, variant: Variant, call: Workload) -> Options:
        """Where each thread holds single elements, a flip crosses warps and costs far more."""
        loads = variant.kernel.accesses if call.is_large and FLIPS.is_supported else ()
        found = [(a, lane) for a in loads if (lane := _backward_lane(a, variant.facts))]
        forward = (mirrored(load, [lane], variant.facts.trial()) for load, lane in found)

        return [True] * (bool(found) and all(is_vectorized(a, call.values) for a in forward)), ()

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if not facts.schedule.mirrors:
            return kernel, []

        remarks = []

        def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
            edits: Edits = {}

            for load in step.touches:
                is_plain = load.is_certain and all(fill.shape == () for fill in load.operands)

                if load.access and is_plain and (lane := _backward_lane(load.access, facts)):
                    forward = mirrored(load.access, [lane], facts)
                    statement, node = added_access(statement, forward, load)
                    edits[node_of(load)] = code(f"tl.flip(block, {lane.axis})", block=node)
                    reason = f"{forward.description} runs forwards, and is flipped"
                    remarks.append(Remark(self.name, True, reason))

            yield edit(statement, edits) if edits else statement

        body = kernel.flow.rebuilt(rewrite)

        return replace(kernel, body=body) if remarks else kernel, remarks


def _backward_lane(load: Access, facts: Facts) -> LaneVariable | None:
    """The last axis, if it steps by -1 and an earlier one takes longer steps."""
    if load.is_store or load.is_buffer or not is_normal(load) or len(load.shape or ()) < 2:
        return None

    lanes = sorted(lanes_of([load]), key=lambda lane: lane.axis - len(lane.shape))
    steps = [offset_of(load).split(lane)[0] for lane in lanes]

    if len(lanes) < 2 or steps[-1] != -ONE or ONE in steps or not any(steps[:-1]):
        return None

    # `flip` works on the bits of whole numbers, which a boolean is not.
    is_plain = facts.premises.dtype(load.pointer).itemsize > 1

    return lanes[-1] if is_plain and len(lanes[-1].shape) == len(load.shape or ()) else None
