"""Lays several steps of a loop out together and loads for all first, where its tiles must stay."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import ZERO, Polynomial
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import Node, index_into, load_into, loop_over
from ninetoothed_spec.ir.expr import Const, Counter, Normal
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.statements import Access, Statement, rewrite_sites
from ninetoothed_spec.passes.base import Options, Pass, per_variant
from ninetoothed_spec.passes.counters import counter_obstacle
from ninetoothed_spec.passes.early_loads import movable_loads, require_movable, with_tiles
from ninetoothed_spec.passes.moves import moved
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.scoping import with_private_locals
from ninetoothed_spec.passes.spans import Span, simple_span, with_limits
from ninetoothed_spec.passes.tidy import tidied
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

MAX_STEPS, MIN_STEPS = 8, 4
"""Laid out together. Fewer gain nothing over ``prefetch``."""

_ELEMENTS_PER_THREAD = 8


@dataclass(frozen=True)
class Unroll(Pass):
    name: str = "unroll"

    field = "in_flight"

    def options(self, variant: Variant, call: Workload) -> Options:
        budget = _ELEMENTS_PER_THREAD * call.threads
        flow = variant.kernel.flow
        loops = _loops(variant) if call.is_large and flow.loops and "dot" not in flow.names else ()
        is_due = any(
            min(budget // elements, count.evaluate(call.values)) >= MIN_STEPS
            for elements, count in loops
        )

        return [budget] * is_due, ()

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if not (budget := facts.schedule.in_flight):
            return kernel, []

        kernel, remarks = tidied(kernel, facts), []
        names = Names(kernel.names)

        def rewrite(step: Step, statement: Statement) -> Iterable[Statement]:
            span = simple_span(step, kernel.flow, facts)
            loads = movable_loads(step, span, facts) if span else {}
            steps = min(MAX_STEPS, 1 << (budget // _elements(loads)).bit_length() >> 1)

            if not (span and loads) or steps < MIN_STEPS or not facts.require(span.count):
                return [statement]

            # The loop's own variable would be missing after it.
            if any(merge.name == b.name for merge in step.merges for b in step.bindings):
                return [statement]

            if counter_obstacle(step, facts) or facts.prover.nonnegative(-span.count + steps - 1):
                return [statement]

            require_movable(step, loads, facts)
            remarks.append(Remark(self.name, True, f"a loop loads for {steps} steps at a time"))

            return _unrolled(step, span, loads, steps, names, facts)

        return with_private_locals(kernel.with_body(kernel.flow.rebuilt(rewrite))), remarks


@per_variant
def _loops(variant: Variant) -> list[tuple[int, Polynomial]]:
    """For each loop that has loads to move, their elements and its number of steps."""
    facts, found = variant.facts.trial(), []

    with contextlib.suppress(ObstacleError):
        kernel = tidied(variant.received["unroll"], facts)

        for loop in kernel.flow.loops:
            span = simple_span(loop, kernel.flow, facts)

            if span and (loads := movable_loads(loop, span, facts)):
                found.append((_elements(loads), span.count))

    return found


def _elements(loads: Iterable[Access]) -> int:
    return max(sum(math.prod(load.shape or ()) for load in loads), 1)


def _unrolled(
    loop: Step, span: Span, loads: dict[Access, Node], steps: int, names: Names, facts: Facts
) -> Iterator[Statement]:
    """Whole rounds of ``steps``, and then the author's loop for the rest."""
    rounds = facts.lower.simplifier.quotient(span.count, Polynomial.of(steps))
    counter = Counter(names.temporary("round"), Const(0), Normal(rounds), Const(1), False, True)
    first = span.start + (facts.lower(counter) or ZERO) * steps
    ahead, work = list[Statement](), list[Statement]()

    for index in (first + offset for offset in range(steps)):
        tiles = {load: names.temporary(f"{load.argument}_tile") for load in loads}
        body = tuple(with_tiles(step, tiles) for step in loop.blocks[0])
        loading = tuple(load_into(tiles[load], load, fill) for load, fill in loads.items())
        work += (index_into(b.name, index) for b in loop.bindings if b.value.users)

        for block, target in ((loading, ahead), (body, work)):
            target += rewrite_sites(block, partial(moved, values={span.index: index}, facts=facts))

    yield loop_over(counter, (*ahead, *work))

    if not facts.prover.nonnegative(span.start + rounds * steps - span.stop):
        rest = span.start + rounds * steps

        yield with_limits(loop.statement, rest, span.stop, loop.statement.blocks[0])
