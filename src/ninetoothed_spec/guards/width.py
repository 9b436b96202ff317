"""Decides how many bits a call's indices need."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ninetoothed_spec.arith.interval import Interval
from ninetoothed_spec.ir.expr import (
    Alias,
    Binary,
    Counter,
    Evaluator,
    Expr,
    Lane,
    Param,
    ProgramId,
    walk,
)
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Index

_OPERATIONS = {
    "+": Interval.plus,
    "-": Interval.minus,
    "*": Interval.times,
    "//": Interval.quotient,
    "%": Interval.remainder,
}


@dataclass(frozen=True)
class Widths:
    """How many bits a launch's indices need.

    :param index: The bits that indices are computed in.
    :param overflowing: The indices that the application sees and that pass int32 on the way.
    :param wide: Those of them that it must see in 64 bits.
    :param far: The pointers from which its own addresses need 64 bits.
    """

    index: int = 32
    overflowing: frozenset[Expr] = frozenset()
    wide: frozenset[Expr] = frozenset()
    far: frozenset[str] = frozenset()


def wrapping_numerators(kernel: Kernel, width: int) -> Iterator[Expr]:
    """The numerators that must not pass int32, as that of a hash in an index is meant to.

    With 64 bits, stock's own numerators are expected to, and only the application's count.
    """
    for division in kernel.divisions:
        if width == 32 or (not division.is_tensor and division.left.kinds & {Alias, Counter}):
            yield division.left


class Ranges:
    """The range of each of the stock kernel's index expressions in one launch."""

    def __init__(self, kernel: Kernel, values: Mapping[str, int], grid: int) -> None:
        self._kernel = kernel
        self._grid = grid
        self._ranges: dict[Expr, Interval | None] = {}
        self._numbers = kernel.uniforms(values)
        self.evaluate = Evaluator(values, self._numbers)

    def widths(self, last_offsets: Iterable[int]) -> Widths:
        """64 bits if an element's offset, a stride, a size or their product needs them."""
        if all(Interval(0, offset).fits(32) for offset in last_offsets) and not any(
            map(self._overflows, self._kernel.extents)
        ):
            return Widths()

        indices = {site.original for site in self._kernel.sites if isinstance(site, Index)}
        overflowing = {i for i in indices if i.is_opaque or any(map(self._overflows, walk([i])))}

        def is_wide(index: Expr) -> bool:
            # Stock too holds in 64 bits whatever it computes from a 64-bit parameter.
            parameters = (expr for expr in walk([index]) if isinstance(expr, Param))

            return (
                index.is_opaque or self._overflows(index) or any(map(self._overflows, parameters))
            )

        return Widths(64, frozenset(overflowing), frozenset(filter(is_wide, overflowing)))

    def wraps(self, width: int) -> bool:
        return self.overflow(wrapping_numerators(self._kernel, width))

    def overflow(self, exprs: Iterable[Expr]) -> bool:
        return any(map(self._overflows, exprs))

    def _overflows(self, expr: Expr) -> bool:
        if expr in self._numbers:
            return not -(2**31) <= self._numbers[expr] < 2**31

        found = self.of(expr)

        return found is not None and not found.fits(32)

    def of(self, expr: Expr) -> Interval | None:
        """``None`` if ``expr`` depends on data."""
        if expr not in self._ranges:
            self._ranges[expr] = self._compute(expr)

        return self._ranges[expr]

    def _compute(self, expr: Expr) -> Interval | None:
        match expr:
            case Binary(symbol, left, right) if expr not in self._numbers:
                a, b = self.of(left), self.of(right)

                return a and b and _OPERATIONS[symbol](a, b)
            case Counter(_, start, stop):
                a, b = self.of(start), self.of(stop)

                return a and b and a.counter(b, self.of(expr.step))
            case Lane(size):
                count = self.evaluate(size)

                return Interval(0, count - 1) if count else None
            case ProgramId():
                return Interval(0, self._grid - 1)
            case Alias(_, value):
                return self.of(value)

        number = self.evaluate(expr)

        return None if number is None else Interval(number, number)
