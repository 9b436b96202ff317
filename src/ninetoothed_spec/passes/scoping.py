"""Keeps the application's locals valid where a pass opens a loop or changes their shapes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.edit import assignment, constant_named_by, local, renamed
from ninetoothed_spec.ir.flow import Dims, Kind, Step, Value, behind, reachable, walk_steps
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names, temporary_label
from ninetoothed_spec.ir.operations import COMPARISONS, REDUCTIONS
from ninetoothed_spec.ir.scopes import names_bound_by
from ninetoothed_spec.ir.statements import Block, Index, Statement, statements_of
from ninetoothed_spec.passes.tidy import constant_of

_RING = ("add", "sub", "mul", "neg")

_MIXING = (*_RING, "truediv", "floordiv", "mod", "maximum", "minimum", "where")


def with_private_locals(kernel: Kernel) -> Kernel:
    """Renames a local within a block that binds it for its own use, or to another shape.

    Triton would carry it through the block, and insist on the type that it had before.
    """
    names = Names(kernel.names)

    if any(map(constant_named_by, statements_of(kernel.body))):
        kernel = kernel.with_body(_single_constants(kernel.body, set(), names))

    clashes = dict(_clashes(kernel.flow.steps, {}))

    def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
        own = clashes.get(step, [])
        merges = [merge for merge in step.merges if merge.name in own]
        leaving = {merge.name: _another(merge.name, names) for merge in merges}

        def private(side: int) -> Block:
            new = {old: leaving.get(old) or _another(old, names) for old in own}
            inside = set(walk_steps(step.blocks[side]))
            reads = [binding for inner in inside for binding in inner.reads]
            reads += (merge.merged[side] for merge in merges)
            entering = {binding.name for binding in behind(reads) if binding.step not in inside}
            copies = (_copy(new[old], old) for old in own if old in entering)

            return (*copies, *renamed(statement.blocks[side], new))

        yield replace(statement, blocks=(private(0), private(1))) if own else statement
        yield from (_copy(old, new) for old, new in leaving.items())

    return kernel.with_body(kernel.flow.rebuilt(rewrite)) if clashes else kernel


def _another(name: str, names: Names) -> str:
    return names.temporary(temporary_label(name) or name)


def _copy(target: str, source: str) -> Statement:
    return assignment(target, local(source))


def _single_constants(block: Block, outer: set[str], names: Names) -> Iterator[Statement]:
    """Triton refuses a ``constexpr`` whose name is bound already."""
    live = set(outer)

    while block:
        if (old := constant_named_by(block[0])) and old in live:
            block = renamed(block, {old: _another(old, names)})

        statement, block = block[0], block[1:]
        blocks = (tuple(_single_constants(inner, live, names)) for inner in statement.blocks)

        yield replace(statement, blocks=tuple(blocks))

        if statement.counter is None or statement.counter.is_static:
            live.update(names_bound_by(statement))


def _clashes(
    steps: list[Step], outer: Mapping[str, Dims | None]
) -> Iterator[tuple[Step, list[str]]]:
    """:param outer: The shape of each local that is bound already."""
    live = dict(outer)

    for step in steps:
        sides = [{b.name for s in walk_steps(block) for b in s.bindings} for block in step.blocks]
        bound = set[str]().union(*sides)
        counters = {b.name for each in (step, *step.inner) if each.is_loop for b in each.bindings}
        shapes = {each.name: each.value.shape for each in (*step.bindings, *step.merges)}
        carried = {
            name
            for name, shape in shapes.items()
            if step.is_loop or (shape is not None and shape == live.get(name))
        }

        # Triton merges what both sides of a branch bind, even if nothing reads it.
        unread = bound.intersection(*sides) - shapes.keys()

        if own := ((bound & live.keys()) | unread) - counters - carried:
            yield step, sorted(own)

        for block in step.blocks:
            yield from _clashes(block, live)

        # What a run-time loop binds first ends with it, except for its variable.
        ended = bound if step.is_loop and not _is_static(step) else own
        live |= dict.fromkeys(bound - ended) | shapes


def _is_static(loop: Step) -> bool:
    return bool(loop.statement.counter and loop.statement.counter.is_static)


def counter_obstacle(loop: Step, facts: Facts) -> str | None:
    """Why an int32 tensor cannot stand for the loop's variable.

    In a ``static_range``, and in any loop on the interpreter, that is one of Python's integers.
    """
    dtypes = Dtypes(facts.premises.dtype)
    counters = [binding.value for binding in loop.bindings]

    def is_integer(value: Value) -> bool:
        is_size = isinstance(value.site, Index) and value.shape == ()

        return is_size or value.kind is Kind.COUNTER or constant_of(value, facts) is not None

    def is_integral(value: Value) -> bool:
        if value.calls("floordiv", "mod"):
            # Python floors, and Triton truncates.
            numerator, divisor = value.operands
            counter = loop.statement.counter
            first = facts.lower(counter.start) if counter else None

            return (
                numerator in counters
                and (constant_of(divisor, facts) or 0) > 0
                and first is not None
                and facts.prover.nonnegative(first)
            )

        return is_integer(value) or (value.calls(*_RING) and all(map(is_integral, value.operands)))

    def is_alike(user: Value) -> bool:
        # A branch on a constant compiles one side alone.
        if user.calls(*COMPARISONS) or user.kind in (Kind.CONTROL, Kind.MERGE):
            return not _is_static(loop)

        if user.access or user.calls("cast") or is_integral(user):
            return True

        others = [v for v in user.operands[user.calls("where") :] if not is_integral(v)]

        if user.calls("where", "maximum", "minimum") or user.kind is Kind.BUILTIN:
            return user.name in ("where", "maximum", "minimum", "max", "min") and not any(
                _may_be_narrow(other, dtypes) for other in others
            )

        return (
            user.calls(*_MIXING)
            and bool(others)
            and not any(other.is_fixed or _may_be_narrow(other, dtypes) for other in others)
        )

    numbers = reachable(counters, lambda value: filter(is_integral, value.users))

    if all(is_alike(user) for number in numbers for user in number.users):
        return None

    return f"it computes with `{loop.bindings[0].name}` as with a constant"


def _may_be_narrow(value: Value, dtypes: Dtypes) -> bool:
    """Whether it may be an integer of under 32 bits, whose type a constant would take."""

    def is_open(each: Value) -> bool:
        return not (dtypes(each) or dtypes.is_floating(each) or each.calls(*REDUCTIONS))

    def is_narrow(each: Value) -> bool:
        if (dtype := dtypes(each)) is None:
            return each.calls("cast", "zeros", "full")

        return dtype.itemsize < 4 and not (dtype.is_floating_point or each.calls(*COMPARISONS))

    return any(map(is_narrow, reachable([value], lambda v: v.operands * is_open(v))))
