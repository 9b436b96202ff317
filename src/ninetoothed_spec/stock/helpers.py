"""The helpers that stock does not paste into its source, because Triton interprets them."""

from __future__ import annotations

import ast
import builtins
import inspect
import textwrap
from collections.abc import Mapping
from typing import Any

from ninetoothed_spec.ir.syntax import bound_names, map_children


def definitions(helpers: Mapping[str, Any]) -> list[ast.FunctionDef]:
    """As stock would paste them, with Triton's modules under their full names."""
    return [_definition(name, helper.fn) for name, helper in helpers.items()]


def globals_of(helpers: Mapping[str, Any]) -> dict[str, Any]:
    """The helpers, and the other globals that their definitions name."""
    return {
        node.id: helper.fn.__globals__[node.id]
        for helper, definition in zip(helpers.values(), definitions(helpers))
        for node in ast.walk(definition)
        if isinstance(node, ast.Name)
        and node.id in helper.fn.__globals__
        and not hasattr(builtins, node.id)
    } | dict(helpers)


def _definition(name: str, function: Any) -> ast.FunctionDef:
    (tree,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(tree, ast.FunctionDef)
    local = {*bound_names(tree), *inspect.signature(function).parameters}

    def restore(node: Any) -> Any:
        if isinstance(node, ast.Name) and node.id not in local:
            module = function.__globals__.get(node.id)

            if inspect.ismodule(module) and module.__name__.partition(".")[0] == "triton":
                return ast.parse(module.__name__, mode="eval").body

        return map_children(node, restore)

    tree.name, tree.decorator_list = name, [ast.parse("triton.jit", mode="eval").body]

    return map_children(tree, restore)
