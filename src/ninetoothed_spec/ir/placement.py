"""Lays each site's lanes along the axes of the stored tile, in place of ``[:, None]``."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import replace

from ninetoothed_spec.ir.edit import edit, node_of
from ninetoothed_spec.ir.expr import Binary, Expr, Lane, walk
from ninetoothed_spec.ir.flow import Step, Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lanewise import new_axes
from ninetoothed_spec.ir.operations import is_type
from ninetoothed_spec.ir.statements import Site, Statement, expressions_of, map_expressions

_Axes = tuple[int, ...]
"""For each dim of a value, the axis of the tile that it ends up on, counted from the last."""


def placed(kernel: Kernel) -> Kernel | None:
    """``None`` if a value lies along two axes, as in ``a[:, None] + a[None, :]``.

    :param kernel: One that is lane-wise but for new axes. The result is only fit to be retiled.
    """
    flow = kernel.flow

    if not any(value.calls("getitem") for value in flow.values):
        return kernel

    ranks = _ranks(flow.values)
    found: dict[Value, _Axes] = {}
    sites: dict[tuple[Step | None, Site], _Axes] = {}

    for value in reversed(flow.values):
        if value.access and value.access.is_store:
            found[value] = tuple(range(-ranks[value], 0))

        if value not in found or is_type(value):
            continue

        axes = found[value]

        if value.site and sites.setdefault((value.step, value.site), axes) != axes:
            return None

        if value.calls("getitem"):
            axes = tuple(axis for dim, axis in enumerate(axes) if dim not in new_axes(value))

        for part in value.inputs:
            own = axes[len(axes) - ranks[part] :]

            if found.setdefault(part, own) != own:
                return None

    @functools.cache
    def moved(axes: _Axes, expr: Expr) -> Expr:
        if isinstance(expr, Lane):
            return Lane(expr.size, 0, -axes[expr.axis - expr.rank])

        if isinstance(expr, Binary) and Lane in expr.kinds:
            return Binary(expr.symbol, moved(axes, expr.left), moved(axes, expr.right))

        return expr

    def site_at(step: Step, site: Site) -> Site:
        axes = sites.get((step, site), ())
        is_in_place = axes == tuple(range(-len(axes), 0))

        return site if is_in_place else map_expressions(site, functools.partial(moved, axes))

    def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
        items = (value for value in step.values if value.calls("getitem"))
        edits = {node_of(item): node for item in items if (node := item.operand_nodes[0])}
        statement = replace(statement, sites=tuple(site_at(step, s) for s in statement.sites))

        yield edit(statement, edits) if edits else statement

    return replace(kernel, body=flow.rebuilt(rewrite))


def _ranks(values: list[Value]) -> dict[Value, int]:
    ranks: dict[Value, int] = {}

    for value in values:
        parts = walk(expressions_of(value.site)) if value.site else ()
        own = [part.rank for part in parts if isinstance(part, Lane)]
        rank = max([0, *own, *map(ranks.__getitem__, value.inputs)])
        rank += len(new_axes(value)) if value.calls("getitem") else 0
        ranks[value] = 0 if is_type(value) else rank

    return ranks
