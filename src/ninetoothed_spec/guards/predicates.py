"""The conditions that a launch checks before it runs a variant."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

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
    """

    tensor: str
    dims: tuple[tuple[Expr, str], ...]

    def holds(self, values: Values) -> bool:
        steps = ((evaluate(size, values) or 0, abs(values[stride])) for size, stride in self.dims)

        return sum(max(size - 1, 1) * stride for size, stride in steps) < 2**31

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


Predicate = Equal | Nonnegative | Divisible | Broken | Fit | Reachable | Narrow


def first_broken(guard: tuple[Predicate, ...], values: Values) -> Predicate | None:
    """Predicates are checked in order: each divisor is checked before it is used."""
    return next((predicate for predicate in guard if not predicate.holds(values)), None)
