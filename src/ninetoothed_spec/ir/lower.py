"""Turns index expressions into polynomials, where the two provably agree."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Mapping

from ninetoothed_spec.arith.polynomial import ZERO, Level, Polynomial, Variable
from ninetoothed_spec.arith.simplifier import Simplifier
from ninetoothed_spec.ir.expr import (
    HOST_OPERATIONS,
    Alias,
    Binary,
    Code,
    Const,
    Counter,
    Expr,
    Lane,
    Normal,
    Param,
    ProgramId,
    Shape,
    broadcast,
    evaluate,
)

Require = Callable[[Polynomial], bool]
"""Makes ``value >= 0`` a condition of the launch, and says whether it can hold."""


class LaneVariable(Variable):
    def __init__(self, size: int, axis: int, rank: int) -> None:
        super().__init__("lane", Level.LANE, ZERO, Polynomial.of(size - 1))
        self.shape = tuple(size if dim == axis else 1 for dim in range(rank))
        self.axis = axis


class CounterVariable(Variable):
    def __init__(self, counter: Counter, lower: Polynomial, upper: Polynomial) -> None:
        super().__init__(counter.name, Level.SCALAR, lower, upper)
        self.counter = counter


def shape_of(value: Polynomial) -> Shape:
    return broadcast(*(a.shape for a in value.walk() if isinstance(a, LaneVariable)))


class Lowering:
    """Gives ``None`` for an expression that it cannot represent exactly.

    :param parameters: The value of each integer parameter under the facts.
    :param strides: The parameters that are strides.
    """

    def __init__(
        self, simplifier: Simplifier, parameters: Mapping[str, Polynomial], strides: Collection[str]
    ) -> None:
        self.simplifier = simplifier
        self._parameters = parameters
        self._constants = {name: value.as_int() for name, value in parameters.items()}
        self._strides = strides
        self._program_id: Polynomial | None = None
        self._factors: dict[Expr, Polynomial | None] = {}
        self._values: dict[Expr, Polynomial | None] = {}
        self._unconditional = self
        self._lanes: dict[tuple[int, int, int], Polynomial] = {}
        self._shapes: dict[Expr, Shape | None] = {}
        self._axes: Mapping[int, Polynomial] = {}
        self._renamed: Mapping[Polynomial, Polynomial] = {}
        self._steps: Mapping[Expr, Polynomial] = {}
        self._knows_data = False

    def settle(self, parts: Iterable[Expr], grid: Expr, require: Require) -> None:
        """Lower the uniform parts of a kernel, stating the conditions that they need.

        Triton floors a division of constants and truncates one of run-time values, and
        a run-time 1 counts as a constant. All agree where numerators are nonnegative
        and divisors positive, or both are the opposite, so the launch is made to check
        that. This is the only step that adds conditions.
        """
        for expr in parts:
            if not isinstance(expr, Binary) or expr.symbol in ("+", "-"):
                continue

            left, right = expr.operands

            if expr.symbol == "*":
                values = (self(e) if e.is_uniform else None for e in expr.operands)
                is_scaling = any(v is not None and v.as_int() is not None for v in values)

                if not is_scaling and not any(map(self.is_stride, expr.operands)):
                    self._settle_factor(left, require)
                    self._settle_factor(right, require)
            elif right.is_uniform:
                self._settle_factor(right, require)

                if left.is_uniform and (value := self(left)) is not None:
                    self._values[expr] = self._settle_division(expr, value, require)

        size = self(grid)

        if size is not None and require(size - 1):
            last = size - 1
            variable = Variable("pid", Level.SCALAR, ZERO, last)
            self._program_id = Polynomial.of(variable) if last else ZERO

    def assuming(self, *premises: Polynomial) -> Lowering:
        """A lowering whose results are right only where the premises hold."""
        local = copy.copy(self)
        local.simplifier = self.simplifier.assuming(*premises)
        local._values = {e: v for e, v in self._values.items() if e.is_uniform}

        return local

    def moved(
        self,
        program_id: Polynomial,
        lanes: Mapping[int, Polynomial],
        renamed: Mapping[Polynomial, Polynomial],
    ) -> Lowering:
        """A lowering in other variables.

        :param lanes: The lane along each axis, counted from the last.
        :param renamed: What to put wherever an expression has one of these values.
        """
        local = self.assuming()
        local._program_id, local._axes, local._renamed = program_id, lanes, renamed

        return local

    def stepping(self, steps: Mapping[Expr, Polynomial]) -> Lowering:
        """A lowering that has these values for loop counters."""
        local = self.assuming()
        local._steps = steps

        return local

    def knowing(self, data: Mapping[Expr, Variable]) -> Lowering:
        """A lowering that takes each of these indices from data for a variable."""
        local = self.assuming()
        local._values |= {expr: Polynomial.of(variable) for expr, variable in data.items()}
        local._knows_data = True

        return local

    def __call__(self, expr: Expr) -> Polynomial | None:
        if expr.is_opaque and not self._knows_data:
            return None

        if expr not in self._values:
            value = self._lower(expr)
            self._values[expr] = value and self._renamed.get(value, value)

        return self._values[expr]

    def factor(self, expr: Expr) -> Polynomial | None:
        """``expr`` in the form that it has in products and as a divisor."""
        return self._factors.get(expr) or self(expr)

    def shape(self, expr: Expr) -> Shape | None:
        """The shape that the lanes of ``expr`` give it. Opaque parts count as scalar."""
        if expr not in self._shapes:
            if isinstance(expr, Lane):
                size = evaluate(expr.size, self._constants)
                dims = range(expr.rank)
                shape = tuple(size if d == expr.axis else 1 for d in dims) if size else None
            elif isinstance(expr, Normal):
                shape = expr.shape
            else:
                shapes = [self.shape(operand) for operand in expr.operands]
                shape = None if None in shapes else broadcast(*filter(None, shapes))

            self._shapes[expr] = shape

        return self._shapes[expr]

    def is_stride(self, expr: Expr) -> bool:
        return isinstance(expr, Param) and expr.name in self._strides

    def _settle_factor(self, expr: Expr, require: Require) -> None:
        if expr.is_uniform and expr not in self._factors:
            value = self(expr)
            is_positive = value is not None and require(value - 1)
            self._factors[expr] = self.simplifier.extent(value) if value and is_positive else None

    def _settle_division(
        self, expr: Binary, numerator: Polynomial, require: Require
    ) -> Polynomial | None:
        divisor = self(expr.right)

        # A slice with a negative step is as long as `-size // -step`.
        if expr.symbol == "//" and divisor is not None and (divisor.as_int() or 0) < 0:
            return self.simplifier.quotient(-numerator, -divisor) if require(-numerator) else None

        return self._divide(expr, numerator) if require(numerator) else None

    def _lower(self, expr: Expr) -> Polynomial | None:
        match expr:
            case Const(value):
                return Polynomial.of(value)
            case Param(name):
                return self._parameters.get(name)
            case ProgramId():
                return self._program_id
            case Alias(_, aliased):
                return self(aliased)
            case Normal(normal):
                return normal
            case Binary():
                return self._lower_binary(expr)
            case Lane():
                return self._lane(expr)
            case Counter() if expr in self._steps:
                return self._steps[expr]
            case Code():
                return None

        assert isinstance(expr, Counter)

        # One variable stands for a counter under every set of premises.
        return self._counter(expr) if self is self._unconditional else self._unconditional(expr)

    def _lower_binary(self, expr: Binary) -> Polynomial | None:
        left, right = self(expr.left), self(expr.right)

        if left is None or right is None:
            return None

        if expr.symbol == "*" and left.as_int() is None and right.as_int() is None:
            left, right = (self.factor(expr.left) or left, self.factor(expr.right) or right)

        if expr.symbol in "+-*":
            result: Polynomial = HOST_OPERATIONS[expr.symbol](left, right)

            return result

        numerator = self.simplifier.recombine(left)

        if not self.simplifier.prover.nonnegative(numerator):
            return None

        return self._divide(expr, numerator)

    def _divide(self, expr: Binary, numerator: Polynomial) -> Polynomial | None:
        divisor = self._factors.get(expr.right) or self(expr.right)

        if divisor is None or divisor.level or not divisor.is_positive_monomial():
            return None

        divide = self.simplifier.quotient if expr.symbol == "//" else self.simplifier.remainder

        return divide(numerator, divisor)

    def _lane(self, lane: Lane) -> Polynomial | None:
        size = evaluate(lane.size, self._constants)

        # Triton refuses any other size, and the kernel should fail as stock's does.
        if size is None or size < 1 or size & (size - 1):
            return None

        if self._axes and size > 1:
            return self._axes[lane.axis - lane.rank]

        key = (size, lane.axis, lane.rank)
        value = Polynomial.of(LaneVariable(*key)) if size > 1 else ZERO

        return self._lanes.setdefault(key, value)

    def _counter(self, counter: Counter) -> Polynomial | None:
        start, stop = self(counter.start), self(counter.stop)
        step = evaluate(counter.step, self._constants)

        if start is None or stop is None or not step:
            return None

        lower, upper = (start, stop - 1) if step > 0 else (stop + 1, start)

        # The last step of `range(0, n, 4)` may lie three before the end.
        if step > 1 and not (upper - lower).level:
            upper = lower + self.simplifier.quotient(upper - lower, Polynomial.of(step)) * step

        if lower == upper:
            return lower

        return Polynomial.of(CounterVariable(counter, lower, upper))
