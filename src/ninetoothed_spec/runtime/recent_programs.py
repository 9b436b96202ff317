"""Offers a call the program of an earlier one that was like it, so that no pass has to run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import triton

from ninetoothed_spec.arith.guard_function import guard_function
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.program import Program
from ninetoothed_spec.ir.effects import Effects
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.binder import Binder
from ninetoothed_spec.runtime.keys import has_far_scalar, region_of, typing_of
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.planner import Planner
from ninetoothed_spec.runtime.vouching import fast_path_guard

_MAX_KEYS = 1024

_LARGEST_TILE = 1024


class RecentPrograms:
    """It keeps a program only once a size keeps changing, as a decoder's length does."""

    def __init__(self, planner: Planner, binder: Binder) -> None:
        self._planner, self._binder = planner, binder
        self._known: Recent[Hashable, tuple[Program, Callable[[Mapping[str, Any]], bool], Effects]]
        self._known = Recent(_MAX_KEYS)

    def like(self, call: Call, is_preview: bool = False) -> Bound | None:
        """:param is_preview: Whether nothing will run, so that the tensors may be on the CPU."""
        if not self._known or has_far_scalar(call):
            return None

        if (known := self._known.get(self._key(call))) is None:
            return None

        program, holds, effects = known
        self._binder.check(
            call, effects, not (is_preview or self._planner.loader.stock.is_interpreted)
        )

        return self._planner.bind(program, call) if holds(call.numbers(program.schedule)) else None

    def add(self, call: Call, program: Program) -> None:
        """:param program: As ``Fallbacks.run`` has just chosen it."""
        planner, changes = self._planner, self._planner.history.changes(call.values)

        if not (changes.changing and program.hit and planner.variants):
            return

        premises = planner.variants.premises_of(call, program.schedule, changes)

        if premises.widths.index == 32 == (program.hint.index_width or 32):
            checks = (*program.guard, *fast_path_guard(planner.variants, call, premises))
            holds = guard_function(check.condition for check in checks)
            self._known[self._key(call)] = program, holds, planner.effects_of(call)

    def clear(self) -> None:
        self._known.clear()

    def _key(self, call: Call) -> Hashable:
        """Sizes that agree in which tiles divide them, and in which are equal, share a hint."""
        divisors = (min(size & -size, _LARGEST_TILE) for size in call.sizes)
        device = triton.runtime.driver.active.get_current_device()
        typing = typing_of(call, self._planner.freeable)

        return device, typing, region_of(call, 1), *divisors, *map(call.sizes.index, call.sizes)
