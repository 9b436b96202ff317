"""Estimates how far each digit of a lattice moves an address. Only speed depends on it."""

from __future__ import annotations

from collections.abc import Mapping

from ninetoothed_spec.arith.polynomial import Atom
from ninetoothed_spec.ir.expr import HOST_OPERATIONS, Binary, Expr, Normal, evaluate
from ninetoothed_spec.ir.statements import Access
from ninetoothed_spec.passes.lattice import Lattice
from ninetoothed_spec.passes.samples import value_at


def slopes_of(access: Access, lattice: Lattice, values: Mapping[str, int]) -> list[int]:
    """The shorter of two steps along each digit, since one of them may wrap round."""
    if form := lattice.forms[access]:
        return [step.evaluate(values) for step in form[0]]

    def address(point: Mapping[Atom, int]) -> int:
        def of_expr(expr: Expr) -> int:
            if isinstance(expr, Normal):
                return value_at(expr.value, values, point)

            if not isinstance(expr, Binary):
                return evaluate(expr, values) or 0

            left, right = map(of_expr, expr.operands)
            # What the prover could not divide may go anywhere, as data does.
            is_unknown = expr.symbol in ("//", "%") and not (expr.is_uniform and right)

            return 0 if is_unknown else int(HOST_OPERATIONS[expr.symbol](left, right))

        return of_expr(lattice.accesses[access].offset)

    start = address({})
    ahead = ((address({digit: 1}), address({digit: 2})) for digit in lattice.digits)

    return [min(one - start, two - one, key=lambda n: (not n, abs(n))) for one, two in ahead]
