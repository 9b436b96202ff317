"""Drops index assignments that nothing reads any more.

Sharing, hoisting and naming follow from how :mod:`ninetoothed_spec.ir.write` prints.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Alias
from ninetoothed_spec.ir.kernel import Block, Kernel, statements_of
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Cleanup:
    name: str = "cleanup"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        remarks = []

        while dead := {s.alias for s in statements_of(kernel.body) if s.alias} - set(
            _reads(kernel)
        ):
            kernel = replace(kernel, body=_without(kernel.body, dead))
            remarks += [
                Remark(self.name, True, f"`{name}` is no longer needed") for name in sorted(dead)
            ]

        return kernel, remarks


def _reads(kernel: Kernel) -> Iterator[str]:
    yield from (part.name for part in kernel.parts if isinstance(part, Alias))

    for tree in kernel.syntax:
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                yield node.id


def _without(block: Block, dead: set[str]) -> Block:
    return tuple(
        replace(statement, blocks=tuple(_without(inner, dead) for inner in statement.blocks))
        for statement in block
        if statement.alias not in dead
    )
