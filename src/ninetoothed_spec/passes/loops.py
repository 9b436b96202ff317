"""Splits a loop into whole steps, which need no mask, and a last step that does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ninetoothed_spec.arith.polynomial import Atom, Polynomial
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import walk
from ninetoothed_spec.ir.flow import Flow, Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import (
    Access,
    Block,
    Bound,
    Statement,
    sites_of,
)
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.passes.divisible import prune_masks
from ninetoothed_spec.passes.spans import simple_span, with_limits
from ninetoothed_spec.passes.tails import in_every_lane
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Loops(Pass):
    name: str = "loops"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        remarks = []

        def split(step: Step, statement: Statement) -> tuple[Statement, ...]:
            halves = _split(step, kernel.flow, facts)

            if halves:
                reason = "only the last step of a loop checks the loop's bound"
                remarks.append(Remark(self.name, True, reason))

            return halves or (statement,)

        # A descriptor has no mask to lose.
        if not facts.unaligned_counts or facts.schedule.descriptors:
            return kernel, []

        return replace(kernel, body=kernel.flow.rebuilt(split)), remarks


def _split(step: Step, flow: Flow, facts: Facts) -> tuple[Statement, Statement] | None:
    loop = step.statement

    # Under an aligned bound the mask costs less than a second loop does.
    if loop.counter is None or facts.unaligned_counts.isdisjoint(walk([loop.counter.stop])):
        return None

    if (span := simple_span(step, flow, facts)) is None:
        return None

    body, proves = loop.blocks[0], facts.prover.nonnegative

    for whole in _whole_steps(body, span.index, facts):
        if proves(whole - span.start) and proves(span.stop - whole):
            pruned = prune_masks(body, facts.prover.assuming(whole - span.index - 1))

            return with_limits(loop, span.start, whole, pruned), with_limits(
                loop, whole, span.stop, body
            )

    return None


def _whole_steps(body: Block, variable: Atom, facts: Facts) -> Iterator[Polynomial]:
    """For each mask term, the first step at which it may fail in some lane."""
    for access in sites_of(body):
        for term in access.terms if isinstance(access, Access) else ():
            assert isinstance(access, Access)
            slack = in_every_lane(term, access) if isinstance(term, Bound) else None

            if slack is None:
                continue

            factor, rest = slack.split(variable)

            if (factor.as_int() or 0) < 0 and not rest.level:
                yield facts.lower.simplifier.quotient(rest, -factor) + 1
