"""Integer formulas as plain data, which Python evaluates and ``codegen/cpp.py`` prints."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ninetoothed_spec.arith.interval import Interval


class Operation:
    """Made by :func:`call`, which gives one object for equal formulas."""

    __slots__ = ("__weakref__", "name", "operands")

    def __init__(self, name: str, operands: tuple[Formula, ...]) -> None:
        self.name = name
        self.operands = operands


Formula = int | str | Operation
"""A number, the name of a parameter, or an operation. A condition is 0 where it fails."""


def _floor_div(a: int, b: int) -> int:
    return a // b if b else 0


def _shift_for(divisor: int) -> int:
    return max(divisor - 1, 0).bit_length()


def _multiplier_for(divisor: int) -> int:
    return _floor_div((1 << 31 + _shift_for(divisor)) + divisor - 1, divisor) - (1 << 32)


def are_distinct(dims: Iterable[tuple[int, int]]) -> bool:
    """Whether each point of a box has an address of its own, given each dim's step and extent."""
    reach = 0

    for step, count in sorted((abs(step), count) for step, count in dims):
        if count > 1 and step <= reach:
            return False

        reach += step * max(count - 1, 0)

    return True


NUMBERS: dict[str, Callable[..., int]] = {
    "+": lambda *terms: sum(terms),
    "*": lambda *factors: math.prod(factors),
    "-": operator.sub,
    "floor_div": _floor_div,
    "floor_mod": lambda a, b: a - _floor_div(a, b) * b,
    "shift_for": _shift_for,
    "multiplier_for": _multiplier_for,
    "reach": lambda size, stride: max(size - 1, 1) * abs(stride),
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "&&": lambda *conditions: all(conditions),
    "||": lambda *conditions: any(conditions),
    "distinct": lambda *numbers: are_distinct(zip(numbers[::2], numbers[1::2])),
    "fits": Interval.fits,
}
"""Named as in C++. None of them raises, so they may be computed in any order."""

RANGES: dict[str, Callable[..., Interval]] = {
    "exactly": Interval.spanning,
    "below": lambda count: Interval(0, count - 1),
    "hull": lambda a, b: Interval.spanning(*a, *b),
    "counter": Interval.counter,
    **{n: getattr(Interval, n) for n in ("plus", "minus", "times", "quotient", "remainder")},
}
"""These give the values that an index takes over all programs, steps and lanes."""

_FUNCTIONS: dict[str, Callable[..., Any]] = NUMBERS | RANGES

_NEUTRAL = {"+": 0, "*": 1, "&&": 1, "||": 0}

_made: weakref.WeakValueDictionary[tuple[Any, ...], Operation] = weakref.WeakValueDictionary()


def call(name: str, *operands: Formula) -> Formula:
    if name in _NEUTRAL:
        operands = tuple(operand for operand in operands if operand != _NEUTRAL[name])

        if len(operands) == 1:
            return operands[0]

    if name in ("==", "!=", ">=") and operands[0] == operands[1]:
        return int(name != "!=")

    if name not in RANGES and all(isinstance(operand, int) for operand in operands):
        return int(NUMBERS[name](*operands))

    return _made.setdefault((name, *operands), Operation(name, operands))


class Evaluation:
    """Gives the value of any formula for one set of parameters."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._known: dict[Operation, Any] = {}

    def __call__(self, formula: Formula) -> Any:
        if not isinstance(formula, Operation):
            return self._values[formula] if isinstance(formula, str) else formula

        if (value := self._known.get(formula)) is None:
            value = self._known[formula] = _FUNCTIONS[formula.name](*map(self, formula.operands))

        return value


def substitution(replacements: Mapping[str, Formula]) -> Callable[[Formula], Formula]:
    """A function that replaces these parameters, all at once."""

    @functools.cache
    def substitute(formula: Formula) -> Formula:
        if isinstance(formula, Operation):
            return call(formula.name, *map(substitute, formula.operands))

        return replacements.get(formula, formula) if isinstance(formula, str) else formula

    return substitute


def conjuncts(condition: Formula) -> Iterator[Formula]:
    if isinstance(condition, Operation) and condition.name == "&&":
        for operand in condition.operands:
            yield from conjuncts(operand)
    else:
        yield condition


def parameters_of(formula: Formula) -> set[str]:
    seen, pending = set(), [formula]

    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            pending += part.operands if isinstance(part, Operation) else ()

    return {part for part in seen if isinstance(part, str)}
