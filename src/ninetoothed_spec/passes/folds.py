"""Recognizes what a loop accumulates: sums, extremes, their positions and rescaled sums."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from ninetoothed_spec.arith.polynomial import ZERO, Polynomial
from ninetoothed_spec.ir.dtypes import REALS, Dtypes, holds
from ninetoothed_spec.ir.edit import Node
from ninetoothed_spec.ir.expr import Shape
from ninetoothed_spec.ir.flow import (
    Binding,
    Form,
    Kind,
    Step,
    Value,
    reachable,
    values_of,
    walk_steps,
)
from ninetoothed_spec.ir.operations import REDUCTIONS, is_type
from ninetoothed_spec.ir.shapes import reduced_axes
from ninetoothed_spec.passes.moves import ObstacleError

_PAIRWISE = {"maximum": "max", "minimum": "min"}

_INTEGERS = (torch.int32, torch.int64)


class Addend(NamedTuple):
    """A tile that goes into a fold.

    :param user: The reduction that takes it across lanes, or else the update itself.
    """

    tile: Value
    node: Node
    user: Value


class Companion(NamedTuple):
    """A local that follows a running extreme.

    :param function: ``exp`` or ``exp2`` for a sum that is rescaled. Empty for a position.
    """

    merge: Binding
    dtype: torch.dtype
    function: str = ""
    addend: Addend | None = None


@dataclass(frozen=True)
class Fold:
    """:param kind: ``sum``, ``max`` or ``min``.
    :param values: All that the loop computes from the local and from the addends' reductions.
    :param steps: The statements that compute or name those.
    """

    kind: str
    merge: Binding
    dtype: torch.dtype
    addends: tuple[Addend, ...]
    companion: Companion | None = None
    values: tuple[Value, ...] = ()
    steps: frozenset[Step] = frozenset()

    @property
    def reduction(self) -> Value | None:
        """``None`` if the loop keeps the lanes apart."""
        user = self.addends[0].user

        return user if user.calls(*REDUCTIONS) else None

    @property
    def merges(self) -> list[Binding]:
        return [self.merge, *([self.companion.merge] if self.companion else [])]

    @property
    def wide(self) -> torch.dtype:
        """The type that it is accumulated in."""
        dtypes = [self.dtype, *([self.companion.dtype] if self.companion else [])]

        if not self.dtype.is_floating_point:
            return self.dtype

        return torch.float64 if torch.float64 in dtypes else torch.float32

    @property
    def identity(self) -> float:
        if self.kind == "sum":
            return 0

        if self.dtype.is_floating_point:
            return float("-inf" if self.kind == "max" else "inf")

        limits = torch.iinfo(self.dtype)

        return limits.min if self.kind == "max" else limits.max


class Folds:
    """Those of one loop.

    :param tile: The shape of its tiles.
    :param axis: The axis of that shape along which its steps go on, or ``None`` for a new one.
    :param varying: The values that differ from column to column.
    :param number_of: Gives the polynomial that an integer of the application's is equal to.
    :param start: The column at which a step's tile starts, if the loop counts from 0.
    :ivar chain: The values that come from a carried local, or from a reduction of a step's tile.
    """

    def __init__(
        self,
        loop: Step,
        tile: Shape,
        axis: int | None,
        varying: Collection[Value],
        dtypes: Dtypes,
        number_of: Callable[[Value], Polynomial | None],
        start: Polynomial | None,
    ) -> None:
        self._loop, self._tile, self._axis = loop, tile, axis
        self._varying, self._dtypes = varying, dtypes
        self._number_of, self._start = number_of, start
        self._inside = inside = set(loop.inner)
        self._carried = [merge for merge in loop.merges if merge.name not in _counters(loop)]
        sums = [v for v in values_of(loop.blocks[0]) if v.calls(*REDUCTIONS) and v in varying]
        starts = [*(merge.value for merge in self._carried), *sums]

        def onward(value: Value) -> list[Value]:
            return [u for u in value.users if u.step in inside and not is_type(u)]

        self.chain = dict.fromkeys(reachable(starts, onward))

    def find(self) -> list[Fold]:
        folds = [f for merge in self._carried if (f := self._extreme(merge) or self._sum(merge))]
        folds = list(map(self._filled, folds))
        found = [value for fold in folds for value in fold.values]
        known = [merge for fold in folds for merge in fold.merges]

        if merge := next((m for m in self._loop.merges if m not in known), None):
            raise ObstacleError(f"`{merge.name}` is more than a sum, a maximum or a minimum")

        rest = [v for v in self.chain if v not in found and v.kind is not Kind.CONTROL]

        if rest or len(found) > len(set(found)):
            raise ObstacleError("a step uses a running result, or a reduction of its own tile")

        for fold in folds:
            self._check(fold)
            self._check_types(fold)
            self._check_start(fold)

        return folds

    def _filled(self, fold: Fold) -> Fold:
        def inputs(value: Value) -> list[Value]:
            test = [value.step.result] if value.step and value.kind is Kind.MERGE else []

            return [each for each in (*value.inputs, *test) if each in self.chain]

        values = reachable([merge.value for merge in fold.merges], inputs)
        steps = {v.step for v in values} | {s for s in self._inside if s.result in values}
        own = self._inside.intersection(steps)

        return replace(fold, values=tuple(values), steps=frozenset(walk_steps(own)))

    def _check(self, fold: Fold) -> None:
        name, steps = fold.merge.name, fold.steps

        if any(
            step.parent not in (self._loop, *steps)
            or step.form not in (Form.ASSIGNMENT, Form.BRANCH)
            or any(binding.value not in fold.values for binding in step.bindings)
            for step in steps
        ):
            raise ObstacleError(f"`{name}` is not updated alike in every step")

        names = {merge.name for merge in fold.merges}

        if any(b.name in names for step in self._inside - steps for b in step.bindings):
            raise ObstacleError(f"a step keeps something else in `{name}` for a while")

        is_copied = any(b.value is fold.merge.value for step in steps for b in step.bindings)
        types = [u for v in fold.values for u in v.users if u.step in self._inside and is_type(u)]

        if types and (
            is_copied
            or fold.wide != fold.dtype
            or any(user.operands != [fold.merge.value] for user in types)
        ):
            raise ObstacleError(f"a step reads the type of `{name}`")

        if fold.reduction:
            forms = {(reduced_axes(a.user), a.user.shape) for a in fold.addends}

            if len(forms) > 1 or not all(self._is_across(a.user) for a in fold.addends):
                raise ObstacleError(f"`{name}` is not reduced along the loop")
        elif fold.merge.value.shape != self._tile:
            raise ObstacleError(f"`{name}` does not have the shape of a tile")
        elif self._axis is not None and self._tile[self._axis] > 1:
            later = (u for u in fold.merge.value.users if u.step not in self._inside)

            if fold.companion or not all(u.calls(fold.kind) and self._is_across(u) for u in later):
                raise ObstacleError(f"the lanes of `{name}` are used one by one")

    def _check_types(self, fold: Fold) -> None:
        """Each term will be cast to the fold's type alone, before anything is done with it."""
        name, dtypes, counter = fold.merge.name, self._dtypes, self._loop.statement.counter
        terms = [dtypes(addend.tile) for addend in fold.addends]

        # Only a run-time loop makes Triton insist that a local keeps its type.
        if counter and counter.is_static:
            used = {dtypes(each) for v in values_of(self._loop.blocks[0]) for each in v.inputs}
            own = {fold.dtype, *([fold.companion.dtype] if fold.companion else [])}
            widest = torch.float64 if torch.float64 in used else torch.float32

            if fold.dtype.is_floating_point:
                is_kept = all(holds(each, widest) for each in own if each.is_floating_point)
            else:
                is_kept = set(terms) == {fold.dtype}

            if not is_kept:
                raise ObstacleError(f"a step may change the type of `{name}`")

        is_cast = any(value.calls("cast") for value in fold.values)
        is_held = all(holds(fold.dtype, term) for term in terms)

        if is_cast and not (fold.dtype.is_floating_point or is_held):
            raise ObstacleError(f"a cast may cut `{name}` short")

        # Triton sums narrow integers in 32 bits, and booleans without a sign.
        if fold.reduction and not all(
            term == fold.dtype or dtypes.is_floating(addend.tile)
            for term, addend in zip(terms, fold.addends)
        ):
            running = reachable([fold.merge.value], lambda v: v.users * (v in self.chain))

            if any(value.calls("sub", "mul") and value not in running for value in fold.values):
                raise ObstacleError(f"sums of integers may wrap before they reach `{name}`")

    def _check_start(self, fold: Fold) -> None:
        """No comparison with a NaN holds, whereas ``maximum`` drops one."""
        if not (fold.dtype.is_floating_point and any(map(_choice, fold.values))):
            return

        sources = reachable([fold.merge.merged[0].value], lambda v: v.inputs * (not is_type(v)))

        if any(value.access or value.kind is Kind.PARAMETER for value in sources):
            raise ObstacleError(f"`{fold.merge.name}` may start as a NaN")

    def _is_across(self, reduction: Value) -> bool:
        return (
            reduction.operands[0].shape == self._tile
            and reduction.shape is not None
            and reduction.options.keys() <= {"keep_dims"}
            and self._axis in (reduced_axes(reduction) or ())
        )

    def _ends(self, merge: Binding) -> tuple[torch.dtype, Value] | None:
        """The local's type, and its value after a step."""
        if len(merge.merged) != 2 or merge.merged[0].step in self._inside:
            return None

        dtype = self._dtypes(merge.merged[0].value)
        is_known = dtype in (*REALS, *_INTEGERS)

        return (dtype, merge.merged[1].value) if dtype and is_known else None

    def _bare(self, value: Value, dtype: torch.dtype) -> Value:
        """Without the casts that only round it to ``dtype`` or finer."""
        while value in self.chain and value.calls("cast") and not value.options:
            target = self._dtypes(value)

            if not (
                target == dtype or (target and dtype.is_floating_point and holds(target, dtype))
            ):
                break

            value = value.operands[0]

        return value

    def _addend(self, user: Value, position: int, dtype: torch.dtype) -> Addend | None:
        tile, node = user.operands[position], user.operand_nodes[position : position + 1]
        own = self._dtypes(tile)

        # A sum of integers is exact, and may wrap on purpose.
        is_safe = (
            not user.calls(*REDUCTIONS)
            or own == dtype
            or (
                own and own.itemsize <= 2 and (dtype.is_floating_point or not own.is_floating_point)
            )
            or (dtype.is_floating_point and self._dtypes.is_floating(tile) and own != torch.float64)
        )

        if tile in self.chain or not (node and node[0] and is_safe and user.is_certain):
            return None

        return Addend(tile, node[0], user)

    def _sum(self, merge: Binding) -> Fold | None:
        if (ends := self._ends(merge)) is None:
            return None

        dtype, update = ends

        def parts(value: Value, is_plain: bool) -> Iterator[Addend | Binding | None]:
            """:param is_plain: Whether the update adds ``value`` as it is."""
            value = self._bare(value, dtype)
            chained = [operand in self.chain for operand in value.operands]

            if value is merge.value:
                yield merge if is_plain else None
            elif value.calls("sum"):
                yield self._addend(value, 0, dtype)
            elif value.calls("add", "sub") and len(chained) == 2 and not value.options:
                for side, operand in enumerate(value.operands):
                    if chained[side]:
                        yield from parts(operand, is_plain and not (side and value.calls("sub")))
                    else:
                        yield self._addend(value, side, dtype)
            elif (
                dtype.is_floating_point
                and (value.calls("mul") or (value.calls("truediv") and chained[0]))
                and sorted(chained) == [False, True]
                and (scale := value.operands[chained.index(False)]).shape == ()
                and scale not in self._varying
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

    def _extreme(self, merge: Binding) -> Fold | None:
        if (ends := self._ends(merge)) is None:
            return None

        dtype, update = ends[0], self._bare(ends[1], ends[0])
        is_pairwise = update.calls(*_PAIRWISE) or update.kind is Kind.BUILTIN
        kind, pair = _PAIRWISE.get(update.name, update.name), update.operands

        if choice := _choice(update):
            pair = [choice[1], choice[2]]
            kind = self._comparison(choice[0], choice[1], merge.value, dtype)
        elif not is_pairwise or update.options:
            return None

        bare = [self._bare(operand, dtype) for operand in pair]

        if kind not in ("max", "min") or len(bare) != 2 or bare.count(merge.value) != 1:
            return None

        side = 1 - bare.index(merge.value)

        if bare[side] in self.chain:
            addend = self._addend(bare[side], 0, dtype) if bare[side].calls(kind) else None
        else:
            addend = self._addend(update, side + bool(choice), dtype)

        if addend is None:
            return None

        fold = Fold(kind, merge, dtype, (addend,))
        others = (other for other in self._carried if other is not merge)
        found = (self._rescaled(fold, m, update) or self._position(fold, m, update) for m in others)

        return replace(fold, companion=next(filter(None, found), None))

    def _comparison(self, test: Value, new: Value, old: Value, dtype: torch.dtype) -> str:
        """``max`` if ``test`` is ``new > old``, and ``min`` if it is ``new < old``."""
        if not test.calls("gt", "lt") or len(test.operands) != 2:
            return ""

        left, right = (self._bare(operand, dtype) for operand in test.operands)

        for is_mirrored, (first, second) in enumerate([(left, right), (right, left)]):
            if second is old and self._is_same(first, self._bare(new, dtype)):
                return "max" if test.calls("gt") != is_mirrored else "min"

        return ""

    def _is_same(self, first: Value, second: Value) -> bool:
        if first is second:
            return True

        if first.site is not None:
            # A store in between may change what a load gives.
            stores = any(v.access and v.access.is_store for v in values_of(self._loop.blocks[0]))
            is_alike = first.site == second.site and not stores
        else:
            is_alike = (
                first.kind in (Kind.CALL, Kind.CONSTANT, Kind.SYMBOL, Kind.ATTRIBUTE, Kind.BUILTIN)
                and (first.kind, first.name) == (second.kind, second.name)
                and repr(first.constant) == repr(second.constant)
                and first.options.keys() == second.options.keys()
            )

        return (
            is_alike
            and len(first.inputs) == len(second.inputs)
            and all(map(self._is_same, first.inputs, second.inputs))
        )

    def _is_tile_of(self, fold: Fold, tile: Value) -> bool:
        """Whether ``tile`` is what ``fold`` takes the extreme of, and loses no bit in it."""

        def narrowest(value: Value) -> Value:
            while value.calls("cast") and not value.options:
                target, inner = self._dtypes(value), value.operands[0]

                if not (target and holds(target, self._dtypes(inner))):
                    break

                value = inner

            return value

        own = narrowest(fold.addends[0].tile)

        return holds(fold.dtype, self._dtypes(own)) and self._is_same(own, narrowest(tile))

    def _is_along(self, reduction: Value, fold: Fold) -> bool:
        """Whether it takes the loop's axis alone, as the fold's own reduction does."""
        own, axes = fold.reduction, reduced_axes(reduction) or ()

        return (
            own is not None
            and self._is_across(reduction)
            and reduction.shape == own.shape == fold.merge.value.shape
            and all(axis == self._axis or self._tile[axis] == 1 for axis in axes)
        )

    def _position(self, fold: Fold, merge: Binding, update: Value) -> Companion | None:
        """``place = argmax(tile) + start if max(tile) > top else place``."""
        ends = self._ends(merge)
        choice = ends and ends[0] in _INTEGERS and _choice(ends[1])

        if not (ends and choice) or choice[2] is not merge.value or self._start is None:
            return None

        (test, place, _), (addend,) = choice, fold.addends
        news = (fold.reduction or addend.tile, update)

        if fold.kind not in (self._comparison(test, n, fold.merge.value, fold.dtype) for n in news):
            return None

        if fold.reduction is None:
            is_right = self._number_of(place) == self._start and self._is_tile_of(fold, addend.tile)
        else:
            lanes = [part for part in _summands(place) if part.calls(f"arg{fold.kind}")]
            rest = [self._number_of(part) for part in _summands(place) if part not in lanes]
            is_right = (
                len(lanes) == 1
                and None not in rest
                and sum(filter(None, rest), ZERO) == self._start
                and self._is_along(lanes[0], fold)
                and self._is_tile_of(fold, lanes[0].operands[0])
            )

        is_shaped = merge.value.shape == fold.merge.value.shape

        return Companion(merge, ends[0]) if is_right and is_shaped else None

    def _rescaled(self, fold: Fold, merge: Binding, update: Value) -> Companion | None:
        """``total = total * exp(top - new) + sum(exp(tile - new))``."""
        ends = self._ends(merge)

        if not (ends and ends[0].is_floating_point and fold.dtype.is_floating_point):
            return None

        if _choice(update):
            return None

        def bare(value: Value) -> Value:
            while (inner := self._bare(self._bare(value, fold.dtype), ends[0])) is not value:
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
            is_lined_up = minuend.shape != self._tile or self._is_unit_along(shift.shape)

            while (shift := bare(shift)).calls("getitem", "expand_dims"):
                shift = shift.operands[0]

            return (
                minuend if shift is update and is_lined_up and gap.shape == minuend.shape else None
            )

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
                    and self._is_tile_of(fold, tile)
                    and self._is_along(added, fold)
                ):
                    return Companion(merge, ends[0], function, Addend(tile, node, added))

        return None

    def _is_unit_along(self, shape: tuple[int | None, ...] | None) -> bool:
        """Whether a value of that shape has one lane for each row of the tile."""
        kept = tuple(1 if axis == self._axis else size for axis, size in enumerate(self._tile))

        return shape is not None and (1,) * (len(kept) - len(shape)) + shape == kept


def _counters(loop: Step) -> list[str]:
    return [binding.name for binding in loop.bindings]


def _choice(value: Value) -> tuple[Value, Value, Value] | None:
    """Its test and its two outcomes, however it is spelled."""
    step, operands = value.step, value.operands

    if value.calls("select", "where") and len(operands) == 3:
        return operands[0], operands[1], operands[2]

    if value.kind is Kind.MERGE and step and step.form is Form.BRANCH and len(operands) == 2:
        assert step.result is not None

        return step.result, operands[0], operands[1]

    return None


def _summands(value: Value) -> list[Value]:
    is_sum = value.calls("add") and len(value.inputs) == 2

    return (
        [part for operand in value.operands for part in _summands(operand)] if is_sum else [value]
    )
