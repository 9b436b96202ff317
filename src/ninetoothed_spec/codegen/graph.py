"""Shared index computations, and the temporaries that hold them."""

from __future__ import annotations

import ast
import collections
from collections.abc import Hashable, Iterator
from typing import Any

from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.syntax import map_children, name


class Value(ast.expr):
    """An expression that may be computed once and given a name.

    :param tree: Its syntax, in which operands are values too.
    :param depth: How many loops enclose the outermost place that can compute it.
    :param label: The name to start from. ``None`` keeps it inline.
    :param may_fail: Keeps it inline, and all that is computed from it.
    """

    _fields = ()

    def __init__(
        self, tree: ast.expr, depth: int, label: str | None, may_fail: bool = False
    ) -> None:
        self.tree = tree
        self.operands = list(values_in(tree))
        self.depth: int = max([depth, *(operand.depth for operand in self.operands)])
        self.may_fail: bool = may_fail or any(operand.may_fail for operand in self.operands)
        self.label = None if self.may_fail else label
        self.is_always_named = False
        self.is_hoistable = True


def values_in(node: ast.AST) -> Iterator[Value]:
    if isinstance(node, Value):
        yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from values_in(child)


class Graph:
    """Makes equal values one object, then writes each before its first use."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._values: dict[Hashable, Value] = {}
        self._uses: collections.Counter[Value] = collections.Counter()
        self._hoisted: set[Value] = set()
        self._named: dict[Value, str] = {}
        self._frames: list[list[ast.stmt]] = []

    def value(self, key: Hashable, tree: ast.expr, label: str | None) -> Value:
        if key not in self._values:
            self._values[key] = Value(tree, 0, label)

        return self._values[key]

    def render(self, body: list[ast.stmt]) -> list[ast.stmt]:
        self._count_block(body, 0)

        return self._render_frame(body)

    def _count_block(self, body: list[ast.stmt], depth: int) -> None:
        for statement in body:
            for field, child in ast.iter_fields(statement):
                if field in ("body", "orelse"):
                    self._count_block(child, depth + _repeats(statement, field))
                    continue

                for node in child if isinstance(child, list) else [child]:
                    for value in values_in(node) if isinstance(node, ast.AST) else ():
                        self._count(value, depth)

    def _count(self, value: Value, depth: int) -> None:
        self._uses[value] += 1

        if value.label is None:
            for operand in value.operands:
                self._count(operand, depth)

            return

        if value.is_hoistable and value.depth < depth:
            self._hoisted.add(value)

        if self._uses[value] == 1:
            for operand in value.operands:
                self._count(operand, value.depth if value.is_hoistable else depth)

    def _render_frame(self, body: list[ast.stmt]) -> list[ast.stmt]:
        self._frames.append([])

        for statement in body:
            rendered = self._render_statement(statement)
            self._frames[-1].append(rendered)

        return self._frames.pop()

    def _render_statement(self, statement: ast.stmt) -> ast.stmt:
        def render_header(node: ast.AST) -> Any:
            return node if isinstance(node, ast.stmt) else self._render(node)

        result = map_children(statement, render_header)

        for field in (f for f in ("body", "orelse") if f in statement._fields):
            block = getattr(statement, field)

            # A name first bound inside a branch is not visible after it, so only a loop
            # body holds temporaries.
            if _repeats(statement, field):
                setattr(result, field, self._render_frame(block))
            else:
                setattr(result, field, [self._render_statement(inner) for inner in block])

        return result

    def _render(self, node: ast.AST) -> Any:
        if not isinstance(node, Value):
            return map_children(node, self._render)

        if node not in self._named:
            tree = self._render(node.tree)
            is_shared = self._uses[node] > 1 or node in self._hoisted

            if node.label is None or not (is_shared or node.is_always_named):
                return tree

            self._named[node] = self._names.fresh(node.label)
            target = ast.Name(self._named[node], ast.Store())
            self._frames[node.depth].append(ast.Assign([target], tree, lineno=0))

        return name(self._named[node])


def _repeats(statement: ast.stmt, field: str) -> bool:
    return field == "body" and isinstance(statement, ast.For | ast.While)
