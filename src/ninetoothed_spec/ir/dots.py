"""Finds the matrix products in a kernel's loops."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ninetoothed_spec.ir.kernel import Access, Hole, Kernel, Statement, statements_of
from ninetoothed_spec.ir.syntax import callee


def loops_of(kernel: Kernel) -> list[Statement]:
    return [s for s in statements_of(kernel.body) if isinstance(s.node, ast.For | ast.While)]


def dots_of(statement: Statement) -> list[ast.Call]:
    calls = (node for node in ast.walk(statement.node) if isinstance(node, ast.Call))

    return [call for call in calls if callee(call) == "dot"]


def dot_operands(loop: Statement) -> Iterator[Access]:
    """The loads of every step that a ``dot`` takes, directly or through one variable."""
    body = loop.blocks[0]
    operands = [a for statement in body for dot in dots_of(statement) for a in dot.args[:2]]
    used = {node for operand in operands for node in ast.walk(operand)}
    names = {node.id for node in used if isinstance(node, ast.Name)}

    for statement in body:
        match statement.node:
            case ast.Assign([ast.Name(name)], Hole() as hole) if name in names:
                used.add(hole)

        for node in ast.walk(statement.node):
            if isinstance(node, Hole) and node in used:
                site = statement.sites[node.index]

                if isinstance(site, Access) and not site.is_store:
                    yield site
