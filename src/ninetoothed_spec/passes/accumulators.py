"""Writes a fold lane by lane, with one reduction across the lanes after the loop."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch

from ninetoothed_spec.ir.dtypes import Dtypes, spelled
from ninetoothed_spec.ir.edit import Edits, Node, assignments, code, edit, local, node_of
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.numbers import Numbers
from ninetoothed_spec.ir.shapes import keeps_dims, reduced_axes
from ninetoothed_spec.ir.statements import Statement
from ninetoothed_spec.passes.folds import Fold
from ninetoothed_spec.passes.rows import Row

# A lane's sum is kept against its own maximum, so one of the two exponentials is 1.
RESCALED_STEP = """
    decay = exp(-tl.abs(tile - top))
    other = tl.where(tile > top, other * decay + 1, other + decay)
    top = tl.maximum(top, tile)
"""

RESCALED_MERGE = """
    peak = tl.max(top, axis, keep_dims=True)
    other = tl.sum(other * exp(top - peak), axis, keep_dims=True)
    top = peak
"""

_RESCALED_END = """
    peak = tl.where((top > least) | (other > 0), top, float("-inf"))
    peak = tl.cast(tl.maximum(own, peak), dtype)
    other = follower * exp(tl.cast(own, wide) - peak) + other * exp(top - peak)
    follower = tl.cast(other, other_dtype)
    own = peak
"""

_POSITION_STEP = """
    other = tl.where(tile {beats} top, column, other)
    top = tl.where(tile {beats} top, tile, top)
"""

_POSITION_MERGE = """
    peak = tl.{kind}(top, axis, keep_dims=True)
    other = tl.min(tl.where(top == peak, other, 2**31 - 1), axis, keep_dims=True)
    top = peak
"""

_POSITION_END = """
    follower = tl.where(top {beats} own, tl.cast(other, other_dtype), follower)
    own = tl.cast(tl.{kind}imum(own, top), dtype)
"""

_MERGE = "top = tl.{kind}(top, axis, keep_dims=True)"


class Accumulator:
    """:ivar state: The tiles that it keeps, each with its type and its value before any column."""

    def __init__(self, fold: Fold, row: Row, names: Names, dtypes: Dtypes) -> None:
        self.fold, self._row, self._dtypes = fold, row, dtypes
        own, companion = fold.merge.name, fold.companion
        self._is_rescaled = bool(companion and companion.function)
        # Against -inf, the first exponential would be of -inf + inf.
        least = torch.finfo(fold.wide).min if self._is_rescaled else fold.identity
        top = own if fold.kind == "sum" else names.temporary(f"lane_{fold.kind}")
        self.state = [(top, fold.wide, least)]
        self.starts_empty = (
            not companion
            and Numbers(dtypes)(fold.merge.merged[0].value) == fold.identity
            and (fold.reduction is None or fold.reduction.shape == fold.merge.value.shape)
        )
        self._parts: dict[str, str | Node] = {
            **{label: names.temporary(label) for label in ("tile", "peak", "decay")},
            **{"own": own, "top": top, "least": _literal(least), "axis": code(str(row.axis))},
            **{"dtype": code(spelled(fold.dtype)), "wide": code(spelled(fold.wide))},
            "start": names.temporary("initial") if fold.kind == "sum" else own,
        }

        if companion:
            other = names.temporary("lane_sum" if self._is_rescaled else "lane_position")
            self.state.append((other, fold.wide if self._is_rescaled else torch.int32, 0))
            self._parts |= {"other": other, "follower": companion.merge.name}
            self._parts["other_dtype"] = code(spelled(companion.dtype))
            self._parts["exp"] = code(f"tl.{companion.function or 'exp'}")

    def keeps_steps(self, is_whole: bool) -> bool:
        """Whether to keep the author's code. In a single step, later loops reuse its ``exp``."""
        return is_whole and self._is_rescaled

    def save(self) -> list[Statement]:
        """What comes before the state is first assigned."""
        return (
            self._write("start = own") if self.fold.kind == "sum" and not self.starts_empty else []
        )

    def start(self, size: int) -> list[Statement]:
        lines = (
            assignments(
                f"name = tl.full({self._row.shape(size)}, value, {spelled(dtype)})",
                name=name,
                value=_literal(value),
            )
            for name, dtype, value in self.state
        )

        return [*self.save(), *(statement for line in lines for statement in line)]

    def update(
        self, step: Step, edits: Edits, inside: str | None, column: str, is_whole: bool
    ) -> list[Statement]:
        """What stands for one statement of the fold.

        :param edits: Those that its other parts need.
        :param inside: The local that tells which lanes count, unless the others add nothing.
        """
        fold, statement = self.fold, step.statement

        def masked(node: Node, identity: float) -> Node:
            if inside is None:
                return node

            parts = {"inside": local(inside), "tile": node, "identity": _literal(identity)}

            return code("tl.where(inside, tile, identity)", **parts)

        def widened(node: Node) -> Node:
            return code(f"tl.cast(tile, {spelled(fold.wide)})", tile=node)

        def lanes(addend_node: Node, dtype: torch.dtype | None) -> Node:
            return masked(
                addend_node if dtype == fold.wide else widened(addend_node), fold.identity
            )

        if self.keeps_steps(is_whole):
            assert fold.companion and fold.companion.addend
            (largest,), terms = fold.addends, fold.companion.addend
            edits = edits | {largest.node: masked(largest.node, -math.inf)}

            return [edit(statement, edits | {terms.node: masked(widened(terms.node), 0)})]

        if fold.kind == "sum":
            return [edit(statement, edits | self._sum_edits(lanes))]

        (addend,) = fold.addends

        if addend.user.step is not step:
            return []

        template = "top = tl.{kind}imum(top, tile)"

        if fold.companion:
            template = RESCALED_STEP if self._is_rescaled else _POSITION_STEP

        (tile,) = self._write("tile = value", value=lanes(addend.node, self._dtypes(addend.tile)))

        return [
            edit(Statement(tile.node, statement.sites), edits),
            *self._write(template, column=column),
        ]

    def _sum_edits(self, lanes: Callable[[Node, torch.dtype | None], Node]) -> Edits:
        edits: Edits = {}

        for value in self.fold.values:
            if value.calls("cast") and (inner := value.operand_nodes[0]):
                edits[node_of(value)] = inner

        for tile, node, user in self.fold.addends:
            edits[node_of(user) if self.fold.reduction else node] = lanes(node, self._dtypes(tile))

        return edits

    def merge(self) -> list[Statement]:
        """Leaves one lane along the row. A tile of such results can be merged again."""
        if self.fold.companion is None:
            return self._write(_MERGE)

        return self._write(RESCALED_MERGE if self._is_rescaled else _POSITION_MERGE)

    def finish(self, is_whole: bool = False) -> list[Statement]:
        """Gives the author's locals their values, from the state."""
        fold, row, reduction = self.fold, self._row, self.fold.reduction

        if self.keeps_steps(is_whole):
            return self._write("follower = tl.cast(follower, other_dtype)")

        axes = (reduction and reduced_axes(reduction)) or (row.axis,)
        keeps = keeps_dims(reduction) if reduction else not row.adds_axis
        across = f"{axes[0] if len(axes) == 1 else None}{', keep_dims=True' * keeps}"

        if fold.companion:
            shaped = f"top = tl.max(top, {across})\nother = tl.sum(other, {across})"
            end = _RESCALED_END if self._is_rescaled else _POSITION_END

            return [*self.merge(), *(self._write(shaped) if not keeps else ()), *self._write(end)]

        total, start = f"tl.{fold.kind}(top, {across})", "start"

        if reduction is None and row.tile[row.axis] > 1:
            start = f"tl.{fold.kind}(start, {across})"

            # The author's own reduction follows.
            if self.starts_empty and fold.wide == fold.dtype and fold.kind == "sum":
                return []

        if not self.starts_empty:
            total = (
                f"{start} + {total}" if fold.kind == "sum" else f"tl.{{kind}}imum({start}, {total})"
            )

        return self._write(
            f"own = {total if fold.wide == fold.dtype else f'tl.cast({total}, dtype)'}"
        )

    def _write(self, template: str, **parts: str | Node) -> list[Statement]:
        kind = self.fold.kind
        text = template.format(kind=kind, beats=">" if kind == "max" else "<")

        return assignments(text, **self._parts, **parts)


def _literal(number: float) -> Node:
    return code(f"float('{number}')" if math.isinf(number) else repr(number))
