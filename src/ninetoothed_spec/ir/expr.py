"""Index expressions as NineToothed wrote them, with equal subtrees shared."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ninetoothed_spec.arith.polynomial import Polynomial

Shape = tuple[int, ...]

OPERATORS: Mapping[str, type[ast.operator]] = {
    "+": ast.Add,
    "-": ast.Sub,
    "*": ast.Mult,
    "//": ast.FloorDiv,
    "%": ast.Mod,
}

HOST_OPERATIONS: Mapping[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
}


class Expr:
    """Compared by identity: the reader makes one object for equal trees."""

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    @cached_property
    def kinds(self) -> frozenset[type[Expr]]:
        return frozenset([type(self)]).union(*(e.kinds for e in self.operands))

    @property
    def is_opaque(self) -> bool:
        return Code in self.kinds

    @property
    def is_uniform(self) -> bool:
        """Whether this depends on the kernel's parameters alone."""
        return self.kinds <= {Const, Param, Binary, Alias}

    @property
    def is_tensor(self) -> bool:
        """Whether Triton holds this as a run-time tensor, whatever the arguments."""
        return ProgramId in self.kinds or Lane in self.kinds


@dataclass(eq=False)
class Const(Expr):
    value: int


@dataclass(eq=False)
class Param(Expr):
    name: str


@dataclass(eq=False)
class ProgramId(Expr):
    pass


@dataclass(eq=False)
class Lane(Expr):
    """``arange(0, size)``, laid along ``axis`` of a block of ``rank`` dims."""

    size: Expr
    axis: int
    rank: int


@dataclass(eq=False)
class Counter(Expr):
    """The variable of a ``range`` loop whose body does not rebind it.

    :param reaches_stop: ``False`` if ``stop`` is only an upper bound on the loop's end.
    :param has_own_steps: Whether the guard already shows that no step touches what another writes.
    """

    name: str
    start: Expr
    stop: Expr
    step: Expr
    is_static: bool
    reaches_stop: bool
    has_own_steps: bool = False


@dataclass(eq=False)
class Alias(Expr):
    """A local of the application that is assigned once, to an index expression."""

    name: str
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)


@dataclass(eq=False)
class Code(Expr):
    """Anything else, such as an index from data. Its type and shape are unknown."""

    node: ast.expr


@dataclass(eq=False)
class Binary(Expr):
    symbol: str
    left: Expr
    right: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.left, self.right)


@dataclass(eq=False)
class Normal(Expr):
    """A simplified expression. ``shape`` is that of the one that it replaces."""

    value: Polynomial
    shape: Shape = field(default=())


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Each distinct node once, operands first."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]

    while stack:
        expr, expanded = stack.pop()

        if expanded:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack.extend((operand, False) for operand in reversed(expr.operands))


def factors_of(expr: Expr) -> list[Expr]:
    is_product = isinstance(expr, Binary) and expr.symbol == "*"

    return [f for operand in expr.operands for f in factors_of(operand)] if is_product else [expr]


class Evaluator:
    """Gives a uniform expression's value as Python computes it, if ``values`` decide it."""

    def __init__(self, values: Mapping[str, Any], known: Mapping[Expr, int] | None = None) -> None:
        self._values = values
        self._known: dict[Expr, int | None] = dict(known or {})

    def __call__(self, expr: Expr) -> int | None:
        if expr not in self._known:
            self._known[expr] = self._compute(expr)

        return self._known[expr]

    def _compute(self, expr: Expr) -> int | None:
        if isinstance(expr, Binary):
            left, right = self(expr.left), self(expr.right)

            if left is None or right is None or (right == 0 and expr.symbol in ("//", "%")):
                return None

            return int(HOST_OPERATIONS[expr.symbol](left, right))

        if isinstance(expr, Param):
            value = self._values.get(expr.name)

            return value if type(value) is int else None

        if isinstance(expr, Alias):
            return self(expr.value)

        return expr.value if isinstance(expr, Const) else None


def evaluate(expr: Expr, values: Mapping[str, Any]) -> int | None:
    return Evaluator(values)(expr)


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)

    return tuple(map(max, zip(*((1,) * (rank - len(s)) + s for s in shapes))))
