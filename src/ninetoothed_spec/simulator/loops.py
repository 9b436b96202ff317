"""A local that a loop accumulates is a reduction over the steps, lane by lane."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ninetoothed_spec.ir.statements import Block, Statement
from ninetoothed_spec.ir.syntax import bound_names
from ninetoothed_spec.simulator.experiment import PROGRESS
from ninetoothed_spec.simulator.tile import Array, Marks, Tile, only, union

_MAX_LOOPS = 256


@functools.lru_cache(_MAX_LOOPS)
def accumulated_in(loop: Statement) -> list[str]:
    """The locals that a step computes from their own last values, unlike a tile fetched ahead."""
    origins: dict[str, set[str]] = {}

    def follow(block: Block, is_certain: bool) -> None:
        for statement in block:
            for inner in statement.blocks:
                follow(inner, False)

            if isinstance(node := statement.node, ast.Assign | ast.AugAssign | ast.AnnAssign):
                used = node if isinstance(node, ast.AugAssign) else node.value or node
                names = [each.id for each in ast.walk(used) if isinstance(each, ast.Name)]

                for name in bound_names(node):
                    read = names if is_certain else [name, *names]
                    origins[name] = {first for each in read for first in origins.get(each, {each})}

    follow(loop.blocks[0], True)

    return [name for name, firsts in origins.items() if name in firsts]


class Carried:
    """:param names: Those that the loop accumulates."""

    def __init__(self, scope: dict[str, Any], names: Iterable[str]) -> None:
        self._scope = scope
        self._names = [name for name in names if isinstance(scope.get(name), Tile)]
        self._before: dict[str, Tile] = {}
        self._always: dict[str, Marks] = {}
        self._were_data: set[str] = set()

    def begin_step(self) -> None:
        PROGRESS.get().spend(20)

        for name in self._names:
            self._were_data |= {name} if self._scope[name].is_data else set()
            self._before[name] = self._scope[name] = replace(self._scope[name], is_data=False)

    def end_step(self) -> None:
        for name in self._names:
            before, after = self._before[name], self._scope[name]

            if isinstance(after, Tile) and after.shape == before.shape:
                self._scope[name] = self._accumulated(name, before, after)

    def end(self) -> None:
        """A lane that met nothing but padding is padding."""
        for name, marks in self._always.items():
            tile = self._scope[name]
            is_data = tile.is_data or name in self._were_data
            self._scope[name] = replace(tile, padding=union(tile.padding, marks), is_data=is_data)

    def _accumulated(self, name: str, before: Tile, after: Tile) -> Tile:
        is_changed = (after.data != before.data) & ~(np.isnan(after.data) & np.isnan(before.data))
        fresh = only(after.padding, _is_clear(before.padding))
        is_fresh = np.broadcast_to(~_is_clear(fresh), after.shape)
        self._always[name] = only(self._always.get(name, fresh), is_fresh)
        data = after.data

        if is_fresh.any():
            is_noticed = bool((is_fresh & is_changed).any())
            dropped = PROGRESS.get().leak(f"the loop over `{name}`", fresh, is_fresh, is_noticed)
            data = np.where(dropped, before.data, data)

        unset = only(after.unset, ~_is_clear(before.unset) | (is_changed & ~is_fresh))

        return replace(after, data=data, padding=only(after.padding, ~is_fresh), unset=unset)


def _is_clear(marks: Marks) -> Array:
    return np.asarray(marks is None or marks == 0)
