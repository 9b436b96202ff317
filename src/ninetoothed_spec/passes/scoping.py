"""Keeps the application's locals valid where a pass opens a loop or changes their shapes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ninetoothed_spec.ir.edit import assignment, constant_named_by, local, renamed
from ninetoothed_spec.ir.flow import Dims, Step, behind, walk_steps
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names, temporary_label
from ninetoothed_spec.ir.scopes import names_bound_by
from ninetoothed_spec.ir.statements import Block, Statement, statements_of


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
        ended = bound if step.is_loop and not step.is_static else own
        live |= dict.fromkeys(bound - ended) | shapes
