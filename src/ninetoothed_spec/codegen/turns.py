"""Writes how a program finds the numbers of its tiles."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from ninetoothed_spec.arith.polynomial import ONE, Polynomial
from ninetoothed_spec.codegen.arithmetic import Arithmetic
from ninetoothed_spec.ir.kernel import Turns
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.syntax import literal, map_children

# The last band may have fewer rows.
_BANDS = """\
top = {turn} // (rows * columns) * rows
height = minimum(count // (columns * run) - top, rows)
place = {turn} % (rows * columns)
pid = {tile}
"""


def in_turns(
    turns: Turns, body: Callable[[int], list[ast.stmt]], arithmetic: Arithmetic, names: Names
) -> list[ast.stmt]:
    """:param body: Writes the application at a depth of loops."""
    pid, own = names.fresh("pid"), arithmetic.call("program_id", literal(0))
    turn = names.fresh("turn") if turns.bands else pid
    depth = int(turns.residents > 0)
    arithmetic.enter_program(pid, depth)
    statements = [*_banded(turns, turn, pid, arithmetic, names), *body(depth)]
    target = ast.Name(turn, ast.Store())

    if not turns.residents:
        return [ast.Assign([target], own, lineno=0), *statements]

    # With one loop made of two, Triton loads for the next tile while it stores this one.
    limits = (own, _number(turns.count, arithmetic), literal(turns.residents))
    steps = arithmetic.call("range", *limits, flatten=ast.Constant(True))

    return [ast.For(target, steps, statements, [], lineno=0)]


def _banded(
    turns: Turns, turn: str, pid: str, arithmetic: Arithmetic, names: Names
) -> list[ast.stmt]:
    if (bands := turns.bands) is None:
        return []

    column = "(columns - 1 - place // height)" if bands.is_reversed else "place // height"
    tile = f"(top + place % height) * columns + {column}"
    text = _BANDS.format(turn="turn // run", tile=f"({tile}) * run + turn % run")

    if turns.run == ONE:
        text = _BANDS.format(turn="turn", tile=tile).replace("(columns * run)", "columns")

    own = {"turn": turn, "pid": pid} | {n: names.fresh(n) for n in ("top", "height", "place")}
    numbers = {"count": turns.count, "columns": turns.columns, "run": turns.run}

    def fill(node: Any) -> Any:
        if not isinstance(node, ast.Name):
            return map_children(node, fill)

        if node.id in numbers:
            return _number(numbers[node.id], arithmetic)

        if node.id in own:
            return ast.Name(own[node.id], node.ctx)

        return literal(bands.rows) if node.id == "rows" else arithmetic.attribute(node.id)

    return list(map(fill, ast.parse(text).body))


def _number(value: Polynomial, arithmetic: Arithmetic) -> ast.expr:
    number = value.as_int()

    return arithmetic.input(value) if number is None else literal(number)
