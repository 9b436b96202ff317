"""The conditions that a launch checks before it runs a variant."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ninetoothed_spec.arith.interval import interval
from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.arith.text import Spelling, as_operand, as_python
from ninetoothed_spec.guards.width import Ranges
from ninetoothed_spec.ir.expr import Expr, evaluate
from ninetoothed_spec.ir.kernel import Kernel

Values = Mapping[str, int]


@dataclass(frozen=True)
class Equal:
    left: Polynomial
    right: Polynomial

    def holds(self, values: Values) -> bool:
        return self.left.evaluate(values) == self.right.evaluate(values)

    def text(self, spell: Spelling) -> str:
        return f"{as_python(self.left, spell)} == {as_python(self.right, spell)}"


@dataclass(frozen=True)
class Nonnegative:
    value: Polynomial

    def holds(self, values: Values) -> bool:
        return self.value.evaluate(values) >= 0

    def text(self, spell: Spelling) -> str:
        constant = self.value.constant

        return f"{as_python(self.value - constant, spell)} >= {-constant}"


@dataclass(frozen=True)
class Divisible:
    value: Polynomial
    divisor: Polynomial
    expected: bool = True

    def holds(self, values: Values) -> bool:
        remainder = self.value.evaluate(values) % self.divisor.evaluate(values)

        return (remainder == 0) == self.expected

    def text(self, spell: Spelling) -> str:
        operands = (as_operand(value, spell) for value in (self.value, self.divisor))

        return f"{' % '.join(operands)} {'==' if self.expected else '!='} 0"


@dataclass(frozen=True)
class Broken:
    """A fact that the variant's constants already contradict."""

    fact: str

    def holds(self, values: Values) -> bool:
        return False

    def text(self, spell: Spelling) -> str:
        return self.fact


@dataclass(frozen=True)
class Fit:
    """Each value fits ``width`` bits in every program, loop step and lane."""

    indices: tuple[Polynomial, ...]
    width: int

    def holds(self, values: Values) -> bool:
        return all(interval(index, values).fits(self.width) for index in self.indices)

    def text(self, spell: Spelling) -> str:
        return f"every index fits int{self.width}"


@dataclass(frozen=True)
class Reachable:
    """Every element of a tensor lies within int32 of its first, and each stride fits too.

    :param dims: The size of each dim, and the parameter for its stride.
    :param scale: What an element counts as.
    """

    tensor: str
    dims: tuple[tuple[Expr, str], ...]
    scale: int = 1

    def holds(self, values: Values) -> bool:
        steps = ((evaluate(size, values) or 0, abs(values[stride])) for size, stride in self.dims)

        return sum(max(size - 1, 1) * stride for size, stride in steps) * self.scale < 2**31

    def text(self, spell: Spelling) -> str:
        return f"the offsets of {self.tensor} fit int32"


@dataclass(frozen=True)
class Narrow:
    """Some of the stock kernel's own expressions fit int32 throughout the launch."""

    kernel: Kernel = field(compare=False)
    exprs: tuple[Expr, ...]
    subject: str

    def holds(self, values: Values) -> bool:
        grid = evaluate(self.kernel.grid, values)

        return grid is not None and not Ranges(self.kernel, values, grid).overflow(self.exprs)

    def text(self, spell: Spelling) -> str:
        return f"{self.subject} fit int32"


@dataclass(frozen=True)
class Distinct:
    """No two points of a box have one address.

    :param dims: How far each dim of the box moves the address, and its extent.
    """

    tensor: str
    dims: tuple[tuple[Polynomial, Polynomial], ...]

    def holds(self, values: Values) -> bool:
        return are_distinct((s.evaluate(values), n.evaluate(values)) for s, n in self.dims)

    def text(self, spell: Spelling) -> str:
        return f"{self.tensor} does not overlap itself"


def are_distinct(dims: Iterable[tuple[int, int]]) -> bool:
    """:param dims: As for :class:`Distinct`."""
    reach = 0

    for step, count in sorted((abs(step), count) for step, count in dims):
        if count > 1 and step <= reach:
            return False

        reach += step * max(count - 1, 0)

    return True


class Region(NamedTuple):
    """:param last: The offset of the tensor's last element."""

    pointer: str
    tensor: str
    last: Polynomial
    itemsize: int


class Gap(NamedTuple):
    """The distances from one address to another that rule a variant out."""

    first: str
    second: str
    distances: range
    allows_zero: bool

    def holds(self, addresses: Values) -> bool:
        distance = addresses[self.second] - addresses[self.first]

        return distance not in self.distances or (self.allows_zero and distance == 0)


@dataclass(frozen=True)
class Apart:
    """Two tensors share no byte, or each lane has the same addresses in both.

    :param differences: All are 0 if the latter follows from equal pointers. ``None`` if
        it never does.
    """

    first: Region
    second: Region
    differences: tuple[Polynomial, ...] | None

    def gap(self, values: Values) -> Gap:
        """What is left to check once the layout is known."""
        first, second = self.first, self.second
        ahead, behind = ((r.last.evaluate(values) + 1) * r.itemsize for r in (first, second))

        return Gap(
            first.pointer, second.pointer, range(1 - behind, ahead), self.may_coincide(values)
        )

    def may_coincide(self, values: Values) -> bool:
        return self.differences is not None and not any(
            difference.evaluate(values) for difference in self.differences
        )

    def holds(self, values: Values) -> bool:
        return self.gap(values).holds(values)

    def text(self, spell: Spelling) -> str:
        exception = " unless they are one tensor" * (self.differences is not None)

        return f"{self.first.tensor} and {self.second.tensor} do not overlap{exception}"


Predicate = Equal | Nonnegative | Divisible | Broken | Fit | Reachable | Narrow | Distinct | Apart


def first_broken(guard: tuple[Predicate, ...], values: Values) -> Predicate | None:
    """Predicates are checked in order: each divisor is checked before it is used."""
    return next((predicate for predicate in guard if not predicate.holds(values)), None)
