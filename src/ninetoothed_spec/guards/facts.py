"""What the passes may assume, and what they add to the guard."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator

from ninetoothed_spec.arith.polynomial import ZERO, Division, Polynomial
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.predicates import (
    Aligned,
    Apart,
    Distinct,
    Divisible,
    Fit,
    Predicate,
    Region,
)
from ninetoothed_spec.guards.premises import Premises
from ninetoothed_spec.guards.stated import StatedHint
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.kernel import Kernel, normal_forms


class Facts(StatedHint):
    """``require_*`` adds a condition to the guard. ``rely_on_*`` adds one to :attr:`spacing`."""

    def __init__(self, kernel: Kernel, premises: Premises, schedule: Schedule) -> None:
        super().__init__(kernel, premises, schedule)
        self._distinct: dict[Predicate, None] = {}
        self._apart: dict[frozenset[str], Apart] = {}

    def guard(self, rewritten: Kernel, width: int) -> tuple[Predicate, ...]:
        """The facts, and that no index overflows, since the prover's integers are unbounded.

        Sums and products may wrap on the way. What must fit is whatever is divided or
        compared, and the offset of each element of a tensor.
        """
        offsets = {access.offset for access in rewritten.accesses}
        compared = [
            expr.value
            for expr in rewritten.parts
            if isinstance(expr, Normal) and expr not in offsets
        ]
        divided = [
            part
            for value in normal_forms(rewritten)
            for atom in value.walk()
            if isinstance(atom, Division) and atom.level
            for part in (atom.numerator, atom.divisor)
        ]
        # Triton refuses a literal that its operand's type cannot hold.
        written = (*normal_forms(rewritten), *divided)
        factors = (factor for value in written for factor in value.terms.values())
        literal = Polynomial.of(max(map(abs, factors), default=0))
        indices = dict.fromkeys([*self._last_offsets(), *compared, *divided, literal])

        return (*self._predicates, Fit(tuple(indices), width))

    def require_multiple(self, value: Polynomial, size: int) -> None:
        """:param value: A positive monomial."""
        divisor = Polynomial.of(size)

        if value.split(divisor)[1]:
            self._check(Divisible(value, divisor))
            self._simplifier.learn(
                value - self._simplifier.quotient(value + size - 1, divisor) * size
            )

    def require_aligned(self, pointer: str, strides: Iterable[Polynomial], size: int) -> None:
        """That ``size`` bytes divide a tensor's address and these strides."""
        step = Polynomial.of(size // self.premises.dtype(pointer).itemsize)
        self._check(Aligned(pointer, size))

        for rest in filter(None, (stride.split(step)[1] for stride in strides)):
            self._check(Divisible(rest, step))

    def added_to(self, origin: Facts) -> list[Predicate]:
        """What a trial has required."""
        return [predicate for predicate in self._predicates if predicate not in origin._predicates]

    def require_narrow(self, values: tuple[Polynomial, ...]) -> None:
        """That they fit int32, as the application's own arithmetic must at any index width."""
        if values:
            self._check(Fit(values, 32))

    def require_distinct(
        self, tensor: str, dims: tuple[tuple[Polynomial, Polynomial], ...]
    ) -> None:
        self._check(Distinct(tensor, dims))

    def require_apart(
        self, written: str, other: str, differences: tuple[Polynomial, ...] | None
    ) -> None:
        """:param differences: As for :class:`Apart`."""
        first, second = map(self.region, (written, other))
        nonzero = None if differences is None else tuple(filter(None, differences))
        self._check(Apart(first, second, nonzero if first.itemsize == second.itemsize else None))

    def require_own_addresses(self, tensor: str) -> bool:
        """That a tensor does not overlap itself, if that can be checked."""
        if (dims := self._dims(tensor)) is not None:
            self.require_distinct(tensor, dims)

        return dims is not None

    def require_apart_or_one(self, written: str, other: str) -> None:
        self.require_apart(written, other, self._differences(written, other))

    def trial(self) -> Facts:
        """A copy on which to try a rewrite. What that requires stays out of this guard."""
        trial = copy.copy(self)
        trial._predicates, trial._distinct = dict(self._predicates), dict(self._distinct)
        trial._apart, trial.unaligned_counts = dict(self._apart), set(self.unaligned_counts)
        trial.lower = self.lower.assuming()
        trial._simplifier = trial.lower.simplifier = self._simplifier.fork()

        return trial

    @property
    def spacing(self) -> tuple[Predicate, ...]:
        """Which tensors must not overlap, since the kernel has no barriers for that."""
        return (*self._distinct, *self._apart.values())

    def rely_on_distinct(self, tensor: str) -> bool:
        """Add to ``spacing`` that a tensor does not overlap itself, if that can be checked."""
        if (dims := self._dims(tensor)) is not None:
            self._distinct[Distinct(tensor, dims)] = None

        return dims is not None

    def rely_on_apart(self, first: str, second: str, or_one: bool) -> None:
        """:param or_one: Whether they may be one tensor instead, if :meth:`may_be_one`."""
        if not self.keeps_apart(first, second):
            differences = self._differences(first, second) if or_one else None
            apart = Apart(self.region(first), self.region(second), differences)
            self._apart[frozenset((first, second))] = apart

    def keeps_apart(self, first: str, second: str) -> bool:
        apart = self._apart.get(frozenset((first, second)))

        return apart is not None and apart.differences is None

    def may_be_one(self, first: str, second: str) -> bool:
        """Whether a launch can check that two pointers are to one tensor."""
        return self._differences(first, second) is not None

    def _differences(self, first: str, second: str) -> tuple[Polynomial, ...] | None:
        one, other = self.region(first), self.region(second)
        dims, others = self._dims(one.tensor), self._dims(other.tensor)

        if not dims or not others or (one.itemsize, len(dims)) != (other.itemsize, len(others)):
            return None

        # The stride of a dim of one element does not matter.
        return tuple(
            difference
            for (stride, size), (other_stride, other_size) in zip(dims, others)
            for difference in (size - other_size, (stride - other_stride) * (size - 1))
            if difference
        )

    def _dims(self, tensor: str) -> tuple[tuple[Polynomial, Polynomial], ...] | None:
        """The stride and the size of each dim, unless the tensor is jagged."""
        strides = [self.stride(tensor, dim) for dim in range(len(self.sizes[tensor]))]
        known = [stride for stride in strides if stride is not None]

        if self._kernel.signature.arguments[tensor].jagged_dim is not None or known != strides:
            return None

        return tuple(zip(known, self.sizes[tensor])) if all(self.sizes[tensor]) else None

    def region(self, pointer: str) -> Region:
        tensor = str(self._kernel.signature.parameters[pointer].argument)

        return Region(pointer, tensor, self.premises.dtype(pointer).itemsize)

    def _last_offsets(self) -> Iterator[Polynomial]:
        for argument, sizes in self.sizes.items():
            if self._kernel.signature.arguments[argument].jagged_dim is None and all(sizes):
                yield self.last_offset(argument)

    def last_offset(self, argument: str) -> Polynomial:
        sizes = enumerate(self.sizes[argument])

        return sum(((size - 1) * (self.stride(argument, d) or ZERO) for d, size in sizes), ZERO)
