"""Chooses the variant for a call, building it if it is new."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ninetoothed_spec.guards.infer import infer_hint
from ninetoothed_spec.guards.predicates import Apart, first_broken
from ninetoothed_spec.guards.tiles import find_coverages, find_tilings
from ninetoothed_spec.guards.width import Ranges
from ninetoothed_spec.compiler import workload
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.dots import dot_operands
from ninetoothed_spec.ir.effects import Effects, find_effects
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role, Signature
from ninetoothed_spec.ir.statements import Index
from ninetoothed_spec.codegen.write import Widths
from ninetoothed_spec.mode import RequestError, TooWideError
from ninetoothed_spec.passes.branches import Decisions, decide, fold
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.choice import Attempt, Selection, stock_selection
from ninetoothed_spec.memory import (
    are_spaced,
    find_overlaps,
    gap_between,
    gap_of,
    last_offset,
    tensors_among,
)
from ninetoothed_spec.passes.padding import choose_padding
from ninetoothed_spec.runtime.recurrence import Recurrences
from ninetoothed_spec.runtime.refiner import Refiner
from ninetoothed_spec.runtime.staging import Padded
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.build import Variant, corrected_stock, specialize

MAX_HINTS = 64
"""Inferred hints per kernel. Further layouts share one variant that assumes no layout."""

MAX_VARIANTS = 1024
"""Variants kept per kernel, over all hints and constants. The oldest is dropped."""

_Constants = tuple[tuple[str, type, int], ...]


class Live(NamedTuple):
    """The kernel without the branches that a call's constants rule out."""

    decisions: Decisions
    kernel: Kernel
    effects: Effects


def reject_wide_tensors(signature: Signature, values: Mapping[str, Any], obstacle: str) -> None:
    """For a kernel that cannot be rewritten, an error is the only way not to be wrong."""
    for name, tensor in tensors_among(values, signature.parameters, with_meta=True).items():
        if last_offset(tensor) >= 2**31:
            raise TooWideError(
                f"`{signature.parameters[name].argument}` needs 64-bit indices, and the kernel "
                f"cannot be given them: {obstacle}."
            )


def check_tiles(kernel: Kernel, values: Mapping[str, Any], pointers: Collection[str]) -> None:
    """Stock pads each operand of a tile size, not the size, and may pad too little."""
    accessed = {kernel.signature.parameters[pointer].argument for pointer in pointers}

    for argument, lanes, size in (tile for tile in kernel.tiles if tile[0] in accessed):
        padded, wanted = evaluate(lanes, values), evaluate(size, values)

        if padded is not None and wanted is not None and padded < wanted:
            raise RequestError(
                f"A tile of `{argument}` has {wanted} elements along one dim, but "
                f"NineToothed would visit only {padded}. Pass that size as a symbol of "
                "its own instead of computing it in the arrangement."
            )


class Selector:
    """:param hint: The user's facts, resolved, or ``None`` to infer them from each call."""

    def __init__(self, kernel: Kernel, hint: TilingHint | None) -> None:
        self.kernel = kernel
        self._may_reorder = hint is None or hint.disjoint_outputs
        self._recurrences = Recurrences()
        self._has_products = any(map(dot_operands, kernel.flow.loops))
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
        self._live = functools.lru_cache(MAX_VARIANTS)(self._fold)

    def live(self, values: Mapping[str, Any]) -> Live:
        return self._live(decide(self.kernel, values))

    def select(self, attempt: Attempt) -> Selection:
        live = self.live(attempt.values)
        selection = self._select(attempt, live)

        if not (selection.hit and self._may_reorder and self._has_products):
            return selection

        padded, remarks = choose_padding(live.kernel, live.effects, attempt.values, attempt.grid)

        if not padded:
            return replace(selection, remarks=(*selection.remarks, *remarks))

        return self._with_padding(selection, attempt, live, padded, remarks)

    def _with_padding(
        self,
        plain: Selection,
        attempt: Attempt,
        live: Live,
        padded: list[Padded],
        remarks: list[Remark],
    ) -> Selection:
        values = dict(attempt.values)
        # A copy would not show what the kernel itself writes there.
        gaps = tuple(
            gap_between(values, written, operand.pointer)
            for written in sorted(live.effects.writes)
            for operand in padded
        )

        for operand in padded:
            values.update(operand.values)
            values[operand.pointer] = operand.empty(values[operand.pointer], "meta")

        staged = self._select(attempt._replace(values=values), live)
        is_spaced = are_spaced(gaps, attempt.values)
        copies = {operand.pointer for operand in padded}
        # A copy is new memory, which overlaps nothing.
        kept = [gap for gap in staged.gaps if copies.isdisjoint((gap.first, gap.second))]

        if is_spaced and staged.hit:
            return replace(
                staged,
                remarks=(*staged.remarks, *remarks),
                gaps=tuple(dict.fromkeys([*gaps, *kept, *plain.gaps])),
                padded=tuple(padded),
                unpadded=plain,
            )

        reason = "an operand overlaps an output, or its copy has no fast path"
        remark = Remark("padding", False, reason, "disjoint_outputs")
        missed = (*plain.missed_gaps, *gaps * (not is_spaced))

        return replace(plain, remarks=(*plain.remarks, remark), missed_gaps=missed)

    def _select(self, attempt: Attempt, live: Live) -> Selection:
        values, grid = attempt.values, attempt.grid

        if obstacle := live.kernel.obstacle:
            reject_wide_tensors(self.kernel.signature, values, obstacle)

            return stock_selection(self._given, obstacle)

        ranges = Ranges(self.kernel, values, grid)
        widths = self._widths(ranges, values, live)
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
            if widths.far:
                return self.fall_back(values, grid, "the call breaks the guard", "index_width=64")

            widths = Widths(hint.index_width)

        constants, plain = self._constants(values), self._plain_schedule(values, live)

        def build(hint: TilingHint, schedule: Schedule) -> Variant:
            return self._variant(live.decisions, hint, constants, widths, schedule)

        variant = build(hint, plain)

        if broken := first_broken(variant.guard, values):
            return self.fall_back(
                values, grid, "the call breaks the guard", broken.text(self.kernel.signature.spell)
            )

        if not self._may_reorder:
            return _with_spacing(Selection(variant, True, hint, variant.remarks), variant, values)

        refiner = Refiner(build, attempt, self._workload(attempt), widths.index, plain)
        selection = refiner.scheduled(hint)

        if self._given is None and not remarks:
            selection = self._recurrences.refine(selection, refiner)
        elif self._given is not None and selection.missed_gaps:
            stock = self.fall_back(values, grid, "the call breaks the guard", "disjoint_outputs")

            return replace(stock, missed_gaps=(*stock.missed_gaps, *selection.missed_gaps))

        assert selection.variant is not None

        return _with_spacing(
            replace(selection, remarks=selection.remarks + remarks), selection.variant, values
        )

    def _plain_schedule(self, values: Mapping[str, Any], live: Live) -> Schedule:
        effects = live.effects
        used = [name for name in self._pointers if name in effects.reads or name in effects.writes]
        overlaps = find_overlaps(values, effects.writes & effects.indexed, used)
        itemsizes = tuple((name, values[name].element_size()) for name in self._pointers)

        return Schedule(itemsizes, overlaps=overlaps)

    def _workload(self, attempt: Attempt) -> Workload:
        tensors = {name: attempt.values[name] for name in self._pointers}
        itemsizes = {name: tensor.element_size() for name, tensor in tensors.items()}
        is_large = any(tensor.numel() >= workload.LARGE_CALL for tensor in tensors.values())

        return Workload(attempt.values, itemsizes, attempt.num_warps, is_large, attempt.tiles)

    def fall_back(
        self, values: Mapping[str, Any], grid: int, reason: str, needs: str | None = None
    ) -> Selection:
        """The stock kernel, with the barriers and the 64-bit indices that this call needs."""
        stock, live = stock_selection(self._given, reason, needs), self.live(values)
        ranges = Ranges(self.kernel, values, grid)
        widths = self._widths(ranges, values, live)
        build = functools.partial(
            self._variant, live.decisions, None, self._constants(values), widths
        )

        if grid <= 0 or live.kernel.obstacle:
            reject_wide_tensors(self.kernel.signature, values if grid > 0 else {}, reason)

            return stock

        variant = build(self._plain_schedule(values, live))

        if ranges.wraps(widths.index) or first_broken(variant.guard, values):
            variant = build(None)

        if variant.has_barriers or widths.index == 64:
            stock = Selection(variant, False, stock.hint, stock.remarks + variant.remarks)

        return _with_spacing(stock, variant, values)

    def _widths(self, ranges: Ranges, values: Mapping[str, Any], live: Live) -> Widths:
        offsets = [last_offset(values[name]) for name in self._pointers]
        # After a cast, the application may count in bytes.
        reaches = {
            name: (last_offset(t) + 1) * (t.element_size() if live.effects.casts_pointers else 1)
            for name, t in tensors_among(values, live.effects.raw, with_meta=True).items()
        }
        far = frozenset(name for name, reach in reaches.items() if reach > 2**31)
        widths = ranges.widths([*offsets, *map(reaches.__getitem__, far)])

        return replace(widths, far=far) if far else widths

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

    def _fold(self, decisions: Decisions) -> Live:
        kernel = fold(self.kernel, decisions)

        return Live(decisions, kernel, find_effects(kernel))

    def _build(
        self,
        decisions: Decisions,
        hint: TilingHint | None,
        constants: _Constants,
        widths: Widths,
        schedule: Schedule | None,
    ) -> Variant:
        kernel, known = self._live(decisions).kernel, {name: value for name, _, value in constants}

        if hint is None or schedule is None:
            return corrected_stock(kernel, known, widths, schedule)

        return specialize(kernel, hint, known, widths, schedule)


def _with_spacing(selection: Selection, variant: Variant, values: Mapping[str, Any]) -> Selection:
    """Have each launch check the addresses that the order of ``variant``'s accesses rests on."""
    gaps = [gap_of(p, values) for p in variant.spacing if isinstance(p, Apart)]
    others = tuple(p for p in variant.spacing if not isinstance(p, Apart))
    assert are_spaced(gaps, values) and not first_broken(others, values)

    # Barriers that are there for an overlap are not for the calls that have none.
    overlaps = sorted(variant.facts.schedule.overlaps or ()) * variant.has_barriers
    missed = []

    for first, second, _ in (overlap for overlap in overlaps if overlap.first != overlap.second):
        is_shifted = values[first].data_ptr() != values[second].data_ptr()
        missed.append(gap_between(values, first, second)._replace(allows_zero=is_shifted))

    return replace(
        selection,
        gaps=tuple(dict.fromkeys([*selection.gaps, *gaps])),
        missed_gaps=(*selection.missed_gaps, *missed),
    )
