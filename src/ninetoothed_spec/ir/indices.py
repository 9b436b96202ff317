"""Reads index expressions out of a syntax tree."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ninetoothed_spec.ir.expr import OPERATORS, Binary, Code, Const, Expr, Lane, Param, ProgramId
from ninetoothed_spec.ir.syntax import LANGUAGE, dotted

_Kind = TypeVar("_Kind", bound=Expr)

_SYMBOLS = {node: symbol for symbol, node in OPERATORS.items()}

Scope = Mapping[str, Expr]
"""The names whose values are known index expressions at some point of a kernel."""


class IndexReader:
    """Makes one object for all equal expressions of a kernel."""

    def __init__(self) -> None:
        self._table: dict[tuple[Any, ...], Any] = {}
        self._read: dict[ast.AST, Expr | None] = {}
        self._flat: dict[Expr, Expr] = {}

    def make(self, kind: type[_Kind], *fields: Any) -> _Kind:
        key = (kind, *fields)

        if key not in self._table:
            self._table[key] = kind(*fields)

        found: _Kind = self._table[key]

        return found

    def read(self, node: ast.expr, scope: Scope) -> Expr | None:
        """``node`` as an index expression, or ``None`` if any part of it is not one."""
        if isinstance(node, ast.Name):
            return scope.get(node.id)

        if node not in self._read:
            self._read[node] = self._convert(node, scope)

        return self._read[node]

    def read_partly(
        self, node: ast.expr, scope: Scope, keep: Callable[[ast.expr], ast.expr]
    ) -> Expr:
        """Like :meth:`read`, but other parts go through ``keep`` and become ``Code``."""
        if (expr := self.read(node, scope)) is not None:
            return expr

        if isinstance(node, ast.BinOp) and type(node.op) in _SYMBOLS:
            left = self.read_partly(node.left, scope, keep)
            right = self.read_partly(node.right, scope, keep)

            return self.make(Binary, _SYMBOLS[type(node.op)], left, right)

        kept = keep(node)
        code: Code = self._table.setdefault((Code, ast.dump(kept)), Code(kept))

        return code

    def flattened(self, expr: Expr) -> Expr:
        """``expr`` with every lane 1-D, as ``.offsets(dim)`` gives it."""
        if Lane not in expr.kinds:
            return expr

        if expr not in self._flat:
            if isinstance(expr, Binary):
                operands = map(self.flattened, expr.operands)
                self._flat[expr] = self.make(Binary, expr.symbol, *operands)
            else:
                assert isinstance(expr, Lane)
                self._flat[expr] = self.make(Lane, expr.size, 0, 1)

        return self._flat[expr]

    def _convert(self, node: ast.expr, scope: Scope) -> Expr | None:
        if isinstance(node, ast.BinOp):
            left, right = self.read(node.left, scope), self.read(node.right, scope)

            if left is None or right is None or type(node.op) not in _SYMBOLS:
                return None

            return self.make(Binary, _SYMBOLS[type(node.op)], left, right)

        match node:
            case ast.Constant(value) if type(value) is int:
                return self.make(Const, value)
            case ast.UnaryOp(ast.USub(), operand):
                inner = self.read(operand, scope)

                if isinstance(inner, Const):
                    return self.make(Const, -inner.value)

                return inner and self.make(Binary, "-", self.make(Const, 0), inner)
            case ast.Subscript(ast.Tuple(elements), position):
                chosen = self.read(position, scope)
                items = [self.read(element, scope) for element in elements]

                if isinstance(chosen, Const) and all(items):
                    in_range = -len(items) <= chosen.value < len(items)

                    return items[chosen.value] if in_range else None
            case ast.Subscript(ast.Call() as call, ast.Tuple(slices)):
                lane = self.read(call, scope)

                return self._placed(lane, slices) if isinstance(lane, Lane) else None
            case ast.Call(function, [size, ast.Constant(int() as step)], []) if (
                dotted(function) == f"{LANGUAGE}.cdiv" and step > 1
            ):
                total = self.read(size, scope)

                if total is not None and total.is_uniform:
                    padded = self.make(Binary, "+", total, self.make(Const, step - 1))

                    return self.make(Binary, "//", padded, self.make(Const, step))
            case ast.Call(function, [ast.Constant(0), size], []) if (
                dotted(function) == f"{LANGUAGE}.arange"
            ):
                count = self.read(size, scope)

                if count is not None and count.kinds <= {Const, Param, Binary}:
                    return self.make(Lane, count, 0, 1)

        return None

    def _placed(self, lane: Lane, slices: list[ast.expr]) -> Lane | None:
        """Index as Triton does: ``None`` inserts a dim and ``:`` changes nothing."""
        axis, rank = 0, 1

        for dim, item in enumerate(slices):
            if isinstance(item, ast.Constant) and item.value is None and dim <= rank:
                axis, rank = axis + (dim <= axis), rank + 1
            elif not isinstance(item, ast.Slice) or item.lower or item.upper or item.step:
                return None

        return self.make(Lane, lane.size, axis, rank)

    def program_id(self) -> Expr:
        return self.make(ProgramId)
