"""A *fold* is a sum, maximum or minimum that a loop accumulates. ``Body`` is that loop."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import torch

from ninetoothed_spec.arith.polynomial import Polynomial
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
)
from ninetoothed_spec.ir.operations import REDUCTIONS, is_type
from ninetoothed_spec.ir.shapes import reduced_axes

INTEGERS = (torch.int32, torch.int64)


class Addend(NamedTuple):
    """A tile that goes into a fold.

    :param user: The reduction that takes it across lanes, or else the update itself.
    """

    tile: Value
    node: Node
    user: Value


class Companion(NamedTuple):
    """A local that is updated with a running extreme: its position, or a softmax's sum.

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


class Body:
    """A loop's statements, as the patterns of folds read them.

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
        self.loop, self.tile, self.axis = loop, tile, axis
        self.varying, self.dtypes = varying, dtypes
        self.number_of, self.start = number_of, start
        self.inside = inside = set(loop.inner)
        self.carried = [merge for merge in loop.merges if merge.name not in _counters(loop)]
        sums = [v for v in values_of(loop.blocks[0]) if v.calls(*REDUCTIONS) and v in varying]
        starts = [*(merge.value for merge in self.carried), *sums]

        def onward(value: Value) -> list[Value]:
            return [u for u in value.users if u.step in inside and not is_type(u)]

        self.chain = dict.fromkeys(reachable(starts, onward))

    def is_across(self, reduction: Value) -> bool:
        return (
            reduction.operands[0].shape == self.tile
            and reduction.shape is not None
            and reduction.options.keys() <= {"keep_dims"}
            and self.axis in (reduced_axes(reduction) or ())
        )

    def ends(self, merge: Binding) -> tuple[torch.dtype, Value] | None:
        """The local's type, and its value after a step."""
        if len(merge.merged) != 2 or merge.merged[0].step in self.inside:
            return None

        dtype = self.dtypes(merge.merged[0].value)
        is_known = dtype in (*REALS, *INTEGERS)

        return (dtype, merge.merged[1].value) if dtype and is_known else None

    def bare(self, value: Value, dtype: torch.dtype) -> Value:
        """Without the casts that only round it to ``dtype`` or finer."""
        while value in self.chain and value.calls("cast") and not value.options:
            target = self.dtypes(value)

            if not (
                target == dtype or (target and dtype.is_floating_point and holds(target, dtype))
            ):
                break

            value = value.operands[0]

        return value

    def comparison(self, test: Value, new: Value, old: Value, dtype: torch.dtype) -> str:
        """``max`` if ``test`` is ``new > old``, and ``min`` if it is ``new < old``."""
        if not test.calls("gt", "lt") or len(test.operands) != 2:
            return ""

        left, right = (self.bare(operand, dtype) for operand in test.operands)

        for is_mirrored, (first, second) in enumerate([(left, right), (right, left)]):
            if second is old and self.is_same(first, self.bare(new, dtype)):
                return "max" if test.calls("gt") != is_mirrored else "min"

        return ""

    def is_same(self, first: Value, second: Value) -> bool:
        if first is second:
            return True

        if first.site is not None:
            # A store in between may change what a load gives.
            stores = any(v.access and v.access.is_store for v in values_of(self.loop.blocks[0]))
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
            and all(map(self.is_same, first.inputs, second.inputs))
        )


def _counters(loop: Step) -> list[str]:
    return [binding.name for binding in loop.bindings]


def choice_of(value: Value) -> tuple[Value, Value, Value] | None:
    """Its test and its two outcomes, however it is spelled."""
    step, operands = value.step, value.operands

    if value.calls("select", "where") and len(operands) == 3:
        return operands[0], operands[1], operands[2]

    if value.kind is Kind.MERGE and step and step.form is Form.BRANCH and len(operands) == 2:
        assert step.result is not None

        return step.result, operands[0], operands[1]

    return None
