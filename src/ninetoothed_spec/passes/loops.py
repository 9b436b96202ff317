"""Splits a loop into whole steps, which need no mask, and a last step that does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ninetoothed_spec.arith.polynomial import Atom, Polynomial
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dots import dots_in
from ninetoothed_spec.ir.expr import Const, Normal, evaluate, walk
from ninetoothed_spec.ir.flow import Flow, Form, Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lower import CounterVariable
from ninetoothed_spec.ir.statements import (
    Access,
    Block,
    Bound,
    Index,
    Statement,
    sites_of,
)
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.passes.divisible import prune_masks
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


@dataclass(frozen=True)
class Span:
    """A loop's variable, and the limits that the loop has now."""

    index: Atom
    start: Polynomial
    stop: Polynomial

    @property
    def count(self) -> Polynomial:
        return self.stop - self.start


def simple_span(step: Step, flow: Flow, facts: Facts) -> Span | None:
    """For an innermost run-time loop that counts up by 1 and runs each step to its end."""
    loop, counter = step.statement, step.statement.counter

    if counter is None or counter.is_static or evaluate(counter.step, facts.constants) != 1:
        return None

    body, orelse = step.blocks

    if orelse or any(inner.is_loop or inner.form in (Form.JUMP, Form.EXIT) for inner in step.inner):
        return None

    # Triton lays out a second copy of chained products differently from the first. With 16
    # warps, release 3.6 then computes attention wrongly.
    if not counter.reaches_stop or len(dots_in(flow, body)) > 1:
        return None

    index = facts.lower(counter)
    start, stop = (facts.lower(site.value) for site in loop.sites[:2] if isinstance(site, Index))
    variable = None if index is None else index.as_atom()

    if not isinstance(variable, CounterVariable) or start is None or stop is None:
        return None

    return Span(variable, start, stop) if variable.counter is counter else None


def with_limits(loop: Statement, start: Polynomial, stop: Polynomial, body: Block) -> Statement:
    last, one = loop.sites[1], Const(1)
    assert isinstance(last, Index)
    limits = (replace(last, value=Normal(limit)) for limit in (start, stop))

    return replace(loop, sites=(*limits, Index(one, one)), blocks=(body, ()))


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
