"""Chooses the variant for a call, building it if it is new."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ninetoothed_spec.guards.infer import infer_hint
from ninetoothed_spec.guards.predicates import first_broken
from ninetoothed_spec.guards.tiles import find_coverages, find_tilings
from ninetoothed_spec.guards.width import Ranges
from ninetoothed_spec.heuristics import workload
from ninetoothed_spec.heuristics.workload import Workload
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.dots import dot_operands, loops_of
from ninetoothed_spec.ir.effects import Effects
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.kernel import Index, Kernel
from ninetoothed_spec.ir.signature import Role, Signature
from ninetoothed_spec.ir.write import Widths
from ninetoothed_spec.mode import RequestError
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.choice import Attempt, Selection, stock_selection
from ninetoothed_spec.runtime.memory import are_spaced, gap_between, last_offset
from ninetoothed_spec.runtime.padding import choose_padding
from ninetoothed_spec.runtime.recurrence import Recurrences
from ninetoothed_spec.runtime.refiner import Refiner
from ninetoothed_spec.runtime.staging import Padded
from ninetoothed_spec.schedule import Schedule
from ninetoothed_spec.variant import Variant, specialize, widen

MAX_HINTS = 64
"""Inferred hints per kernel. Further layouts share one variant that assumes no layout."""

MAX_VARIANTS = 1024
"""Variants kept per kernel, over all hints and constants. The oldest is dropped."""

_Constants = tuple[tuple[str, type, int], ...]


def reject_wide_tensors(signature: Signature, values: Mapping[str, Any], obstacle: str) -> None:
    """For a kernel that cannot be rewritten, an error is the only way not to be wrong."""
    for parameter in signature.parameters.values():
        if parameter.role is Role.POINTER and last_offset(values[parameter.name]) >= 2**31:
            raise OverflowError(
                f"`{parameter.argument}` needs 64-bit indices, and the kernel cannot be "
                f"given them: {obstacle}."
            )


def check_tiles(kernel: Kernel, values: Mapping[str, Any]) -> None:
    """Stock pads each operand of a tile size, not the size, and may pad too little."""
    for argument, lanes, size in kernel.tiles:
        padded, wanted = evaluate(lanes, values), evaluate(size, values)

        if padded is not None and wanted is not None and padded < wanted:
            raise RequestError(
                f"A tile of `{argument}` has {wanted} elements along one dim, but "
                f"NineToothed would visit only {padded}. Pass that size as a symbol of "
                "its own instead of computing it in the arrangement."
            )


class Selector:
    """:param hint: The user's facts, resolved, or ``None`` to infer them from each call."""

    def __init__(self, kernel: Kernel, hint: TilingHint | None, effects: Effects) -> None:
        self.kernel = kernel
        self._effects = effects
        self._may_reorder = hint is None or hint.disjoint_outputs
        self._recurrences = Recurrences()
        self._has_products = any(any(dot_operands(loop)) for loop in loops_of(kernel))
        self._given = hint
        self._shows_data_offsets = any(
            isinstance(site, Index) and site.original.is_opaque for site in kernel.sites
        )
        self._pointers = [
            n for n, p in kernel.signature.parameters.items() if p.role is Role.POINTER
        ]
        self._tilings = list(find_tilings(kernel))
        self._coverages = list(find_coverages(kernel))
        self._hints: set[TilingHint] = set()
        self._variant = functools.lru_cache(MAX_VARIANTS)(self._build)

    def select(self, attempt: Attempt) -> Selection:
        selection = self._select(attempt)

        if not (selection.hit and self._may_reorder and self._has_products):
            return selection

        padded, remarks = choose_padding(self.kernel, self._effects, attempt.values, attempt.grid)

        if not padded:
            return replace(selection, remarks=(*selection.remarks, *remarks))

        return self._with_padding(selection, attempt, padded, remarks)

    def _with_padding(
        self, plain: Selection, attempt: Attempt, padded: list[Padded], remarks: list[Remark]
    ) -> Selection:
        values = dict(attempt.values)
        # A copy would not show what the kernel itself writes there.
        gaps = tuple(
            gap_between(values, written, operand.pointer)
            for written in sorted(self._effects.writes)
            for operand in padded
        )

        for operand in padded:
            values.update(operand.values)
            values[operand.pointer] = operand.empty(values[operand.pointer], "meta")

        staged = self._select(attempt._replace(values=values))
        is_spaced = are_spaced(gaps, attempt.values)

        if is_spaced and staged.hit and not staged.gaps:
            return replace(
                staged,
                remarks=(*staged.remarks, *remarks),
                gaps=(*gaps, *plain.gaps),
                padded=tuple(padded),
                unpadded=plain,
            )

        reason = "an operand overlaps an output, or its copy has no fast path"
        remark = Remark("padding", False, reason, "disjoint_outputs")
        missed = (*plain.missed_gaps, *gaps * (not is_spaced))

        return replace(plain, remarks=(*plain.remarks, remark), missed_gaps=missed)

    def _select(self, attempt: Attempt) -> Selection:
        values, grid = attempt.values, attempt.grid
        ranges = Ranges(self.kernel, values, grid)
        widths = self._widths(ranges, values)
        hint, remarks = self._hint(values, ranges, widths)

        if grid <= 0:
            return stock_selection(self._given, "the grid is empty, so nothing runs")

        if not hint.is_active():
            return self.fall_back(values, grid, "the hint states no fact")

        if ranges.wraps(widths.index):
            return self.fall_back(values, grid, "an index wraps around int32 before it is divided")

        # An offset from data has no known type to be cast back to, so it is not widened idly.
        if hint.index_width not in (None, widths.index) and not (
            hint.index_width == 64 and self._shows_data_offsets
        ):
            widths = Widths(hint.index_width)

        constants = self._constants(values)
        variant = self._variant(hint, constants, widths, Schedule())

        if broken := first_broken(variant.guard, values):
            return self.fall_back(
                values, grid, "the call breaks the guard", broken.text(self.kernel.signature.spell)
            )

        if not self._may_reorder:
            return Selection(variant, True, hint, variant.remarks)

        def build(hint: TilingHint, schedule: Schedule) -> Variant:
            return self._variant(hint, constants, widths, schedule)

        refiner = Refiner(build, attempt, self._workload(attempt), widths.index)
        selection = refiner.scheduled(hint)

        if self._given is None and not remarks:
            selection = self._recurrences.refine(selection, refiner)
        elif self._given is not None and selection.missed_gaps:
            stock = self.fall_back(values, grid, "the call breaks the guard", "disjoint_outputs")

            return replace(stock, missed_gaps=selection.missed_gaps)

        return replace(selection, remarks=selection.remarks + remarks)

    def _workload(self, attempt: Attempt) -> Workload:
        tensors = {name: attempt.values[name] for name in self._pointers}
        itemsizes = {name: tensor.element_size() for name, tensor in tensors.items()}
        is_large = any(tensor.numel() >= workload.LARGE_CALL for tensor in tensors.values())

        return Workload(attempt.values, itemsizes, attempt.num_warps, is_large, attempt.tiles)

    def fall_back(
        self, values: Mapping[str, Any], grid: int, reason: str, needs: str | None = None
    ) -> Selection:
        """The stock kernel, with 64-bit indices if its own would wrap."""
        stock = stock_selection(self._given, reason, needs)
        widths = self._widths(Ranges(self.kernel, values, grid), values)

        if widths.index == 32:
            return stock

        variant = self._variant(None, self._constants(values), widths, Schedule())

        return Selection(variant, False, stock.hint, stock.remarks + variant.remarks)

    def _widths(self, ranges: Ranges, values: Mapping[str, Any]) -> Widths:
        return ranges.widths(last_offset(values[name]) for name in self._pointers)

    def _constants(self, values: Mapping[str, Any]) -> _Constants:
        # `1` and `True` are equal as keys, but not to Triton.
        return tuple(
            (p.name, type(values[p.name]), values[p.name])
            for p in self.kernel.signature.parameters.values()
            if p.is_constexpr and type(values[p.name]) in (int, bool)
        )

    def _hint(
        self, values: Mapping[str, Any], ranges: Ranges, widths: Widths
    ) -> tuple[TilingHint, tuple[Remark, ...]]:
        if self._given is not None:
            return self._given, ()

        hint = infer_hint(
            self.kernel, self._tilings, self._coverages, values, ranges.evaluate, widths.index
        )

        if hint in self._hints or len(self._hints) < MAX_HINTS:
            self._hints.add(hint)

            return hint, ()

        reason = (
            f"the kernel has met {MAX_HINTS} layouts already, so this one is not specialized on"
        )

        return TilingHint(index_width=widths.index), (
            Remark("limit", False, reason, "a kernel of its own"),
        )

    def _build(
        self, hint: TilingHint | None, constants: _Constants, widths: Widths, schedule: Schedule
    ) -> Variant:
        known = {name: value for name, _, value in constants}

        return (
            widen(self.kernel, known, widths)
            if hint is None
            else specialize(self.kernel, hint, known, widths, schedule)
        )
