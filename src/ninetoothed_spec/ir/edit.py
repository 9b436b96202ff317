"""Edits of the application's statements that keep their sites in step."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ninetoothed_spec.ir.kernel import Hole, Site, Statement, expressions_of
from ninetoothed_spec.ir.syntax import map_children


def edit(statement: Statement, rule: Callable[[ast.AST], ast.AST | None]) -> Statement:
    """Replace the outermost nodes for which ``rule`` gives one, and drop the unused sites."""
    sites: dict[Site, int] = {}

    def apply(node: ast.AST) -> Any:
        return rule(node) or map_children(node, apply)

    def renumber(node: ast.AST) -> Any:
        result = map_children(node, renumber)

        if isinstance(result, Hole):
            result.index = sites.setdefault(statement.sites[result.index], len(sites))

        return result

    return replace(statement, node=renumber(apply(statement.node)), sites=tuple(sites))


def is_editable(statement: Statement) -> bool:
    """An index from data holds code of its own, whose holes :func:`edit` does not see."""
    return not any(expr.is_opaque for site in statement.sites for expr in expressions_of(site))


def assignment(target: str, value: ast.expr, *sites: Site) -> Statement:
    return Statement(ast.Assign([ast.Name(target, ast.Store())], value, lineno=0), sites)
