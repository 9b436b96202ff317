"""Finds where an arrangement cuts a size into tiles."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ninetoothed_spec.hint import Dim
from ninetoothed_spec.ir.expr import Binary, Const, Expr, Param, walk
from ninetoothed_spec.ir.kernel import Kernel


@dataclass(frozen=True)
class Tiling:
    """``count`` is ``ceil(span / step)``. There is no tail if ``step`` divides ``span``.

    :param dims: The dims whose sizes ``span`` is computed from.
    """

    count: Expr
    span: Expr
    step: Expr
    dims: frozenset[Dim]


def find_tilings(kernel: Kernel) -> Iterator[Tiling]:
    owners: dict[Expr, Dim] = {}

    for argument, sizes in kernel.sizes.items():
        for dim, size in enumerate(sizes):
            if isinstance(size, Param):
                owners.setdefault(size, (argument, dim))

    for expr in kernel.parts:
        match expr:
            case Binary("//", Binary("-", Binary("+", a, b), Const(1)), step) if (
                expr.is_uniform and step in (a, b)
            ):
                span = a if step is b else b
                dims = frozenset(owners[e] for e in walk([span]) if e in owners)

                yield Tiling(expr, span, step, dims)
