"""Drops index assignments that nothing reads any more.

Sharing, hoisting and naming follow from how :mod:`ninetoothed_spec.ir.write` prints.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Alias
from ninetoothed_spec.ir.kernel import Block, Hole, Index, Kernel, Statement, statements_of
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Cleanup:
    name: str = "cleanup"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        remarks = []

        while dead := _index_names(kernel) - set(_reads(kernel)):
            kernel = replace(kernel, body=_without(kernel.body, dead))
            remarks += [
                Remark(self.name, True, f"`{name}` is no longer needed") for name in sorted(dead)
            ]

        return kernel, remarks


def _index_names(kernel: Kernel) -> set[str]:
    names = {name for name in map(_index_name, statements_of(kernel.body)) if name}

    return names - kernel.signature.parameters.keys()


def _index_name(statement: Statement) -> str | None:
    """The name that a statement gives to an index, perhaps with new axes, and nothing else."""
    match statement.node, statement.sites:
        case ast.Assign([ast.Name(name)], ast.Subscript(Hole(), axes)), (Index(value),):
            has_calls = any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(axes))

            return None if value.is_opaque or has_calls else name

    return statement.alias


def _reads(kernel: Kernel) -> Iterator[str]:
    yield from (part.name for part in kernel.parts if isinstance(part, Alias))

    for tree in kernel.syntax:
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
                yield node.id
            elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
                yield node.target.id


def _without(block: Block, dead: set[str]) -> Block:
    return tuple(
        replace(statement, blocks=tuple(_without(inner, dead) for inner in statement.blocks))
        for statement in block
        if _index_name(statement) not in dead
    )
