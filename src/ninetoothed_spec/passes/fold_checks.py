"""Refuses a fold whose result would change if its terms were taken lane by lane."""

from __future__ import annotations

import torch

from ninetoothed_spec.compat import dialect
from ninetoothed_spec.ir.dtypes import holds
from ninetoothed_spec.ir.flow import (
    Form,
    Kind,
    reachable,
    values_of,
)
from ninetoothed_spec.ir.operations import is_type
from ninetoothed_spec.ir.shapes import reduced_axes
from ninetoothed_spec.passes.folds import Body, Fold, choice_of
from ninetoothed_spec.passes.obstacles import ObstacleError


def check_fold(body: Body, fold: Fold) -> None:
    _check_uses(body, fold)
    _check_types(body, fold)
    _check_start(fold)


def _check_uses(body: Body, fold: Fold) -> None:
    name, steps = fold.merge.name, fold.steps

    if any(
        step.parent not in (body.loop, *steps)
        or step.form not in (Form.ASSIGNMENT, Form.BRANCH)
        or any(binding.value not in fold.values for binding in step.bindings)
        for step in steps
    ):
        raise ObstacleError(f"`{name}` is not updated alike in every step")

    names = {merge.name for merge in fold.merges}

    if any(b.name in names for step in body.inside - steps for b in step.bindings):
        raise ObstacleError(f"a step keeps something else in `{name}` for a while")

    is_copied = any(b.value is fold.merge.value for step in steps for b in step.bindings)
    types = [u for v in fold.values for u in v.users if u.step in body.inside and is_type(u)]

    if types and (
        is_copied
        or fold.wide != fold.dtype
        or any(user.operands != [fold.merge.value] for user in types)
    ):
        raise ObstacleError(f"a step reads the type of `{name}`")

    if fold.reduction:
        forms = {(reduced_axes(a.user), a.user.shape) for a in fold.addends}

        if len(forms) > 1 or not all(body.is_across(a.user) for a in fold.addends):
            raise ObstacleError(f"`{name}` is not reduced along the loop")
    elif fold.merge.value.shape != body.tile:
        raise ObstacleError(f"`{name}` does not have the shape of a tile")
    elif body.axis is not None and body.tile[body.axis] > 1:
        later = (u for u in fold.merge.value.users if u.step not in body.inside)

        if fold.companion or not all(u.calls(fold.kind) and body.is_across(u) for u in later):
            raise ObstacleError(f"the lanes of `{name}` are used without a reduction")


def _check_types(body: Body, fold: Fold) -> None:
    """Each term will be cast to the fold's type alone, before anything is done with it."""
    name, dtypes = fold.merge.name, body.dtypes
    terms = [dtypes(addend.tile) for addend in fold.addends]

    # Only a run-time loop makes Triton insist that a local keeps its type.
    if body.loop.is_static:
        used = {dtypes(each) for v in values_of(body.loop.blocks[0]) for each in v.inputs}
        own = {fold.dtype, *([fold.companion.dtype] if fold.companion else [])}
        widest = torch.float64 if torch.float64 in used else torch.float32

        if fold.dtype.is_floating_point:
            is_kept = all(holds(each, widest) for each in own if each.is_floating_point)
        else:
            is_kept = set(terms) == {fold.dtype}

        if not is_kept:
            raise ObstacleError(f"a step may change the type of `{name}`")

    # Such a Triton sums narrow integers in their own type, or widens them beside a literal.
    if not (dialect.SUM_WIDENS_INTEGERS and dialect.LITERALS_ADAPT) and not all(
        dtypes.is_floating(addend.tile) or (term and min(term.itemsize, fold.dtype.itemsize) >= 4)
        for term, addend in zip(terms, fold.addends)
    ):
        raise ObstacleError(f"the terms of `{name}` may be integers of under 32 bits")

    is_cast = any(value.calls("cast") for value in fold.values)
    is_held = all(holds(fold.dtype, term) for term in terms)

    if is_cast and not (fold.dtype.is_floating_point or is_held):
        raise ObstacleError(f"a cast may truncate `{name}`")

    # Triton sums narrow integers in 32 bits, and booleans without a sign.
    if fold.reduction and not all(
        term == fold.dtype or dtypes.is_floating(addend.tile)
        for term, addend in zip(terms, fold.addends)
    ):
        running = reachable([fold.merge.value], lambda v: v.users * (v in body.chain))

        if any(value.calls("sub", "mul") and value not in running for value in fold.values):
            raise ObstacleError(f"sums of integers may wrap before they reach `{name}`")


def _check_start(fold: Fold) -> None:
    """No comparison with a NaN holds, whereas ``maximum`` drops one."""
    if not (fold.dtype.is_floating_point and any(map(choice_of, fold.values))):
        return

    sources = reachable([fold.merge.merged[0].value], lambda v: v.inputs * (not is_type(v)))

    if any(value.access or value.kind is Kind.PARAMETER for value in sources):
        raise ObstacleError(f"`{fold.merge.name}` may start as a NaN")
