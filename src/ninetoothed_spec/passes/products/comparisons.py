"""Reads a comparison of offsets as a polynomial, and bounds it over the lanes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from ninetoothed_spec.arith.polynomial import ZERO, Level, Polynomial, Variable
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.edit import Node, added_site, code, local
from ninetoothed_spec.ir.expr import Normal, Param, ProgramId, walk
from ninetoothed_spec.ir.flow import Flow, Kind, Step, Value
from ninetoothed_spec.ir.operations import SLACKS
from ninetoothed_spec.ir.shapes import integer
from ninetoothed_spec.ir.statements import Index, Statement
from ninetoothed_spec.passes.products.carried import VIEWS, is_conversion

_TAME, _FEW = 2**28, 3
"""A sum of indices cannot wrap with up to ``_FEW`` run-time numbers within ``_TAME`` of 0."""

INDEX_TYPES = (torch.int32, torch.int64)


class Given(Variable):
    """An integer that the application holds throughout a loop, such as a length from data.

    :ivar node: Its syntax, as a scalar.
    """

    def __init__(self, name: str, is_tile: bool) -> None:
        super().__init__(name, Level.SCALAR, Polynomial.of(-_TAME), Polynomial.of(_TAME))
        self.node = code("tl.max(x)" if is_tile else "x", x=local(name))


@dataclass(frozen=True)
class Slack:
    """A comparison, which holds where a number is at least 0. These are its ends over the lanes."""

    least: Polynomial
    most: Polynomial


def written(value: Polynomial, statement: Statement) -> tuple[Statement, Node]:
    """A scalar as int32 code, for an edit of ``statement``."""
    givens = [atom for atom in value.atoms() if isinstance(atom, Given)]
    known = value.select(lambda atoms: not any(atom in givens for atom in atoms))
    statement, node = added_site(statement, Index(Normal(known), ProgramId(), is_limit=True))

    for given in givens:
        factor = value.split(given)[0].constant
        term = f"{'+' if factor > 0 else '-'} tl.cast(x, tl.int32)"
        node = code(f"y {term}" + f" * {abs(factor)}" * (abs(factor) > 1), x=given.node, y=node)

    return statement, node


def wild(givens: list[Given]) -> Node:
    """Whether one of them is too large for the bounds to be right."""
    tests = (f"(x{i} < -{_TAME}) | (x{i} > {_TAME})" for i in range(len(givens)))

    return code(" | ".join(tests), **{f"x{i}": given.node for i, given in enumerate(givens)})


class Comparisons:
    def __init__(
        self, loop: Step, facts: Facts, givens: dict[Value, Given], flow: Flow | None
    ) -> None:
        self.sides: list[Polynomial] = []
        self._loop, self._facts, self._givens, self._flow = loop, facts, givens, flow
        self._dtypes = Dtypes(facts.premises.dtype)

    def conjuncts(self, test: Value, holds: bool) -> Iterator[Slack | None]:
        """Of ``test`` or of its negation. ``None`` stands for one that cannot be read."""
        match test:
            case Value(Kind.CALL, view, [owner, *_]) if view in VIEWS and test.shape is not None:
                yield from self.conjuncts(owner, holds)
            case Value(Kind.CALL, "invert", [owner]) if _is_boolean(owner):
                yield from self.conjuncts(owner, not holds)
            case Value(Kind.CALL, "and_" | "or_" as name, pair) if holds == (name == "and_"):
                for operand in pair:
                    yield from self.conjuncts(operand, holds)
            case Value(Kind.CALL, relation, [left, right]) if relation in SLACKS:
                yield from self._slacks(relation, left, right, holds)
            case _:
                yield None

    def _slacks(
        self, relation: str, left: Value, right: Value, holds: bool
    ) -> Iterator[Slack | None]:
        """``abs(x) < y`` is ``x < y`` and ``-x < y``."""
        sides, (sign, strictness) = len(self.sides), SLACKS[relation]
        is_band = left.calls("abs") and holds == (sign > 0)
        first, second = self._integer(left.operands[0] if is_band else left), self._integer(right)

        # A guard that could never hold would cost the mask's other comparisons too.
        if (
            first is None
            or second is None
            or max(map(_count_givens, (*self.sides[sides:], first - second))) > _FEW
        ):
            del self.sides[sides:]

            yield None

            return

        for side in (first, -first) if is_band else (first,):
            slack = (second - side) * sign - strictness
            slack = slack if holds else -slack - 1
            self.sides += [side, slack]

            yield Slack(*_ends(slack))

    def _integer(self, value: Value) -> Polynomial | None:
        found = self._read(value)
        self.sides += [found] if found else []

        return found

    def _read(self, value: Value) -> Polynomial | None:
        """Each use of a block has a lane of its own, since it may lie along any axis."""
        lower = self._facts.lower

        match value:
            # A product with a stride may be the application's own, and wrap on purpose.
            case Value(site=Index(index, original)) if not any(
                map(lower.is_stride, walk([original]))
            ):
                return _with_own_lane(lower(index))
            case Value(Kind.PARAMETER) if (size := self._size(value)) is not None:
                return size
            case Value(Kind.CONSTANT) if (number := integer(value)) is not None:
                return Polynomial.of(number)
            case Value(Kind.COUNTER) if value.step and (counter := value.step.statement.counter):
                return lower(counter) if value.step in (self._loop, *self._loop.ancestors) else None
            case Value(Kind.CALL, "arange", [start, stop]):
                first, last = integer(start), integer(stop)

                return None if first is None or last is None else _lane(first, last - 1)
            case Value(Kind.CALL, view, [owner, *_]) if view in VIEWS and value.shape is not None:
                found = self._read(owner)

                return self._given(value) if found is None else found
            case Value(Kind.CALL, "cast", [operand, _]) if (
                is_conversion(value) and self._dtypes(value) in INDEX_TYPES
            ):
                found = self._integer(operand)

                return self._given(value) if found is None else found
            case Value(Kind.CALL, "neg", [operand]):
                return self._combined(value, Polynomial.of(-1), self._integer(operand))
            case Value(Kind.CALL, "add" | "sub" | "mul", [left, right]) if not value.options:
                return self._combined(value, self._integer(left), self._integer(right))

        return self._given(value)

    def _size(self, parameter: Value) -> Polynomial | None:
        is_flag = type(self._facts.constants.get(parameter.name, 0)) is not int

        return None if is_flag else self._facts.lower(Param(parameter.name))

    def _combined(
        self, value: Value, first: Polynomial | None, second: Polynomial | None
    ) -> Polynomial | None:
        if first is None or second is None:
            return self._given(value)

        if value.calls("add", "sub"):
            return first + second if value.calls("add") else first - second

        is_scaling = first.as_int() is not None or second.as_int() is not None

        return first * second if is_scaling else self._given(value)

    def _given(self, value: Value) -> Polynomial | None:
        if value not in self._givens:
            inner, names = {self._loop, *self._loop.inner}, list[str]()

            if value.kind is Kind.PARAMETER and value.name in self._facts.premises.integers:
                names.append(value.name)
            elif self._is_index(value):
                reads = (binding for step in self._loop.inner for binding in step.reads)
                names += (b.name for b in reads if b.value is value and b.step not in inner)
                names += self._lasting_names(value)

            bound = {binding.name for step in inner for binding in step.bindings}

            if not names or names[0] in bound or value.shape is None or set(value.shape) - {1}:
                return None

            self._givens[value] = Given(names[0], bool(value.shape))

        return Polynomial.of(self._givens[value])

    def _is_index(self, value: Value) -> bool:
        """Whether it is an integer of 32 or 64 bits, with a sign."""
        if value.calls("add", "sub", "mul", "floordiv", "cdiv", "minimum", "maximum", "to_tensor"):
            return all(map(self._is_index, value.inputs))

        if value.kind is Kind.PARAMETER:
            return value.name in self._facts.premises.integers or self._size(value) is not None

        return self._dtypes(value) in INDEX_TYPES

    def _lasting_names(self, value: Value) -> list[str]:
        """The locals that hold it wherever it is used, since nothing else binds them."""
        if self._flow is None or value.step is None or value.kind is Kind.COUNTER:
            return []

        bound = [binding.name for step in self._flow.all_steps for binding in step.bindings]

        return [
            b.name for b in value.step.bindings if b.value is value and bound.count(b.name) == 1
        ]


def _count_givens(value: Polynomial) -> int:
    givens = (atom for atom in value.atoms() if isinstance(atom, Given))

    return sum(abs(value.split(given)[0].constant) for given in givens)


def _is_boolean(value: Value) -> bool:
    if value.calls("and_", "or_", "invert", *VIEWS):
        return all(map(_is_boolean, value.operands[: 2 if value.calls("and_", "or_") else 1]))

    return value.calls(*SLACKS, "eq", "ne")


def _lane(least: int, most: int) -> Polynomial:
    return Polynomial.of(Variable("lane", Level.LANE, Polynomial.of(least), Polynomial.of(most)))


def _with_own_lane(index: Polynomial | None) -> Polynomial | None:
    if index is None or index.level is not Level.LANE:
        return index

    total = index.select(lambda atoms: not atoms or atoms[-1].level is not Level.LANE)

    for atoms, factor in (index - total).terms.items():
        ends = [None if end is None else end.as_int() for end in (atoms[0].lower, atoms[0].upper)]

        if len(atoms) > 1 or ends[0] is None or ends[1] is None:
            return None

        total += _lane(ends[0], ends[1]) * factor

    return total


def _ends(slack: Polynomial) -> tuple[Polynomial, Polynomial]:
    least = most = slack

    for lane in (atom for atom in slack.atoms() if atom.level is Level.LANE):
        factor = slack.split(lane)[0].constant
        low, high = sorted((end or ZERO).constant * factor for end in (lane.lower, lane.upper))
        least, most = (value - Polynomial.of(lane) * factor for value in (least, most))
        least, most = least + low, most + high

    return least, most
