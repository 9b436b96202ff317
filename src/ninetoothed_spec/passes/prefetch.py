"""Loads a loop's next tile before it works on this one, where Triton does not pipeline."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dots import dots_in
from ninetoothed_spec.ir.edit import Node, assignment, code, load_into
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.statements import Access, Bound, Statement, sites_of
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.divisible import prune_masks, pruned
from ninetoothed_spec.passes.early_loads import movable_loads, require_movable, with_tiles
from ninetoothed_spec.passes.spans import Span, simple_span, with_limits
from ninetoothed_spec.passes.substitution import substituted
from ninetoothed_spec.passes.vectors import by_alignment, scalar_accesses
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

# Beyond this a thread has no registers left for a second copy of its tiles.
_MAX_ELEMENTS_PER_THREAD = 32

# Triton pipelines the operands of a `dot` in units of at least this many bytes.
_ASYNC_COPY_BYTES = 4


@dataclass(frozen=True)
class Prefetch(Pass):
    name: str = "prefetch"

    field = "prefetched"

    def options(self, variant: Variant, call: Workload) -> Options:
        pointers = call.is_large and _unpipelined(variant, call) - call.chosen.descriptors

        return [pointers] * bool(pointers), ()

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        wanted = facts.schedule.prefetched
        names = Names(kernel.names)
        early: dict[str, None] = {}

        def pipelined(step: Step, statement: Statement) -> Iterable[Statement]:
            span = simple_span(step, kernel.flow, facts)

            # A loop that starts at a run-time step is the last step of a split one.
            is_main = span is not None and span.start.as_int() is not None

            found = movable_loads(step, span, facts) if span and is_main else {}

            if span and (loads := {k: fill for k, fill in found.items() if k.pointer in wanted}):
                require_movable(step, loads, facts)
                early.update(dict.fromkeys(load.pointer for load in loads))

                return _pipelined(step, span, loads, names, facts)

            return [statement]

        if wanted:
            kernel = kernel.with_body(kernel.flow.rebuilt(pipelined))

        needs = "an innermost loop with one `dot` at most, which loads it in every step"
        labels = {p: kernel.signature.parameters[p].label for p in sorted(wanted)}

        return kernel, [
            Remark(self.name, True, f"a loop loads `{label}` one step ahead")
            if pointer in early
            else Remark(self.name, False, f"a loop waits for each load of `{label}`", needs)
            for pointer, label in labels.items()
        ]


@by_alignment
def _unpipelined(variant: Variant, call: Workload) -> frozenset[str]:
    """Triton itself loads ahead only in a loop with a ``dot``."""
    flow, scalar, pointers = variant.kernel.flow, scalar_accesses(variant, call), set()
    dtype, is_light = variant.facts.premises.dtype, flow.names.isdisjoint(("exp", "exp2"))

    for loop in flow.loops:
        has_dot = bool(dots_in(flow, loop.blocks[0]))

        # A swept tile has enough loads in flight. A second pays only behind an exponential.
        if (counter := loop.statement.counter) and counter.has_own_steps and is_light:
            continue

        loads = {
            site
            for site in sites_of(loop.statement.blocks[0])
            if isinstance(site, Access) and site.shape and not site.is_store
            if not has_dot or (site in scalar and dtype(site.pointer).itemsize < _ASYNC_COPY_BYTES)
        }
        elements = sum(math.prod(load.shape or ()) for load in loads)

        if elements <= _MAX_ELEMENTS_PER_THREAD * call.threads:
            pointers |= {load.pointer for load in loads}

    return frozenset(pointers)


def _pipelined(
    step: Step, span: Span, loads: dict[Access, Node], names: Names, facts: Facts
) -> Iterator[Statement]:
    def load_at(index: Polynomial, load: Access, target: str) -> Statement:
        moved = substituted(load, {span.index: index}, (Bound(span.stop - index - 1),), facts)

        return load_into(target, pruned(moved, facts.prover), loads[load])

    current = {load: names.temporary(f"{load.argument}_tile") for load in loads}
    upcoming = {load: names.temporary(f"{load.argument}_next") for load in loads}

    handovers = tuple(assignment(current[load], code(upcoming[load])) for load in loads)
    ahead = tuple(load_at(Polynomial.of(span.index) + 1, load, upcoming[load]) for load in loads)
    loop, work = step.statement, tuple(with_tiles(inner, current) for inner in step.blocks[0])
    last = span.stop - 1

    yield from (load_at(span.start, load, upcoming[load]) for load in loads)

    # A last step of its own keeps unmasked loads so. Any other load masks the step past the end.
    if any(load.terms for load in loads) or not facts.prover.nonnegative(last - span.start):
        yield with_limits(loop, span.start, span.stop, (*handovers, *ahead, *work))
    else:
        unmasked = prune_masks(ahead, facts.prover.assuming(last - span.index - 1))

        yield with_limits(loop, span.start, last, (*handovers, *unmasked, *work))
        yield with_limits(loop, last, span.stop, (*handovers, *work))
