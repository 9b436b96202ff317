"""Compiles conditions into one Python function, for a guard that is checked at many calls."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ninetoothed_spec.arith.formula import NUMBERS, RANGES, Formula, Operation, conjuncts

_INFIX = {n: n for n in ("+", "*", "-", "==", "!=", ">=")} | {"&&": "and", "||": "or"}

_DIVISIONS = {"floor_div": "{0} // {1} if {1} else 0", "floor_mod": "{0} % {1} if {1} else {0}"}


def guard_function(conditions: Iterable[Formula]) -> Callable[[Mapping[str, Any]], bool]:
    """It stops at the first condition that fails."""
    return _compiled(tuple(conditions))


@functools.lru_cache(256)
def _compiled(conditions: tuple[Formula, ...]) -> Callable[[Mapping[str, Any]], bool]:
    lines: list[str] = []

    @functools.cache
    def local(formula: Formula) -> str:
        if isinstance(formula, int):
            return f"({formula})"

        text = f"values[{formula!r}]" if isinstance(formula, str) else expression(formula)
        lines.append(f"v{len(lines)} = {text}")

        return f"v{len(lines) - 1}"

    def expression(operation: Operation) -> str:
        match operation.name, operation.operands:
            case "fits", (Operation(name="exactly", operands=(number,)), int(width)):
                return f"{-(1 << width - 1)} <= {local(number)} < {1 << width - 1}"

        name, operands = operation.name, list(map(local, operation.operands))

        if name in _INFIX:
            return f" {_INFIX[name]} ".join(operands)

        if name in _DIVISIONS:
            return _DIVISIONS[name].format(*operands)

        return f"{name}({', '.join(operands)})"

    for condition in dict.fromkeys(part for whole in conditions for part in conjuncts(whole)):
        name = local(condition)
        lines.append(f"if not {name}: return False")

    namespace: dict[str, Any] = NUMBERS | RANGES
    exec("\n    ".join(["def holds(values):", *lines, "return True"]), namespace)
    holds: Callable[[Mapping[str, Any]], bool] = namespace.pop("holds")

    return holds
