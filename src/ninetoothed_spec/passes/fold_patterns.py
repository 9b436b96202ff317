"""Recognizes the sums and extremes of a loop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch

from ninetoothed_spec.ir.flow import (
    Binding,
    Kind,
    Value,
    reachable,
    walk_steps,
)
from ninetoothed_spec.ir.operations import REDUCTIONS
from ninetoothed_spec.passes.companions import position_of, rescaled_sum_of
from ninetoothed_spec.passes.fold_checks import check_fold
from ninetoothed_spec.passes.folds import Addend, Body, Fold, choice_of
from ninetoothed_spec.passes.obstacles import ObstacleError

_PAIRWISE = {"maximum": "max", "minimum": "min"}


def find_folds(body: Body) -> list[Fold]:
    folds = [f for merge in body.carried if (f := _extreme(body, merge) or _sum(body, merge))]
    folds = [_filled(body, fold) for fold in folds]
    found = [value for fold in folds for value in fold.values]
    known = [merge for fold in folds for merge in fold.merges]

    if merge := next((m for m in body.loop.merges if m not in known), None):
        raise ObstacleError(f"`{merge.name}` is not just a sum, a maximum or a minimum")

    rest = [v for v in body.chain if v not in found and v.kind is not Kind.CONTROL]

    if rest or len(found) > len(set(found)):
        raise ObstacleError("a step uses a running result, or a reduction of its own tile")

    for fold in folds:
        check_fold(body, fold)

    return folds


def _filled(body: Body, fold: Fold) -> Fold:
    def inputs(value: Value) -> list[Value]:
        test = [value.step.result] if value.step and value.kind is Kind.MERGE else []

        return [each for each in (*value.inputs, *test) if each in body.chain]

    values = reachable([merge.value for merge in fold.merges], inputs)
    steps = {v.step for v in values} | {s for s in body.inside if s.result in values}
    own = body.inside.intersection(steps)

    return replace(fold, values=tuple(values), steps=frozenset(walk_steps(own)))


def _addend(body: Body, user: Value, position: int, dtype: torch.dtype) -> Addend | None:
    tile, node = user.operands[position], user.operand_nodes[position : position + 1]
    own = body.dtypes(tile)

    # A sum of integers is exact, and may wrap on purpose.
    is_safe = (
        not user.calls(*REDUCTIONS)
        or own == dtype
        or (own and own.itemsize <= 2 and (dtype.is_floating_point or not own.is_floating_point))
        or (dtype.is_floating_point and body.dtypes.is_floating(tile) and own != torch.float64)
    )

    if tile in body.chain or not (node and node[0] and is_safe and user.is_certain):
        return None

    return Addend(tile, node[0], user)


def _sum(body: Body, merge: Binding) -> Fold | None:
    if (ends := body.ends(merge)) is None:
        return None

    dtype, update = ends

    def parts(value: Value, is_plain: bool) -> Iterator[Addend | Binding | None]:
        """:param is_plain: Whether the update adds ``value`` as it is."""
        value = body.bare(value, dtype)
        chained = [operand in body.chain for operand in value.operands]

        if value is merge.value:
            yield merge if is_plain else None
        elif value.calls("sum"):
            yield _addend(body, value, 0, dtype)
        elif value.calls("add", "sub") and len(chained) == 2 and not value.options:
            for side, operand in enumerate(value.operands):
                if chained[side]:
                    yield from parts(operand, is_plain and not (side and value.calls("sub")))
                else:
                    yield _addend(body, value, side, dtype)
        elif (
            dtype.is_floating_point
            and (value.calls("mul") or (value.calls("truediv") and chained[0]))
            and sorted(chained) == [False, True]
            and (scale := value.operands[chained.index(False)]).shape == ()
            and scale not in body.varying
            and (value.calls("mul") or _is_nonzero(body, scale))
        ):
            yield from parts(value.operands[chained.index(True)], False)
        else:
            yield None

    found = list(parts(update, True))
    addends = tuple(dict.fromkeys(part for part in found if isinstance(part, Addend)))
    is_mixed = len({addend.user.calls("sum") for addend in addends}) != 1

    if None in found or found.count(merge) != 1 or is_mixed:
        return None

    return Fold("sum", merge, dtype, addends)


def _is_nonzero(body: Body, divisor: Value) -> bool:
    """A lane of 0 over 0 would make a NaN of a sum that is infinite."""
    number = body.number_of(divisor)

    return number.is_positive_monomial() if number else bool(divisor.constant)


def _extreme(body: Body, merge: Binding) -> Fold | None:
    if (ends := body.ends(merge)) is None:
        return None

    dtype, update = ends[0], body.bare(ends[1], ends[0])
    is_pairwise = update.calls(*_PAIRWISE) or update.kind is Kind.BUILTIN
    kind, pair = _PAIRWISE.get(update.name, update.name), update.operands

    if choice := choice_of(update):
        pair = [choice[1], choice[2]]
        kind = body.comparison(choice[0], choice[1], merge.value, dtype)
    elif not is_pairwise or update.options:
        return None

    bare = [body.bare(operand, dtype) for operand in pair]

    if kind not in ("max", "min") or len(bare) != 2 or bare.count(merge.value) != 1:
        return None

    side = 1 - bare.index(merge.value)

    if bare[side] in body.chain:
        addend = _addend(body, bare[side], 0, dtype) if bare[side].calls(kind) else None
    else:
        addend = _addend(body, update, side + bool(choice), dtype)

    if addend is None:
        return None

    fold = Fold(kind, merge, dtype, (addend,))
    others = (other for other in body.carried if other is not merge)
    found = (
        rescaled_sum_of(body, fold, m, update) or position_of(body, fold, m, update) for m in others
    )

    return replace(fold, companion=next(filter(None, found), None))
