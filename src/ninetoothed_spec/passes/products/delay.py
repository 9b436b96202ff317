"""Runs the second of two chained products one step late.

It then multiplies while the next step's exponentials are computed. Every value stays as it was.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from ninetoothed_spec.arith.polynomial import Atom, Polynomial
from ninetoothed_spec.compat.features import PIPELINING
from ninetoothed_spec.compiler.schedule import Delays
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dots import dot_operands, fed_dots
from ninetoothed_spec.ir.edit import assignment, between, code, constant_named_by, local, renamed
from ninetoothed_spec.ir.expr import Alias, Normal
from ninetoothed_spec.ir.flow import Binding, Form, Step, Value, walk_steps
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names, temporary_label
from ninetoothed_spec.ir.statements import Statement, expressions_of, rewrite_sites
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.counters import counter_obstacle
from ninetoothed_spec.passes.moves import moved
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.products.findings import finder, is_large_product, missed
from ninetoothed_spec.passes.products.form import dots_of, product_loops, require_range
from ninetoothed_spec.passes.products.limits import named_limits
from ninetoothed_spec.passes.products.masks import step_atom
from ninetoothed_spec.passes.products.readable import readable
from ninetoothed_spec.passes.products.sizes import count_steps
from ninetoothed_spec.passes.scoping import with_private_locals
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

MIN_SHAPE = (64, 128)
"""Of the late product. With fewer rows it does not run on its own, and with fewer columns it is
over long before the exponentials."""

MIN_STEPS, MIN_STAGES = 4, 3

HELD_PER_THREAD, HELD_WITH_SUMS = 192, 128
"""The accumulator and two steps' scores must leave a thread some registers, and more for sums."""

_MAX_WARPS = 8
"""With more, Triton 3.6 miscompiles a second copy of chained products."""


@dataclass(frozen=True)
class Delay(Pass):
    name: str = "delay"

    field = "delays"

    def options(self, variant: Variant, call: Workload) -> Options:
        if not (is_large_product(variant, call) and call.device.has_warp_groups):
            return (), ()

        if (
            not PIPELINING.is_supported
            or call.chosen.shares
            or not any(map(fed_dots, product_loops(variant.kernel)))
        ):
            return (), ()

        if isinstance(found := _find(variant, call), str):
            needs = "a second product that only adds to an accumulator"

            return missed(self.name, "chained products wait for one another", found, needs)

        result, weights = (
            [size or 0 for size in value.shape or (0,)]
            for value in (found.dot, found.dot.operands[0])
        )
        held = (math.prod(result) + 2 * math.prod(weights)) / call.threads
        is_due = (
            all(size >= least for size, least in zip(result, MIN_SHAPE))
            and held <= HELD_PER_THREAD
            and call.num_warps <= _MAX_WARPS
            and {load.pointer for load in dot_operands(found.loop)} <= call.chosen.descriptors
            and (count_steps(found.loop, call) or 0) >= MIN_STEPS
            and call.num_stages >= MIN_STAGES
        )

        return [Delays(with_sums=held <= HELD_WITH_SUMS)] * is_due, ()

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if (delays := facts.schedule.delays) is None:
            return kernel, []

        found = _read(kernel, facts)
        found = _with_sums(found) if delays.with_sums else found
        kernel, names = found.kernel, Names(found.kernel.names)

        def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
            yield from _rotated(found, names, facts) if step is found.loop else (statement,)

        return with_private_locals(kernel.with_body(kernel.flow.rebuilt(rewrite))), [
            Remark(self.name, True, "the second product runs beside the next step's exponentials")
        ]


class _Found(NamedTuple):
    """:param late: The statements that move to the next step.
    :param held: For each of those, the locals of the others that it is the first to read.
    :param position: Where in the next step they run.
    """

    kernel: Kernel
    loop: Step
    step: Atom
    dot: Value
    late: list[Step]
    held: dict[Step, list[str]]
    position: int


def _read(kernel: Kernel, facts: Facts) -> _Found:
    kernel = readable(kernel, facts)
    loops = [loop for loop in product_loops(kernel) if fed_dots(loop)]

    if len(loops) != 1 or len(dots := dots_of(loops[0])) != 2 or fed_dots(loops[0]) != dots[1:]:
        raise ObstacleError("it has other products than two in one loop")

    loop, body = loops[0], loops[0].blocks[0]
    step, counter = step_atom(loop, facts), loop.statement.counter
    require_range(loop, facts)

    # The writer puts a branch's shared indices before it, where the loop's variable is unbound.
    if loop.parent and not (loop.parent.is_loop and loop in loop.parent.blocks[0]):
        raise ObstacleError("the loop is within a branch")

    if obstacle := counter_obstacle(loop, facts):
        raise ObstacleError(obstacle)

    if not (step and step.lower is not None and step.upper and counter and counter.reaches_stop):
        raise ObstacleError("the loop's limits are not known")

    if not facts.require(step.upper - step.lower):
        raise ObstacleError("the loop may have no step")

    late = _late_steps(loop, dots[1])

    if dots[0].step in late or not all(map(_may_move, late)):
        raise ObstacleError("the next step needs the second product")

    # The late statements must have run before this step replaces what is held for them.
    held = _held(loop, late)
    first = min(map(body.index, held), default=len(body))

    if dots[0].step not in body[:first]:
        raise ObstacleError("the accumulator changes before the first product")

    assert dots[0].step is not None
    # A branch within the time of a running product makes `ptxas` wait for each instruction.
    branches = (i for i, each in enumerate(body[:first]) if each.form is Form.BRANCH)
    position = max([body.index(dots[0].step), *branches]) + 1

    return _Found(kernel, loop, step, dots[1], late, held, position)


_find = finder("delay")(_read)


def _with_sums(found: _Found) -> _Found:
    """The weights' sums move too, and come first, which frees the weights' registers early."""
    loop, late = found.loop, found.late
    body, made = loop.blocks[0], _made_by(late)
    weights = {binding for step in late for binding in step.reads} - made

    def is_sum(step: Step) -> bool:
        own = _made_by([step])
        own |= _merges_of(loop, own)
        is_read = any(own & _reads(other) for other in body if other is not step)

        return (
            any(value.calls("sum") for value in step.values)
            and _may_move(step)
            and not (is_read or step.touches)
            and set(step.reads) <= weights | own
        )

    with contextlib.suppress(ObstacleError):
        late = [
            *(step for step in body[found.position :] if step not in late and is_sum(step)),
            *late,
        ]

        return found._replace(late=late, held=_held(loop, late))

    return found


def _reads(step: Step) -> set[Binding]:
    """A branch reads what it may leave as it was."""
    steps = list(walk_steps([step]))
    merged = (old for each in steps for merge in each.merges for old in merge.merged)

    return {*(binding for each in steps for binding in each.reads), *merged}


def _made_by(steps: list[Step]) -> set[Binding]:
    return {binding for each in walk_steps(steps) for binding in (*each.bindings, *each.merges)}


def _merges_of(loop: Step, bindings: set[Binding]) -> set[Binding]:
    """Those through which the loop carries any of ``bindings`` to its next step."""
    return {merge for merge in loop.merges if bindings.intersection(merge.merged)}


def _late_steps(loop: Step, dot: Value) -> list[Step]:
    """The product, all that depends on it in any step, and the loads and casts that feed it."""
    body, late = loop.blocks[0], list[Step]()
    found = [each for each in body if each is dot.step]

    def is_late(step: Step) -> bool:
        made = _made_by(late)
        made |= _merges_of(loop, made)
        own = _made_by([step])
        readers = [other for other in body if own & _reads(other) and other is not step]
        is_light = step.result is not None and (step.result.access or step.result.calls("cast"))

        return bool(made & _reads(step)) or bool(
            is_light and readers and set(readers) <= set(late) and not _merges_of(loop, own)
        )

    while found != late:
        late = found
        found = [step for step in body if step in late or is_late(step)]

    return late


def _may_move(step: Step) -> bool:
    exprs = (expr for site in step.statement.sites for expr in expressions_of(site))

    return (
        step.form is Form.ASSIGNMENT
        and not (step.is_annotated or constant_named_by(step.statement))
        and all(value.access for value in step.touches)
        and all(
            isinstance(expr, Normal) or (expr.is_uniform and Alias not in expr.kinds)
            for expr in exprs
        )
    )


def _held(loop: Step, late: list[Step]) -> dict[Step, list[str]]:
    """One name serves each local in all late statements, so they must see one value of it."""
    made, kept = _made_by(late), _carried_names(loop, late)
    early = _made_by([step for step in loop.blocks[0] if step not in late])
    varying = early | {*loop.bindings, *(merge for merge in loop.merges if merge.name not in kept)}
    seen: dict[str, Binding | None] = {}
    held: dict[Step, list[str]] = {}

    if any(binding.name in kept for binding in early):
        raise ObstacleError("an accumulator has a second use")

    for step in late:
        for binding in (each for each in dict.fromkeys(step.reads) if each in varying):
            if seen.get(binding.name, binding) is not binding or not binding.value.shape:
                raise ObstacleError(f"`{binding.name}` is no tile, or changes within a step")

            held.setdefault(step, []).extend([binding.name] * (binding.name not in seen))
            seen[binding.name] = binding

        seen |= dict.fromkeys(binding.name for binding in step.bindings if binding in made)

    return held


def _carried_names(loop: Step, late: list[Step]) -> set[str]:
    return {merge.name for merge in _merges_of(loop, _made_by(late))}


def _rotated(found: _Found, names: Names, facts: Facts) -> Iterator[Statement]:
    loop, kept = found.loop, _carried_names(found.loop, found.late)
    own = [name for each in found.held.values() for name in each]
    own += (binding.name for step in found.late for binding in step.bindings)
    new = {
        old: names.temporary(f"last_{temporary_label(old) or old}")
        for old in dict.fromkeys(own)
        if old not in kept
    }
    late = renamed(tuple(step.statement for step in found.late), new)
    back = {found.step: Polynomial.of(found.step) - 1}
    first, end, limits = named_limits(loop, names)

    def early(steps: list[Step]) -> Iterator[Statement]:
        for step in steps:
            yield from (assignment(new[old], local(old)) for old in found.held.get(step, ()))
            yield from [step.statement] * (step not in found.late)

    def at(template: str) -> Statement:
        index = code(template, first=local(first), end=local(end))

        return replace(assignment(loop.bindings[0].name, index), counter=loop.statement.counter)

    steps, position = loop.blocks[0], found.position
    behind = rewrite_sites(late, lambda site: moved(site, back, facts))
    body = (*early(steps[:position]), *behind, *early(steps[position:]))
    rest = between(loop.statement, code("first + 1", first=local(first)), local(end))

    yield from (*limits, at("first"), *early(steps))
    yield from (replace(rest, blocks=(body, ())), at("end - 1"), *late)
