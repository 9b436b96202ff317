"""Finds where an arrangement cuts a size into tiles, and what indexes them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ninetoothed_spec.hint import Dim
from ninetoothed_spec.ir.expr import Binary, Const, Counter, Expr, Param, ProgramId, evaluate, walk
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Comparison
from ninetoothed_spec.mode import RequestError

ALIGNMENT = 16
"""Triton keeps vector loads under a mask whose bound is a multiple of this."""


@dataclass(frozen=True)
class Tiling:
    """``count`` is ``ceil(span / step)``. There is no tail if ``step`` divides ``span``.

    :param dims: The dims whose sizes ``span`` is computed from.
    :param is_looped: Whether a loop steps through the tiles.
    """

    count: Expr
    span: Expr
    step: Expr
    dims: frozenset[Dim]
    is_looped: bool


@dataclass(frozen=True)
class Coverage:
    """``demand`` programs or steps index ``tiles`` tiles, ``repeats`` times each."""

    demand: Expr
    tiles: Expr
    repeats: Expr


def find_coverages(kernel: Kernel) -> Iterator[Coverage]:
    once = Const(1)

    for term in dict.fromkeys(t for access in kernel.accesses for t in access.terms):
        match term:
            case Comparison(ProgramId(), True, tiles):
                coverage = Coverage(kernel.grid, tiles, once)
            case Comparison(Binary("//", ProgramId(), repeats), True, tiles):
                coverage = Coverage(kernel.grid, tiles, repeats)
            case Comparison(Counter(_, Const(0), stop, Const(1)), True, tiles):
                coverage = Coverage(stop, tiles, once)
            case _:
                continue

        if all(expr.is_uniform for expr in vars(coverage).values()):
            yield coverage


def dims_in(kernel: Kernel, expr: Expr) -> frozenset[Dim]:
    """The dims whose sizes ``expr`` is computed from."""
    owners: dict[Expr, Dim] = {}

    for argument, sizes in kernel.sizes.items():
        for dim, size in enumerate(sizes):
            if isinstance(size, Param):
                owners.setdefault(size, (argument, dim))

    return frozenset(owners[part] for part in walk([expr]) if part in owners)


def find_tilings(kernel: Kernel) -> Iterator[Tiling]:
    limits = set(walk(e.stop for e in kernel.parts if isinstance(e, Counter)))

    for expr in kernel.parts:
        match expr:
            case Binary("//", Binary("-", Binary("+", a, b), Const(1)), step) if (
                expr.is_uniform and step in (a, b)
            ):
                span = a if step is b else b

                yield Tiling(expr, span, step, dims_in(kernel, span), expr in limits)


def check_tiles(kernel: Kernel, values: Mapping[str, Any], pointers: Collection[str]) -> None:
    """Stock pads each operand of a tile size, not the size, and may pad too little."""
    accessed = {kernel.signature.parameters[pointer].argument for pointer in pointers}

    for argument, lanes, size in (tile for tile in kernel.tiles if tile[0] in accessed):
        padded, wanted = evaluate(lanes, values), evaluate(size, values)

        if padded is not None and wanted is not None and padded < wanted:
            raise RequestError(
                f"A tile of `{argument}` has {wanted} elements along one dim, but "
                f"NineToothed would visit only {padded}. Pass that size as a symbol of "
                "its own instead of computing it in the arrangement."
            )
