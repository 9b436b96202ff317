"""The conditions that a launch checks before it runs a variant, as the prover states them."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ninetoothed_spec.arith.formula import Evaluation, Formula, call
from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.arith.text import Spelling, as_operand, as_python
from ninetoothed_spec.guards.formulas import formula_of, last_of, polynomial_ranges


class Predicate(abc.ABC):
    @cached_property
    def condition(self) -> Formula:
        """It speaks of a pointer as its address."""
        return self._condition()

    @abc.abstractmethod
    def _condition(self) -> Formula: ...

    @abc.abstractmethod
    def text(self, spell: Spelling) -> str: ...


@dataclass(frozen=True)
class Equal(Predicate):
    left: Polynomial
    right: Polynomial

    def _condition(self) -> Formula:
        return call("==", formula_of(self.left), formula_of(self.right))

    def text(self, spell: Spelling) -> str:
        return f"{as_python(self.left, spell)} == {as_python(self.right, spell)}"


@dataclass(frozen=True)
class Nonnegative(Predicate):
    value: Polynomial

    def _condition(self) -> Formula:
        return call(">=", formula_of(self.value), 0)

    def text(self, spell: Spelling) -> str:
        constant = self.value.constant

        return f"{as_python(self.value - constant, spell)} >= {-constant}"


@dataclass(frozen=True)
class Divisible(Predicate):
    value: Polynomial
    divisor: Polynomial
    expected: bool = True

    def _condition(self) -> Formula:
        remainder = call("floor_mod", formula_of(self.value), formula_of(self.divisor))

        return call("==" if self.expected else "!=", remainder, 0)

    def text(self, spell: Spelling) -> str:
        operands = (as_operand(value, spell) for value in (self.value, self.divisor))

        return f"{' % '.join(operands)} {'==' if self.expected else '!='} 0"


@dataclass(frozen=True)
class Aligned(Predicate):
    pointer: str
    size: int

    def _condition(self) -> Formula:
        return call("==", call("floor_mod", self.pointer, self.size), 0)

    def text(self, spell: Spelling) -> str:
        return f"{spell(self.pointer)}.data_ptr() % {self.size} == 0"


@dataclass(frozen=True)
class Broken(Predicate):
    """A fact that the variant's constants already contradict."""

    fact: str

    def _condition(self) -> Formula:
        return 0

    def text(self, spell: Spelling) -> str:
        return self.fact


@dataclass(frozen=True)
class Fit(Predicate):
    """Each value fits ``width`` bits in every program, loop step and lane."""

    indices: tuple[Polynomial, ...]
    width: int

    def _condition(self) -> Formula:
        ranges = map(polynomial_ranges(), self.indices)

        return call("&&", *(call("fits", found, self.width) for found in ranges))

    def text(self, spell: Spelling) -> str:
        return f"every index fits int{self.width}"


@dataclass(frozen=True)
class Distinct(Predicate):
    """No two points of a box have one address.

    :param dims: How far each dim of the box moves the address, and its extent.
    """

    tensor: str
    dims: tuple[tuple[Polynomial, Polynomial], ...]

    def _condition(self) -> Formula:
        return call("distinct", *(formula_of(value) for dim in self.dims for value in dim))

    def text(self, spell: Spelling) -> str:
        return f"{self.tensor} does not overlap itself"


class Region(NamedTuple):
    pointer: str
    tensor: str
    itemsize: int

    def ends_before(self, other: Region) -> Formula:
        size = call("*", call("+", last_of(self.pointer), 1), self.itemsize)

        return call(">=", other.pointer, call("+", self.pointer, size))


@dataclass(frozen=True)
class Apart(Predicate):
    """Two tensors share no byte, or each lane has the same addresses in both.

    :param differences: All are 0 if the latter follows from equal pointers. ``None`` if
        equal pointers never imply it.
    """

    first: Region
    second: Region
    differences: tuple[Polynomial, ...] | None

    @property
    def pointers(self) -> tuple[str, str]:
        return self.first.pointer, self.second.pointer

    def _condition(self) -> Formula:
        zeros = (call("==", formula_of(value), 0) for value in self.differences or ())
        is_one = 0 if self.differences is None else call("&&", call("==", *self.pointers), *zeros)
        first, second = self.first, self.second

        return call("||", first.ends_before(second), second.ends_before(first), is_one)

    def text(self, spell: Spelling) -> str:
        exception = " unless they are one tensor" * (self.differences is not None)

        return f"{self.first.tensor} and {self.second.tensor} do not overlap{exception}"


def first_broken(guard: Iterable[Predicate], values: Mapping[str, Any]) -> Predicate | None:
    evaluate = Evaluation(values)

    return next((predicate for predicate in guard if not evaluate(predicate.condition)), None)
