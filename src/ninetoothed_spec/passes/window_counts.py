"""Replaces a number of windows by the output's equal size, so that both share their divisions."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.guards.tiles import dims_in
from ninetoothed_spec.ir.expr import Binary, Evaluator, Expr, Param, factors_of
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Access, Site, map_expressions


def equal_counts(kernel: Kernel, call: Workload) -> Iterator[tuple[int, str]]:
    """The place of each count that is equal to a size of the output in this call, and that size."""
    evaluate = Evaluator(call.values)
    output = next((access.argument for access in kernel.accesses if access.is_store), "")
    sizes = [size for size in kernel.sizes.get(output, ()) if isinstance(size, Param)]

    for place, count in enumerate(_counts(kernel)):
        ((tensor, dim),) = dims_in(kernel, count)
        dim -= len(kernel.sizes[tensor])

        if tensor != output and len(sizes) >= -dim and evaluate(count) == evaluate(sizes[dim]):
            yield place, sizes[dim].name


def with_output_sizes(kernel: Kernel, pairs: Iterable[tuple[int, str]], facts: Facts) -> Kernel:
    counts, sizes = _counts(kernel), dict[Expr, Expr]()

    for place, name in pairs:
        count, size = facts.lower(counts[place]), facts.lower(Param(name))

        if count and size and count != size and facts.require(count - size):
            sizes |= {counts[place]: Param(name)} if facts.require(size - count) else {}

    @functools.cache
    def renamed(expr: Expr) -> Expr:
        if expr in sizes or not isinstance(expr, Binary):
            return sizes.get(expr, expr)

        left, right = map(renamed, expr.operands)

        return expr if (left, right) == expr.operands else Binary(expr.symbol, left, right)

    def rewrite(site: Site) -> Site:
        return map_expressions(site, renamed) if isinstance(site, Access) else site

    outer = {name: tuple(map(renamed, own)) for name, own in kernel.outer_sizes.items()}

    return replace(kernel.rewrite(rewrite), outer_sizes=outer) if sizes else kernel


def _counts(kernel: Kernel) -> list[Expr]:
    """What the lanes are unravelled by, as far as it follows from one dim."""

    divisors = (e.right for e in kernel.divisions if e.right.is_uniform and e.left.is_tensor)
    found = dict.fromkeys(factor for divisor in divisors for factor in factors_of(divisor))

    return [e for e in found if isinstance(e, Binary) and len(dims_in(kernel, e)) == 1]
