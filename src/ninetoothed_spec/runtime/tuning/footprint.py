"""Finds the outputs of which different block sizes would write different parts."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ninetoothed_spec.guards.width import Ranges
from ninetoothed_spec.ir.expr import Counter, Lane, walk
from ninetoothed_spec.ir.kernel import Access, Comparison, Kernel, sites_of, statements_of
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.passes.branches import live_kernel


def partial_outputs(kernel: Kernel, launches: Sequence[tuple[Mapping[str, Any], int]]) -> set[str]:
    """:param launches: The parameters' values and the grid under each configuration."""
    stores = [a for a in kernel.accesses if a.is_store and not a.offset.is_opaque]
    footprints: dict[Access, set[tuple[int, ...]]] = {store: set() for store in stores}

    for values, grid in launches:
        ranges = Ranges(kernel, values, grid)

        for store, seen in footprints.items():
            seen.add(_footprint(kernel, store, ranges, grid, values[store.pointer].numel()))

    varying = {store for store, seen in footprints.items() if len(seen) > 1}

    return {store.pointer for store in (*varying, *_conditional_stores(kernel, launches[0][0]))}


def _conditional_stores(kernel: Kernel, values: Mapping[str, Any]) -> Iterator[Access]:
    """Whether such a store happens may depend on what else is in its tile."""
    parameters = kernel.signature.parameters
    constants = {
        name: value
        for name, value in values.items()
        if parameters[name].is_constexpr
        and parameters[name].role is not Role.TUNED
        and isinstance(value, int)
    }

    for statement in statements_of(live_kernel(kernel, constants).body):
        for site in sites_of((statement,)) if isinstance(statement.node, ast.If) else ():
            if isinstance(site, Access) and site.is_store:
                yield site


def _footprint(
    kernel: Kernel, store: Access, ranges: Ranges, grid: int, numel: int
) -> tuple[int, ...]:
    """How many elements a store has lanes for, and how far it gets along each dim."""
    varying = (ranges.of(e) for e in walk([store.offset]) if isinstance(e, Lane | Counter))
    lanes = grid * math.prod(span.high - span.low + 1 for span in varying if span)
    reaches = [
        min(index.high + 1, size.high)
        for term in store.terms[-2 * len(kernel.sizes[store.argument]) :]
        if isinstance(term, Comparison)
        and term.is_upper
        and (index := ranges.of(term.left))
        and (size := ranges.of(term.right))
    ]

    return min(lanes, numel), *reaches
