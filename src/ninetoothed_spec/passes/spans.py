"""Reads and replaces the limits of an innermost loop that counts up by 1."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ninetoothed_spec.arith.polynomial import Atom, Polynomial
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dots import dots_in
from ninetoothed_spec.ir.expr import Const, Normal, evaluate
from ninetoothed_spec.ir.flow import Flow, Form, Step
from ninetoothed_spec.ir.lower import CounterVariable
from ninetoothed_spec.ir.statements import Block, Index, Statement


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
