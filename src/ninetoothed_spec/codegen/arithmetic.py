"""Writes index expressions as Triton arithmetic."""

from __future__ import annotations

import ast
import enum
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping

from ninetoothed_spec.arith.polynomial import (
    Atom,
    Division,
    Level,
    Monomial,
    Polynomial,
    Quotient,
    Reciprocal,
)
from ninetoothed_spec.codegen.graph import Graph, Value
from ninetoothed_spec.codegen.inputs import Input, Inputs
from ninetoothed_spec.ir.expr import (
    OPERATORS,
    Alias,
    Binary,
    Code,
    Const,
    Counter,
    Expr,
    Lane,
    Normal,
    Param,
    Shape,
    evaluate,
)
from ninetoothed_spec.ir.lower import CounterVariable, LaneVariable, shape_of
from ninetoothed_spec.ir.syntax import literal, name

_OPERATORS: Mapping[str, type[ast.operator]] = {**OPERATORS, "&": ast.BitAnd}


class Widening(enum.IntEnum):
    """What a 64-bit kernel widens in an expression that it could not simplify."""

    NONE = 0

    SIZES = 1
    """For a division that may be the application's, which must wrap and round as before."""

    ALL = 2


class Arithmetic:
    """Builds the values of one kernel.

    :param language: The name under which ``triton.language`` is imported.
    :param width: The width in bits that indices are computed in.
    :param quotients: The divisions whose quotient the kernel needs.
    :param reciprocals: The divisors that lanes divide by through the function ``divide``.
    :param fill: Completes a piece of the application's own code.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Inputs,
        constants: Mapping[str, int],
        language: str,
        width: int,
        quotients: Iterable[Quotient],
        reciprocals: Collection[Polynomial],
        divide: str,
        fill: Callable[[ast.expr], ast.expr],
    ) -> None:
        self._graph = graph
        self._inputs = inputs
        self._constants = constants
        self._language = language
        self._width = width
        self._quotients = {(q.numerator, q.divisor): q for q in quotients}
        self._reciprocals = {
            divisor: [Polynomial.of(Reciprocal(divisor, is_shift)) for is_shift in (False, True)]
            for divisor in reciprocals
        }
        self._divide = divide
        self._fill = fill
        self._counters: dict[Counter, Value] = {}
        self._program: Value | None = None
        self._written: dict[tuple[Expr, Widening], Value] = {}

    def enter_loop(self, counter: Counter, depth: int) -> None:
        """A loop that a pass has split is entered twice, with separate temporaries."""
        self._counters[counter] = Value(self._fill(name(counter.name)), depth, None)
        self._written.clear()

    def enter_program(self, local: str, depth: int) -> None:
        """From here on, ``local`` stands for the program's number."""
        self._program = Value(name(local), depth, None)

    def call(self, function: str, *arguments: ast.expr, **keywords: ast.expr) -> ast.Call:
        return ast.Call(
            self.attribute(function),
            list(arguments),
            [ast.keyword(key, value) for key, value in keywords.items()],
        )

    def attribute(self, member: str) -> ast.expr:
        return ast.Attribute(name(self._language), member, ast.Load())

    def constant(self, value: int) -> Value:
        return self._graph.value(("constant", repr(value)), literal(value), None)

    def input(self, value: Input) -> Value:
        identifier = self._inputs.use(value)

        return self._graph.value(identifier, name(identifier), None)

    def binary(self, symbol: str, left: Value, right: Value, label: str | None = "index") -> Value:
        tree: ast.expr

        if symbol in _OPERATORS:
            tree = ast.BinOp(left, _OPERATORS[symbol](), right)
        else:
            tree = ast.Compare(left, [ast.Lt() if symbol == "<" else ast.GtE()], [right])

        if symbol in ("//", "%") and right is self.constant(0):
            return Value(tree, 0, None, may_fail=True)

        return self._graph.value((symbol, left, right, label is None), tree, label)

    def cast(self, value: Value, width: int, label: str | None = "index") -> Value:
        tree = self.call("cast", value, self.attribute(f"int{width}"))

        return self._graph.value(("cast", value, width, label is None), tree, label)

    def spread(self, value: Value, shape: Shape, label: str | None = "index") -> Value:
        """``value``, broadcast to at least ``shape``."""
        tree = self.call("zeros", shape_tuple(shape), self.attribute("int32"))
        zeros = self._graph.value(("zeros", shape), tree, "zeros")

        return zeros if value is self.constant(0) else self.binary("+", value, zeros, label)

    def polynomial(self, value: Polynomial) -> Value:
        """Sums by loop depth, so that the part which a loop leaves alone is one value."""
        if (number := value.as_int()) is not None:
            return self.constant(number)

        groups: dict[tuple[int, Level, Monomial], dict[Monomial, int]] = {}
        levels = _group_levels(value)

        for monomial, factor in value.terms.items():
            uniform, varying = _parts(monomial)

            if varying:
                depth = max(self._atom(atom).depth for atom in varying)
                groups.setdefault((depth, levels[uniform], uniform), {})[varying] = factor

        summands = [
            self._scaled(Polynomial(groups[key]), key[2])
            for key in sorted(groups, key=lambda k: (*k[:2], -len(k[2]), [a.order for a in k[2]]))
        ]
        uniform_terms = value.select(lambda monomial: not _parts(monomial)[1])
        invariant = sum(1 for _, summand in summands if summand.depth == 0)
        summands[invariant:invariant] = self._terms(uniform_terms)

        return self._sum(summands)

    def expression(self, expr: Expr, widening: Widening = Widening.ALL) -> Value:
        """An expression as stock wrote it, with any simplified parts in their places."""
        if expr.is_opaque:
            return self._expression(expr, widening)

        if (expr, widening) not in self._written:
            self._written[expr, widening] = self._expression(expr, widening)

        return self._written[expr, widening]

    def tensor(self, normal: Normal) -> Value:
        """A simplified expression that Triton must hold as a tensor of its old shape."""
        value = self.polynomial(normal.value)

        if shape_of(normal.value) != normal.shape:
            return self.spread(value, normal.shape)

        return value if normal.shape else self.cast(value, self._width)

    def _expression(self, expr: Expr, widening: Widening) -> Value:
        if Alias not in expr.kinds and (number := evaluate(expr, self._constants)) is not None:
            return self.constant(number)

        match expr:
            case Binary(symbol, left, right):
                is_own = symbol in ("//", "%") and not expr.is_tensor
                inner = min(widening, Widening.SIZES) if is_own else widening
                operands = self.expression(left, inner), self.expression(right, inner)
                value = self.binary(symbol, *operands, label_for(expr))

                return self._promoted(value, widening) if is_own else value
            case Normal():
                return self.tensor(expr)
            case Code(node):
                return self._promoted(Value(self._fill(node), 0, None), widening)
            case Alias(local):
                return self._promoted(Value(self._fill(name(local)), 0, None), widening)
            case Counter():
                return self._promoted(self._counters[expr], widening)
            case Param(parameter) if parameter in self._constants:
                return self.constant(self._constants[parameter])
            case Param(parameter):
                value = self.input(parameter)

                return self._widened(value, None) if widening else value
            case Lane(size, axis, rank):
                return self._lane(self.expression(size, Widening.NONE), axis, rank, None)

        assert not isinstance(expr, Const)

        return self._program_id()

    def _widened(self, value: Value, label: str | None = "index") -> Value:
        return self.cast(value, 64, label) if self._width == 64 else value

    def _promoted(self, value: Value, widening: Widening) -> Value:
        """Widen a value of unknown type. A cast would truncate a float; a sum does not."""
        if self._width == 32 or widening is not Widening.ALL:
            return value

        return self.binary("+", value, self.cast(self.constant(0), 64, None), None)

    def _program_id(self) -> Value:
        if self._program is not None:
            return self._widened(self._program, "pid")

        tree = self.call("program_id", literal(0))
        narrow = self._graph.value("program_id()", tree, "pid")
        value = self._widened(narrow, "pid")
        value.is_always_named = True

        return value

    def _lane(self, size: Value, axis: int, rank: int, label: str | None) -> Value:
        tree: ast.expr = self.call("arange", literal(0), size)

        if rank > 1:
            slices: list[ast.expr] = [
                ast.Slice() if d == axis else ast.Constant(None) for d in range(rank)
            ]
            tree = ast.Subscript(tree, ast.Tuple(slices, ast.Load()), ast.Load())

        key = ("lane", size, axis, rank, label)

        return self._widened(self._graph.value(key, tree, label), label)

    def _atom(self, atom: Atom) -> Value:
        if isinstance(atom, LaneVariable):
            rank = len(atom.shape)
            label = "lanes" if rank == 1 else f"lanes_{atom.axis}"

            return self._lane(self.constant(max(atom.shape)), atom.axis, rank, label)

        if isinstance(atom, CounterVariable):
            return self._widened(self._counters[atom.counter])

        if not isinstance(atom, Division):
            return self._program_id()

        x, is_scalar = self.polynomial(atom.numerator), atom.level is Level.SCALAR
        has_reciprocal = not is_scalar and atom.divisor in self._reciprocals

        if isinstance(atom, Quotient) and has_reciprocal:
            return self._multiplied(x, atom.divisor)

        d = self.polynomial(atom.divisor)

        if isinstance(atom, Quotient):
            return self.binary("//", x, d, "tile" if is_scalar else "quotient")

        known = self._quotients.get((atom.numerator, atom.divisor))

        # A second division of a whole block would cost as much as the first.
        if has_reciprocal or (known and not is_scalar and atom.divisor.as_int() is None):
            quotient = self._atom(known) if known else self._multiplied(x, atom.divisor)

            return self.binary("-", x, self.binary("*", quotient, d), "remainder")

        return self.binary("%", x, d, "tile" if is_scalar else "remainder")

    def _multiplied(self, numerator: Value, divisor: Polynomial) -> Value:
        constants = map(self.input, self._reciprocals[divisor])
        tree = ast.Call(name(self._divide), [numerator, *constants], [])

        return self._graph.value(("divide", numerator, divisor), tree, "quotient")

    def _factors(self, monomial: Monomial) -> list[Value]:
        uniform, varying = _parts(monomial)
        strides = tuple(filter(self._inputs.is_stride, uniform))
        sizes = tuple(itertools.filterfalse(self._inputs.is_stride, uniform))
        inputs = [sizes] * bool(sizes) + [(stride,) for stride in strides]

        return [self._atom(atom) for atom in varying] + [
            self._widened(self.input(Polynomial({factors: 1})), "extent") for factors in inputs
        ]

    def _product(self, factors: list[Value]) -> Value:
        return functools.reduce(functools.partial(self.binary, "*"), factors)

    def _terms(self, value: Polynomial) -> list[tuple[bool, Value]]:
        """``(is_negative, magnitude)`` for each term."""
        terms = []

        for monomial, factor in value.ordered_terms():
            scale = [self.constant(abs(factor))] * (abs(factor) != 1 or not monomial)
            term = self._product(self._factors(monomial) + scale)
            terms.append((factor < 0, term))

            if term.label == "index" and monomial[-1].level is Level.SCALAR:
                term.label = "start"

        return terms

    def _scaled(self, varying: Polynomial, scale: Monomial) -> tuple[bool, Value]:
        is_negative = max(varying.terms.values()) < 0
        total = self._sum(self._terms(-varying if is_negative else varying))

        if total.label == "index" and (shape := shape_of(varying)):
            axes = [axis - len(shape) for axis, size in enumerate(shape) if size > 1]

            if len(shape) > 1 and len(axes) == 1:
                total.label = {-1: "columns", -2: "rows"}.get(axes[0], "index")

        return is_negative, self._product([total, *self._factors(scale)])

    def _sum(self, summands: list[tuple[bool, Value]]) -> Value:
        zero = self.constant(0)
        total = zero

        if summands and summands[0][0]:
            first = next((i for i, (is_negative, _) in enumerate(summands) if not is_negative), 0)
            summands = [summands[first], *summands[:first], *summands[first + 1 :]]

        for is_negative, summand in summands:
            if total is zero and not is_negative:
                total = summand
            else:
                total = self.binary("-" if is_negative else "+", total, summand)

        return total


def label_for(*parts: Expr, label: str = "index") -> str | None:
    """``None`` if what is computed from ``parts`` must stay where it is.

    Assignment would turn a constant into a tensor. The application's own locals and
    loads cannot move, and an unproved ``arange`` may be valid only inside its branch.
    """
    kinds = frozenset().union(*(part.kinds for part in parts))
    is_tensor = Normal in kinds or any(part.is_tensor for part in parts)

    return label if is_tensor and not kinds & {Alias, Code, Lane} else None


def shape_tuple(shape: Shape) -> ast.expr:
    return ast.Tuple([literal(size) for size in shape], ast.Load())


def _parts(monomial: Monomial) -> tuple[Monomial, Monomial]:
    count = sum(atom.level is Level.UNIFORM for atom in monomial)

    return monomial[:count], monomial[count:]


def _group_levels(value: Polynomial) -> dict[Monomial, Level]:
    """The highest level among the terms that share each uniform factor."""
    levels: dict[Monomial, Level] = {}

    for monomial in filter(None, value.terms):
        uniform, _ = _parts(monomial)
        levels[uniform] = max(levels.get(uniform, Level.UNIFORM), monomial[-1].level)

    return levels
