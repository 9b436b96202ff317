"""The sizes that an arrangement expects to be equal, found without a call."""

from __future__ import annotations

from collections.abc import Collection

from ninetoothed_spec.guards.tiles import find_coverages
from ninetoothed_spec.hint import Dim
from ninetoothed_spec.ir.expr import Alias, Binary, Const, Expr, Param
from ninetoothed_spec.ir.kernel import Kernel


def expected_equal_sizes(kernel: Kernel, among: Collection[str]) -> list[frozenset[Dim]]:
    """Tensors are meant to have the same number of tiles along the grid and in each loop.

    Where two such counts are the same formula, the sizes in the same places correspond.
    This is a guess, which a guard checks like any other fact.
    """
    grid, *others = kernel.outer_sizes.values()
    counts = [pair for outer in others if len(outer) == len(grid) for pair in zip(grid, outer)]
    counts += [(c.demand, c.tiles) for c in find_coverages(kernel) if isinstance(c.repeats, Const)]
    groups: dict[Expr, frozenset[Expr]] = {}

    for pair in (pair for count in counts for pair in _correspond(*count) or ()):
        merged = frozenset(pair).union(*(groups.get(size, ()) for size in pair))
        groups.update(dict.fromkeys(merged, merged))

    def dims(group: frozenset[Expr]) -> frozenset[Dim]:
        return frozenset(
            (name, dim)
            for name in among
            for dim, size in enumerate(kernel.sizes[name])
            if size in group
        )

    return [group for group in map(dims, set(groups.values())) if len(group) > 1]


def _correspond(first: Expr, second: Expr) -> list[tuple[Expr, Expr]] | None:
    """``None`` if the two differ in more than their parameters."""
    match first, second:
        case _ if first is second:
            return []
        case (Alias(_, value), other) | (other, Alias(_, value)):
            return _correspond(value, other)
        case Param(), Param():
            return [(first, second)]
        case Binary() as a, Binary() as b if a.symbol == b.symbol:
            left, right = _correspond(a.left, b.left), _correspond(a.right, b.right)

            return None if left is None or right is None else left + right

    return None
