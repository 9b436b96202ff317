"""How the factors of each ``dot`` reach it, as far as that decides the memory that they take."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ninetoothed_spec.compat.settings import default_dot_precision
from ninetoothed_spec.ir.expr import Evaluator, Expr, Lane, walk
from ninetoothed_spec.ir.flow import Flow, Form, Kind, Step, Touch, Value, reachable, values_of
from ninetoothed_spec.ir.operations import is_lanewise
from ninetoothed_spec.ir.statements import Access, expressions_of
from ninetoothed_spec.tuning.alignment import aligned_axis, lanes_of, moving_axes

ROWS, COLUMNS = -2, -1

Tile = Mapping[int, Expr]
"""The sizes that are known, by their axis as counted from the last."""

# Triton pipelines no loop that has one of these, and a helper may.
_STOPPERS = ("debug_barrier", "device_assert", "device_print")


@dataclass(frozen=True)
class Load:
    """One that moves on with each step of the loop.

    :param aligned: The axis along which Triton can load vectors.
    :param is_direct: Whether the ``dot`` takes it as it is, or transposed.
    :param runs_along_k: Whether the ``dot`` sums along ``aligned``.
    """

    access: Access
    tile: Tile
    itemsize: int
    aligned: int | None
    is_direct: bool
    runs_along_k: bool


@dataclass(frozen=True)
class Factor:
    """:param source: The same for two factors that Triton may find equal.
    :param is_held: Whether it is the same in every step.
    """

    source: Access | Value
    tile: Tile
    load: Load | None
    is_held: bool


@dataclass(frozen=True)
class Dot:
    """:param dtype: Of its factors, if one comes straight from memory.
    :param is_plain: Whether it is of two matrices, in the precision of the tensor cores.
    :param is_carried: Whether it adds to a sum that the loop carries.
    """

    factors: tuple[Factor, ...]
    tile: Tile
    dtype: torch.dtype | None
    is_plain: bool
    is_carried: bool


@dataclass(frozen=True)
class Body:
    """The products of one loop, or those outside all loops.

    :param may_pipeline: Whether nothing in it keeps Triton from loading ahead.
    :param indirections: At most how many loads an address waits for.
    """

    loop: Step | None
    dots: tuple[Dot, ...]
    may_pipeline: bool
    indirections: int


def bodies_of(flow: Flow, values: Mapping[str, Any]) -> Iterator[Body]:
    """What stands in a branch is left out, since Triton may drop it."""
    tiles = _tiles(flow, Evaluator(values))

    for loop in (None, *flow.loops):
        if loop is None or all(outer.is_loop for outer in loop.ancestors):
            reader = _Reader(flow, loop, tiles, values)

            if dots := tuple(reader.dot(value) for value in reader.own if _is_dot(value)):
                yield Body(loop, dots, reader.may_pipeline(), reader.indirections())


class _Reader:
    def __init__(
        self, flow: Flow, loop: Step | None, tiles: Mapping[Value, Tile], values: Mapping[str, Any]
    ) -> None:
        steps = loop.blocks[0] if loop else flow.steps
        self.own = [value for step in steps for value in step.values]
        self._inner = set(values_of(steps))
        self._flow, self._loop, self._tiles, self._values = flow, loop, tiles, values

    def may_pipeline(self) -> bool:
        loop = self._loop

        return (
            loop is not None
            and loop.form is Form.FOR
            # Such as a `num_stages` of its own.
            and not any(value.options for value in loop.values)
            and not any(step.is_loop for step in loop.inner)
            # A store may bring a barrier with it.
            and not any(
                Touch.WRITE in value.touch
                or value.calls(*_STOPPERS)
                or value.kind in (Kind.HELPER, Kind.OPAQUE)
                for value in self._inner
            )
        )

    def indirections(self) -> int:
        behind = (self._behind(value) for value in self._inner if value.touch)

        return max((len({v.access or v for v in each if v.touch}) for each in behind), default=0)

    def dot(self, dot: Value) -> Dot:
        factors = tuple(self._factor(operand, i) for i, operand in enumerate(dot.operands[:2]))
        direct = (_untransposed(operand)[0].access for operand in dot.operands[:2])
        dtype = next((self._dtype(access) for access in direct if access), None)
        default = default_dot_precision()
        option = dot.options.get("input_precision")
        is_plain = (
            len(dot.operands) <= 3
            and dot.options.keys() <= {"input_precision", "out_dtype"}
            and all(factor.tile.keys() <= {ROWS, COLUMNS} for factor in factors)
            and (dtype is not torch.float32 or (option.constant if option else default) == "tf32")
        )
        sums = [dot, *(user for user in dot.users if user.calls("add") and len(dot.users) == 1)]
        merges = (merge.value for merge in (self._loop.merges if self._loop else ()))
        is_carried = any(value in merge.operands for merge in merges for value in sums)

        return Dot(factors, self._tiles[dot], dtype, is_plain, is_carried)

    def _factor(self, operand: Value, position: int) -> Factor:
        def sources(value: Value) -> list[Value]:
            return value.operands if is_lanewise(value) or _is_transpose(value) else []

        bare, is_transposed = _untransposed(operand)
        origins = reachable([operand], sources)
        # What is added to a product becomes that one's initial sum, and is no factor.
        loads = [] if any(map(_is_dot, origins)) else [value for value in origins if value.access]
        whole = [load for load in loads if self._fills_a_matrix(load)]

        if loads and not whole:
            return Factor(bare, {}, None, False)

        k = ROWS if bool(position) != is_transposed else COLUMNS
        # Of several loads, Triton may keep any in registers.
        load = self._load(whole[0], whole[0] is bare, k) if len(whole) == 1 else None
        is_outside = bare not in self._inner and bare.kind is not Kind.MERGE
        is_held = is_outside or (bare.access is not None and not self._varies(bare))

        return Factor(bare.access or bare, self._tiles[operand], load, is_held)

    def _load(self, value: Value, is_direct: bool, k: int) -> Load | None:
        access = value.access
        assert access

        if value not in self.own or not self._varies(value) or not self._has_one_role(access):
            return None

        is_gather = any(map(_has_lanes, reachable(value.indices, lambda each: each.inputs)))
        axis = None if is_gather else aligned_axis(access, self._values)
        itemsize = self._dtype(access).itemsize

        return Load(access, self._tiles[value], itemsize, axis, is_direct, axis == k)

    def _dtype(self, access: Access) -> torch.dtype:
        dtype: torch.dtype = self._values[access.pointer].dtype

        return dtype

    def _fills_a_matrix(self, load: Value) -> bool:
        assert load.access

        return {ROWS, COLUMNS} <= moving_axes(load.access, self._values[load.access.pointer])

    def _behind(self, value: Value) -> list[Value]:
        """What the loop computes ``value`` from."""
        found = reachable(value.inputs, lambda each: each.inputs if self._is_in_loop(each) else [])

        return list(filter(self._is_in_loop, found))

    def _is_in_loop(self, value: Value) -> bool:
        return value in self._inner or (value.step is self._loop and value.step is not None)

    def _varies(self, load: Value) -> bool:
        assert load.access

        return (
            self._loop is None
            or any(part is self._loop.statement.counter for part in walk([load.access.offset]))
            or any(value.step is self._loop for value in self._behind(load))
        )

    def _has_one_role(self, access: Access) -> bool:
        """Triton makes one load of equal ones, and buffers it only for uses that agree."""
        loads = (value for value in self._flow.touches if value.access == access)
        roles = {
            (user.name, position) if _is_dot(user) else user
            for load in loads
            for user in load.users
            for position, used in enumerate(user.inputs)
            if used is load and user.kind is not Kind.ATTRIBUTE
        }

        return len(roles) == 1


def _tiles(flow: Flow, evaluate: Evaluator) -> dict[Value, Tile]:
    tiles: dict[Value, Tile] = {}

    for value in flow.values:
        given = [tiles.get(operand, {}) for operand in value.operands]
        sizes: list[tuple[int, Expr]] = []

        if value.access:
            sizes = [(axis, lane.size) for axis, lane in lanes_of(value.access).items()]
        elif _is_dot(value):
            sizes = [(a, tile[a]) for a, tile in zip((ROWS, COLUMNS), given) if a in tile]
        elif _is_transpose(value) and given[0].keys() <= {ROWS, COLUMNS}:
            sizes = [(ROWS + COLUMNS - axis, size) for axis, size in given[0].items()]
        elif is_lanewise(value) or value.kind is Kind.MERGE:
            sizes = [item for tile in given for item in tile.items()]

        # A size of 1 is broadcast to any other.
        tiles[value] = dict(sorted(sizes, key=lambda item: evaluate(item[1]) != 1))

    return tiles


def _has_lanes(value: Value) -> bool:
    indices = expressions_of(value.site) if value.site else ()

    return bool(value.shape) or any(Lane in index.kinds for index in indices)


def _is_dot(value: Value) -> bool:
    return value.calls("dot") and len(value.operands) >= 2


def _is_transpose(value: Value) -> bool:
    return value.calls("trans") and len(value.operands) == 1


def _untransposed(value: Value) -> tuple[Value, bool]:
    return (value.operands[0], True) if _is_transpose(value) else (value, False)
