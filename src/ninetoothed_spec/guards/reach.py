"""How far an index that is computed from loop variables, such as ``i * 4 + j``, reaches."""

from __future__ import annotations

import functools

from ninetoothed_spec.ir.expr import Alias, Binary, Const, Counter, Expr
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Comparison

_ONE = Const(1)


def find_spares(kernel: Kernel) -> list[Expr]:
    """For each such index, how many tiles lie beyond it in the last step of its loops.

    That none is negative is a guess at what keeps the index inside. The prover has to show it.
    """
    terms = dict.fromkeys(term for access in kernel.accesses for term in access.terms)

    @functools.cache
    def at_last(expr: Expr) -> Expr | None:
        match expr:
            case _ if expr.is_uniform:
                return expr
            case Alias(_, value):
                return at_last(value)
            case Binary(symbol, left, right) if (a := at_last(left)) and (b := at_last(right)):
                return Binary(symbol, a, b)
            case Counter(_, start, stop, Const(step)) if step > 0:
                first, end = at_last(start), at_last(stop)

                return first and end and _last_step(first, end, step)

        return None

    return [
        Binary("-", Binary("-", term.right, last), _ONE)
        for term in terms
        if isinstance(term, Comparison) and term.is_upper and term.right.is_uniform
        if Counter in term.left.kinds and not isinstance(term.left, Counter)
        if (last := at_last(term.left))
    ]


def _last_step(start: Expr, stop: Expr, step: int) -> Expr:
    last = Binary("-", stop, _ONE)

    if step == 1:
        return last

    steps = Binary("//", Binary("-", last, start), Const(step))

    return Binary("+", start, Binary("*", steps, Const(step)))
