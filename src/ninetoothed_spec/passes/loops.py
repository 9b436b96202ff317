"""Splits a loop into whole steps, which need no mask, and a last step that does."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dots import dots_of
from ninetoothed_spec.ir.expr import Normal, evaluate, walk
from ninetoothed_spec.ir.kernel import (
    Access,
    Block,
    Bound,
    Index,
    Kernel,
    Statement,
    sites_of,
    statements_of,
)
from ninetoothed_spec.passes.divisible import prune_masks
from ninetoothed_spec.passes.tails import in_every_lane
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Loops:
    name: str = "loops"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        remarks = []

        def visit(block: Block) -> Iterator[Statement]:
            for statement in block:
                if halves := _split(statement, facts):
                    reason = "only the last step of a loop checks the loop's bound"
                    remarks.append(Remark(self.name, True, reason))

                    yield from halves
                else:
                    blocks = tuple(tuple(visit(inner)) for inner in statement.blocks)

                    yield replace(statement, blocks=blocks)

        return replace(kernel, body=tuple(visit(kernel.body))), remarks


def _split(loop: Statement, facts: Facts) -> tuple[Statement, Statement] | None:
    counter = loop.counter

    if counter is None or counter.is_static or evaluate(counter.step, facts.constants) != 1:
        return None

    if not counter.reaches_stop:
        return None

    # Under an aligned bound the mask costs less than a second loop does.
    if facts.unaligned_counts.isdisjoint(walk([counter.stop])):
        return None

    body, orelse = loop.blocks
    index, start, stop = map(facts.lower, (counter, counter.start, counter.stop))
    # Only innermost loops are split, so that the source at most doubles.
    obstacles = (ast.For, ast.While, ast.Break, ast.Return)

    if orelse or any(isinstance(inner.node, obstacles) for inner in statements_of(body)):
        return None

    # Triton lays out a second copy of chained products differently from the first. With 16
    # warps, release 3.6 then computes attention wrongly.
    if sum(len(dots_of(inner)) for inner in statements_of(body)) > 1:
        return None

    if index is None or start is None or stop is None:
        return None

    for whole in _whole_steps(body, index, facts):
        if facts.prover.nonnegative(whole - start) and facts.prover.nonnegative(stop - whole):
            first, last, step = loop.sites
            assert isinstance(last, Index)
            middle = replace(last, value=Normal(whole))
            pruned = prune_masks(body, facts.prover.assuming(whole - index - 1))

            return (
                replace(loop, sites=(first, middle, step), blocks=(pruned, ())),
                replace(loop, sites=(middle, last, step)),
            )

    return None


def _whole_steps(body: Block, index: Polynomial, facts: Facts) -> Iterator[Polynomial]:
    """For each mask term, the first step at which it may fail in some lane."""
    variable = index.as_atom()

    for access in sites_of(body):
        for term in access.terms if isinstance(access, Access) else ():
            assert isinstance(access, Access)
            slack = in_every_lane(term, access) if isinstance(term, Bound) else None

            if variable is None or slack is None:
                continue

            factor, rest = slack.split(variable)

            if (factor.as_int() or 0) < 0 and not rest.level:
                yield facts.lower.simplifier.quotient(rest, -factor) + 1
