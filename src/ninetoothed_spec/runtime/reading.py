"""What a call means for a kernel: its live branches, its widths and its other premises."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ninetoothed_spec.arith.formula import Evaluation
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.program import Check
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.wide import Wide
from ninetoothed_spec.guards.formulas import PROGRAMS, last_of
from ninetoothed_spec.guards.infer import infer_hint
from ninetoothed_spec.guards.premises import Premises
from ninetoothed_spec.guards.tiles import find_coverages, find_tilings
from ninetoothed_spec.guards.width import Ranges, Widths
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.effects import Effects, find_effects
from ninetoothed_spec.ir.expr import Evaluator, Param, evaluate
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Index
from ninetoothed_spec.memory import find_overlaps, last_offset, tensors_among
from ninetoothed_spec.passes import constexprs
from ninetoothed_spec.passes.branches import Decisions, decide, fold
from ninetoothed_spec.passes.products.masks import compared_scalars
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.history import Changes

_MAX_LIVE = 1024


class Live(NamedTuple):
    """The kernel without the branches that a call's constants rule out.

    :param freed: The ``constexpr`` sizes that it takes at run time.
    :param guard: What that needs.
    """

    decisions: Decisions
    kernel: Kernel
    effects: Effects
    freed: frozenset[str] = frozenset()
    guard: tuple[Check, ...] = ()


class CallReader:
    """:param hint: The user's facts, resolved, or ``None`` to infer them from each call."""

    def __init__(self, kernel: Kernel, hint: TilingHint | None) -> None:
        self.kernel = kernel
        self.freeable = constexprs.freeable_sizes(kernel)
        self._given = hint
        self._shows_data_offsets = any(
            isinstance(site, Index) and site.original.is_opaque for site in kernel.sites
        )
        self._compared = compared_scalars(kernel)
        self._tilings = list(find_tilings(kernel))
        self._coverages = list(find_coverages(kernel))
        self._live: Recent[Hashable, Live] = Recent(_MAX_LIVE)

    def live(self, values: Mapping[str, Any], freed: frozenset[str] = frozenset()) -> Live:
        decisions = decide(self.kernel, values)

        if (live := self._live.get((decisions, freed))) is None:
            kernel = fold(self.kernel, decisions)
            guard = constexprs.rounding_guard(kernel, freed) if freed else ()
            kernel = constexprs.freed(kernel, freed) if freed else kernel
            live = Live(decisions, kernel, find_effects(kernel), freed, guard)
            self._live[decisions, freed] = live

        return live

    @functools.cached_property
    def may_widen_idly(self) -> bool:
        """Whether a call that fits int32 may take 64-bit indices.

        An index from data has no known type to be cast back to, and may be meant to wrap.
        """
        is_asked_for = self._given is not None and self._given.index_width == 64

        return not self._shows_data_offsets and (
            is_asked_for or not any(part.is_opaque for part in self.kernel.parts)
        )

    def is_large(self, call: Call) -> bool:
        """Whether the rewrites that wait for a large call apply."""
        if call.is_large or "dot" not in self.kernel.flow.names:
            return call.is_large

        return call.is_long_product(self.live(call.values).effects.writes)

    def inferred(self, numbers: Mapping[str, Any], width: int = 32) -> TilingHint:
        evaluate = Evaluator(numbers, self.kernel.uniforms(numbers))

        return infer_hint(self.kernel, self._tilings, self._coverages, numbers, evaluate, width)

    def premises_of(self, call: Call, schedule: Schedule, changes: Changes) -> Premises:
        """As :meth:`select` finds them, without the hint."""
        numbers = call.numbers(schedule)
        live, ranges = (
            self._freeing(numbers, changes),
            Ranges(self.kernel, numbers, numbers[PROGRAMS]),
        )

        return self.premises(call, numbers, live, widths_of(call, numbers, ranges, live))

    def premises(
        self, call: Call, numbers: Mapping[str, Any], live: Live, widths: Widths
    ) -> Premises:
        """All but the hint."""
        effects, tensors = live.effects, call.tensors
        used = [name for name in tensors if name in effects.reads or name in effects.writes]
        constants = tuple(
            (p.name, numbers[p.name], type(numbers[p.name]) is bool)
            for p in live.kernel.signature.parameters.values()
            if p.is_constexpr and type(numbers[p.name]) in (int, bool)
        )
        dtypes = tuple((name, str(t.dtype).removeprefix("torch.")) for name, t in tensors.items())
        overlaps = find_overlaps(tensors, effects.writes & effects.indexed, used)
        integers = (name for name in self._compared if _is_int32(numbers[name]))

        return Premises(None, constants, dtypes, widths, overlaps, frozenset(integers))

    def _freeing(self, numbers: Mapping[str, Any], changes: Changes) -> Live:
        """A size that fills its tile needs no mask, and has few such values."""
        if not (sizes := self.freeable & changes.varied):
            return self.live(numbers)

        kept = (
            size.name
            for _, lanes, size in self.kernel.tiles
            if isinstance(size, Param)
            and (self._given is not None or evaluate(lanes, numbers) == numbers[size.name])
        )
        sizes = sizes.difference(kept)
        sizes -= constexprs.cut_by_constants(self.kernel, self._tilings, sizes) - changes.changing
        live, holds = self.live(numbers, sizes), Evaluation(numbers)

        return live if all(holds(check.condition) for check in live.guard) else self.live(numbers)


def wide_for(live: Live, premises: Premises) -> Wide:
    constants = {name: value for name, value, _ in premises.constants}
    parameters = live.kernel.signature.parameters
    fixed = {name: constants.get(name) for name, p in parameters.items() if p.is_constexpr}

    return Wide(live.kernel, fixed, live.effects.raw.intersection(dict(premises.dtypes)))


def widths_of(call: Call, numbers: Mapping[str, Any], ranges: Ranges, live: Live) -> Widths:
    effects, last_offsets = live.effects, [numbers[last_of(name)] for name in call.tensors]
    # After a cast, the application may count in bytes.
    reaches = {
        name: (last_offset(t) + 1) * (t.element_size() if effects.casts_pointers else 1)
        for name, t in tensors_among(call.values, effects.raw, with_meta=True).items()
    }
    far = frozenset(name for name, reach in reaches.items() if reach > 2**31)
    widths = ranges.widths([*last_offsets, *map(reaches.__getitem__, far)])

    return replace(widths, far=far) if far else widths


def _is_int32(number: Any) -> bool:
    return type(number) is int and -(2**31) <= number < 2**31
