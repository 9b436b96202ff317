"""Small helpers over Python's syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, TypeVar

_Node = TypeVar("_Node", bound=ast.AST)

LANGUAGE = "triton.language"

COMPOUND = (ast.For, ast.While, ast.If, ast.With)


def dotted(node: ast.AST) -> str | None:
    """``a.b.c`` as text, or ``None`` for anything but a chain of names."""
    if isinstance(node, ast.Name):
        return node.id

    if isinstance(node, ast.Attribute) and (base := dotted(node.value)):
        return f"{base}.{node.attr}"

    return None


def callee(node: ast.Call) -> str:
    """The last part of the name that is called."""
    return getattr(node.func, "attr", getattr(node.func, "id", ""))


def map_children(node: _Node, convert: Callable[[Any], ast.AST]) -> _Node:
    """A copy of ``node`` with each child converted. Trees are shared, never edited."""
    result = type(node).__new__(type(node))
    vars(result).update(vars(node))

    for field, value in ast.iter_fields(node):
        if isinstance(value, list):
            items = [convert(v) if isinstance(v, ast.AST) else v for v in value]
            setattr(result, field, items)
        elif isinstance(value, ast.AST):
            setattr(result, field, convert(value))

    return result


def header_of(node: _Node) -> _Node:
    """A copy of a compound statement without its blocks."""
    header = map_children(node, lambda child: child)
    vars(header).update(body=[], orelse=[])

    return header


def name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


def literal(value: int) -> ast.expr:
    # A negative constant would be printed without the parentheses that it may need.
    return ast.UnaryOp(ast.USub(), ast.Constant(-value)) if value < 0 else ast.Constant(value)


def bound_names(tree: ast.AST) -> list[str]:
    """The names that ``tree`` assigns to or deletes, or whose items it assigns to."""
    names = []

    for node in ast.walk(tree):
        if not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
            continue

        while isinstance(node, ast.Subscript | ast.Attribute):
            node = node.value

        if isinstance(node, ast.Name):
            names.append(node.id)

    return names
