"""Drops the branches that ``constexpr`` arguments rule out, as Triton would."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ninetoothed_spec.ir.kernel import Block, Kernel, Statement

_CONDITION_NODES = (
    *(ast.Name, ast.Constant, ast.Compare, ast.BoolOp, ast.UnaryOp, ast.Load),
    *(ast.And, ast.Or, ast.Not, ast.USub),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)


def live_kernel(kernel: Kernel, constants: Mapping[str, int]) -> Kernel:
    """This runs before the facts are built, so that dead code adds nothing to a guard."""
    return replace(kernel, body=_fold(kernel.body, constants))


def _fold(block: Block, constants: Mapping[str, int]) -> Block:
    def fold(statement: Statement) -> Iterator[Statement]:
        blocks = tuple(_fold(inner, constants) for inner in statement.blocks)

        if isinstance(statement.node, ast.If) and _is_decided(statement.node.test, constants):
            code = compile(ast.Expression(statement.node.test), "<condition>", "eval")

            yield from blocks[not eval(code, {}, dict(constants))]
        else:
            yield replace(statement, blocks=blocks)

    return tuple(kept for statement in block for kept in fold(statement))


def _is_decided(test: ast.expr, constants: Mapping[str, int]) -> bool:
    return all(
        isinstance(node, _CONDITION_NODES)
        and (not isinstance(node, ast.Name) or node.id in constants)
        and (not isinstance(node, ast.Constant) or isinstance(node.value, int))
        for node in ast.walk(test)
    )
