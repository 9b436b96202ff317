"""Evaluates all of a kernel's uniform expressions at once, since every new shape needs them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ninetoothed_spec.ir.expr import Alias, Binary, Const, Expr, Param, walk

Uniforms = Callable[[Mapping[str, Any]], dict[Expr, int]]
"""Gives nothing if a parameter is no integer, or if truncating a division may matter."""


def compile_uniforms(roots: Iterable[Expr]) -> Uniforms:
    names = {e: f"v{i}" for i, e in enumerate(walk(root for root in roots if root.is_uniform))}
    lines = ["def uniforms(values):"]

    for expr, name in names.items():
        match expr:
            case Const(value):
                lines.append(f"{name} = {value}")
            case Param(parameter):
                lines.append(f"{name} = values.get({parameter!r})")
                lines.append(f"if type({name}) is not int: return {{}}")
            case Alias(_, aliased):
                lines.append(f"{name} = {names[aliased]}")
            case Binary(symbol, left, right):
                if symbol in ("//", "%"):
                    lines.append(f"if {names[left]} < 0 or {names[right]} < 1: return {{}}")

                lines.append(f"{name} = {names[left]} {symbol} {names[right]}")

    lines.append(f"return dict(zip(exprs, [{', '.join(names.values())}]))")
    namespace: dict[str, Any] = {"exprs": list(names)}
    exec("\n    ".join(lines), namespace)
    uniforms: Uniforms = namespace["uniforms"]

    return uniforms
