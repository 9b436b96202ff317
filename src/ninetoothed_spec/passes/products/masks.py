"""Finds each ``where`` in a loop whose condition compares offsets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ninetoothed_spec.arith.polynomial import Atom, Polynomial
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.edit import Edits, assignment, edit, local, node_of
from ninetoothed_spec.ir.flow import Flow, Kind, Step, Touch, Value, reachable, values_of
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.ir.statements import Statement
from ninetoothed_spec.passes.products.comparisons import INDEX_TYPES, Comparisons, Given, Slack
from ninetoothed_spec.passes.products.form import product_loops
from ninetoothed_spec.passes.products.readable import readable
from ninetoothed_spec.passes.sites import polynomials_of
from ninetoothed_spec.passes.substitution import is_normal


@dataclass(frozen=True)
class Mask:
    """A ``where`` that gives ``fill`` unless all of ``slacks`` hold.

    :param is_complete: Whether it gives ``kept`` if they do.
    :param sides: The application's integers, which must not wrap for this to be right.
    """

    where: Value
    kept: Value
    fill: Value
    slacks: tuple[Slack, ...]
    is_complete: bool
    sides: tuple[Polynomial, ...]

    @property
    def givens(self) -> list[Given]:
        atoms = (atom for side in self.sides for atom in side.atoms())

        return list(dict.fromkeys(atom for atom in atoms if isinstance(atom, Given)))


def with_givens(kernel: Kernel, facts: Facts) -> Kernel:
    """Readable, and with the lengths that each step loads for a mask loaded before the loop."""
    kernel = readable(kernel, facts)
    loads = {loop: _steady_loads(loop, facts) for loop in product_loops(kernel)}
    names, held = Names(kernel.names), dict[Value, str]()

    for load in (load for each in loads.values() for load in each):
        held[load] = names.temporary("length")

    def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
        for load in loads.get(step, ()):
            assert load.step is not None
            yield edit(assignment(held[load], node_of(load), *load.step.statement.sites), {})

        edits: Edits = {node_of(v): local(held[v]) for v in step.values if v in held}

        yield edit(statement, edits) if edits else statement

    return kernel.with_body(kernel.flow.rebuilt(rewrite)) if held else kernel


def masks_of(loop: Step, facts: Facts, flow: Flow | None = None) -> list[Mask]:
    """:param flow: With it, a mask may rest on a local that the loop does not read."""
    masks, givens = [], dict[Value, Given]()

    for where in (v for step in loop.blocks[0] for v in step.values if v.calls("where")):
        if len(where.inputs) != 3 or len(where.operands) != 3:
            continue

        test, first, second = where.operands
        holds = _rank(first) >= _rank(second)
        reader = Comparisons(loop, facts, givens, flow)
        found = list(reader.conjuncts(test, holds))

        if slacks := tuple(filter(None, found)):
            kept, fill = (first, second) if holds else (second, first)
            masks.append(Mask(where, kept, fill, slacks, None not in found, (*reader.sides,)))

    return masks


def step_atom(loop: Step, facts: Facts) -> Atom | None:
    counter = loop.statement.counter
    index = facts.lower(counter) if counter else None

    return index.as_atom() if index and index.level else None


def last_steps(loop: Step, facts: Facts) -> list[Polynomial]:
    """Values that grow with the last step that is not masked, unless the first is bounded too."""
    if (step := step_atom(loop, facts)) is None:
        return []

    parts = [slack.most.split(step) for mask in masks_of(loop, facts) for slack in mask.slacks]

    if any((slope.as_int() or 0) > 0 for slope, _ in parts):
        return []

    return [rest for slope, rest in parts if (slope.as_int() or 0) < 0]


def compared_scalars(kernel: Kernel) -> list[str]:
    """The run-time scalars that a mask in a product's loop may hold."""
    parts = (part for loop in product_loops(kernel) for part in _compared(loop))
    found = (
        kernel.signature.parameters[v.name]
        for v in dict.fromkeys(parts)
        if v.kind is Kind.PARAMETER
    )

    return [
        p.name for p in found if p.role is Role.SCALAR and not (p.is_constexpr or kernel.rebinds)
    ]


def _compared(loop: Step) -> list[Value]:
    """What the conditions of its ``where`` are computed from."""
    values = (value for step in loop.blocks[0] for value in step.values)
    tests = (value.operands[0] for value in values if value.calls("where") and value.operands)

    return reachable(tests, lambda value: [] if value.calls("dot") else value.operands)


def _steady_loads(loop: Step, facts: Facts) -> list[Value]:
    """Those of one integer for a mask, which every step repeats. Guards that there is a step."""
    step, counter = step_atom(loop, facts), loop.statement.counter

    def is_steady(load: Value) -> bool:
        return (
            load.access is not None
            and load.step in loop.blocks[0]
            and load.is_certain
            and is_normal(load.access)
            and load.shape is not None
            and set(load.shape) <= {1}
            and load.operands[0].kind is Kind.CONSTANT
            and Dtypes(facts.premises.dtype)(load) in INDEX_TYPES
            and not any(step in set(each.walk()) for each in polynomials_of(load.access))
        )

    if not (step and step.lower is not None and step.upper and counter and counter.reaches_stop):
        return []

    if any(value.touch & Touch.WRITE for value in values_of([loop])) or loop.may_jump:
        return []

    loads = list(filter(is_steady, _compared(loop)))

    return loads if loads and facts.require(step.upper - step.lower) else []


def _rank(value: Value) -> int:
    """Of two operands, the one that is kept is data, or else 0."""
    parts = reachable([value], lambda v: v.operands)

    if any(v.site or v.kind in (Kind.MERGE, Kind.COUNTER) for v in parts):
        return 2

    return value.kind is Kind.CONSTANT and value.constant == 0
