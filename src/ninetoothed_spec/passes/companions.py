"""Recognizes what follows a running extreme: its position, or a sum that it rescales."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from ninetoothed_spec.arith.polynomial import ZERO
from ninetoothed_spec.ir.dtypes import holds
from ninetoothed_spec.ir.flow import (
    Binding,
    Value,
)
from ninetoothed_spec.ir.shapes import reduced_axes
from ninetoothed_spec.passes.folds import INTEGERS, Addend, Body, Companion, Fold, choice_of


def position_of(body: Body, fold: Fold, merge: Binding, update: Value) -> Companion | None:
    """``place = argmax(tile) + start if max(tile) > top else place``."""
    ends = body.ends(merge)
    choice = ends and ends[0] in INTEGERS and choice_of(ends[1])

    if not (ends and choice) or choice[2] is not merge.value or body.start is None:
        return None

    (test, place, _), (addend,) = choice, fold.addends
    news = (fold.reduction or addend.tile, update)

    if fold.kind not in (body.comparison(test, n, fold.merge.value, fold.dtype) for n in news):
        return None

    if fold.reduction is None:
        is_right = body.number_of(place) == body.start and _is_tile_of(body, fold, addend.tile)
    else:
        lanes = [part for part in _summands(place) if part.calls(f"arg{fold.kind}")]
        rest = [body.number_of(part) for part in _summands(place) if part not in lanes]
        is_right = (
            len(lanes) == 1
            and None not in rest
            and sum(filter(None, rest), ZERO) == body.start
            and _is_along(body, lanes[0], fold)
            and _is_tile_of(body, fold, lanes[0].operands[0])
        )

    is_shaped = merge.value.shape == fold.merge.value.shape

    return Companion(merge, ends[0]) if is_right and is_shaped else None


def rescaled_sum_of(body: Body, fold: Fold, merge: Binding, update: Value) -> Companion | None:
    """``total = total * exp(top - new) + sum(exp(tile - new))``."""
    ends = body.ends(merge)

    if not (ends and ends[0].is_floating_point and fold.dtype.is_floating_point):
        return None

    if choice_of(update):
        return None

    def bare(value: Value) -> Value:
        while (inner := body.bare(body.bare(value, fold.dtype), ends[0])) is not value:
            value = inner

        return value

    def orders(value: Value, name: str) -> Iterator[tuple[Value, ...]]:
        if bare(value).calls(name) and len(bare(value).inputs) == 2:
            yield from itertools.permutations(map(bare, bare(value).operands))

    def shifted(power: Value, function: str) -> Value | None:
        """``x`` in ``exp(x - new)``."""
        if not power.calls(function) or not (gap := bare(power.operands[0])).calls("sub"):
            return None

        minuend, shift = gap.operands
        is_lined_up = minuend.shape != body.tile or _is_unit_along(body, shift.shape)

        while (shift := bare(shift)).calls("getitem", "expand_dims"):
            shift = shift.operands[0]

        return minuend if shift is update and is_lined_up and gap.shape == minuend.shape else None

    for kept, added in orders(ends[1], "add") if fold.kind == "max" else ():
        for own, factor in orders(kept, "mul") if added.calls("sum") else ():
            function, node = factor.name, added.operand_nodes[0]

            if own is not merge.value or function not in ("exp", "exp2") or not node:
                continue

            old, tile = shifted(factor, function), shifted(bare(added.operands[0]), function)

            if (
                old
                and tile
                and bare(old) is fold.merge.value
                and merge.value.shape == old.shape
                and _is_tile_of(body, fold, tile)
                and _is_along(body, added, fold)
            ):
                return Companion(merge, ends[0], function, Addend(tile, node, added))

    return None


def _is_tile_of(body: Body, fold: Fold, tile: Value) -> bool:
    """Whether ``tile`` is what ``fold`` takes the extreme of, and loses no bit in it."""

    def narrowest(value: Value) -> Value:
        while value.calls("cast") and not value.options:
            target, inner = body.dtypes(value), value.operands[0]

            if not (target and holds(target, body.dtypes(inner))):
                break

            value = inner

        return value

    own = narrowest(fold.addends[0].tile)

    return holds(fold.dtype, body.dtypes(own)) and body.is_same(own, narrowest(tile))


def _is_along(body: Body, reduction: Value, fold: Fold) -> bool:
    """Whether it takes the loop's axis alone, as the fold's own reduction does."""
    own, axes = fold.reduction, reduced_axes(reduction) or ()

    return (
        own is not None
        and body.is_across(reduction)
        and reduction.shape == own.shape == fold.merge.value.shape
        and all(axis == body.axis or body.tile[axis] == 1 for axis in axes)
    )


def _is_unit_along(body: Body, shape: tuple[int | None, ...] | None) -> bool:
    """Whether a value of that shape has one lane for each row of the tile."""
    kept = tuple(1 if axis == body.axis else size for axis, size in enumerate(body.tile))

    return shape is not None and (1,) * (len(kept) - len(shape)) + shape == kept


def _summands(value: Value) -> list[Value]:
    is_sum = value.calls("add") and len(value.inputs) == 2

    return (
        [part for operand in value.operands for part in _summands(operand)] if is_sum else [value]
    )
