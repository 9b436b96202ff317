"""Leaves out the steps of a product's loop in which a mask holds in no lane."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import assignment, between, code, edit, local
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.statements import Statement
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.products.comparisons import wild, written
from ninetoothed_spec.passes.products.findings import finder, is_large_product, missed
from ninetoothed_spec.passes.products.form import product_loops, require_range
from ninetoothed_spec.passes.products.limits import named_limits
from ninetoothed_spec.passes.products.masks import Mask, masks_of, step_atom, with_givens
from ninetoothed_spec.passes.products.neutral import needs_first_step
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant


@dataclass(frozen=True)
class Skip(Pass):
    name: str = "skip"

    field = "skips"

    def options(self, variant: Variant, call: Workload) -> Options:
        if not (is_large_product(variant, call) and call.may_regroup):
            return (), ()

        if isinstance(found := _find(variant, call), str):
            needs = "a mask under which a step adds nothing"

            return missed(self.name, "the steps that are masked entirely still run", found, needs)

        return [True] * found, ()

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        """It only ever takes work away."""
        return []

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if not facts.schedule.skips:
            return kernel, []

        kernel = with_givens(kernel, facts)
        found, names = _bounds(kernel, facts), Names(kernel.names)

        def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
            yield from _narrowed(step, found[step], names) if step in found else (statement,)

        return kernel.with_body(kernel.flow.rebuilt(rewrite)), [
            Remark(self.name, True, "a loop leaves out the steps that are masked entirely")
        ] * bool(found)


class _Bound(NamedTuple):
    """Steps are masked entirely where ``slope * step + rest < 0``.

    :param spare: How many of those must run before the others.
    """

    mask: Mask
    slope: int
    rest: Polynomial
    spare: int


@finder("skip")
def _find(kernel: Kernel, facts: Facts) -> bool:
    return bool(_bounds(with_givens(kernel, facts), facts))


def _bounds(kernel: Kernel, facts: Facts) -> dict[Step, list[_Bound]]:
    """:raises ObstacleError: If there is none, though some steps are masked entirely."""
    found: dict[Step, list[_Bound]] = {}
    obstacle = None

    for loop in product_loops(kernel):
        step = step_atom(loop, facts)

        for mask in masks_of(loop, facts, kernel.flow) if step and step.is_at_least(0) else ():
            assert step is not None
            failing = (s.most for s in mask.slacks if not facts.prover.nonnegative(s.most))
            parts = [(slope.as_int(), rest) for slope, rest in (s.split(step) for s in failing)]
            linear = [(slope, rest) for slope, rest in parts if slope and step not in rest.walk()]

            if not linear:
                continue

            try:
                require_range(loop, facts)
                spare = needs_first_step(loop, mask, kernel.flow, facts)
            except ObstacleError as error:
                obstacle = obstacle or error

                continue

            facts.require_narrow((*mask.sides, *(rest * 2 for _, rest in linear)))
            found.setdefault(loop, []).extend(_Bound(mask, *pair, spare) for pair in linear)

    if obstacle and not found:
        raise obstacle

    return found


def _narrowed(loop: Step, bounds: list[_Bound], names: Names) -> Iterator[Statement]:
    """At least one step stays, which does to a row without keys what all of them would."""
    first, end, statements = named_limits(loop, names)
    spare = max(bound.spare for bound in bounds)

    yield from statements

    for mask, slope, rest, _ in sorted(bounds, key=lambda bound: bound.slope):
        if slope < 0:
            target, value = end, rest
            text = f"tl.minimum(end, tl.maximum(tl.maximum(x, 0) // {-slope}, first) + 1)"
        else:
            target, value = first, -rest + (slope - 1 - slope * spare)
            text = f"tl.maximum(first, tl.minimum(tl.maximum(x, 0) // {slope}, end - 1))"

        statement, node = written(value, assignment(target, unset := code("None")))
        new = code(text, x=node, first=local(first), end=local(end))

        if mask.givens:
            new = code(
                "tl.where(wild, old, new)", wild=wild(mask.givens), old=local(target), new=new
            )

        yield edit(statement, {unset: new})

    yield between(loop.statement, local(first), local(end))
