"""Remembers a kernel's calls, one for each typing and region, in this process and on disk."""

from __future__ import annotations

from collections.abc import Hashable

import triton

from ninetoothed_spec.compiler import cache
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.codec import encode
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.frozen.keys import region_of, typing_of
from ninetoothed_spec.runtime.frozen.sketch import RECORDS, Sketch
from ninetoothed_spec.runtime.planner import Planner

MAX_TYPINGS = 1024

_MAX_REGIONS, _MAX_SAVED = 64, 128

_OCTAVES = 2


class Seen:
    """:ivar was_loaded: Whether ``load_cache`` brought the kernel."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._sketches: Recent[tuple[int, Hashable], Recent[Hashable, Sketch]] = Recent(MAX_TYPINGS)
        self._saves_left = _MAX_SAVED
        self.was_loaded = False

    def add(self, call: Call, schedule: Schedule) -> None:
        parameters, varied = call.signature.parameters, self._planner.history.varied
        # A warm start reads no IR, which finding the freeable sizes would.
        has_varied = any(parameters[name].is_constexpr for name in varied)
        typing = typing_of(call, self._planner.freeable & varied if has_varied else ())
        key = (triton.runtime.driver.active.get_current_device(), typing)

        if (regions := self._sketches.get(key)) is None:
            regions = self._sketches[key] = Recent(_MAX_REGIONS)

        if (region := region_of(call, _OCTAVES)) not in regions:
            sketch = regions[region] = Sketch.of(call, schedule)
            self._save(sketch)

    def sketches(self) -> list[tuple[int, Sketch]]:
        """With their devices. Earlier processes' count if it was loaded, or has made no call."""
        own = [
            (device, sketch)
            for (device, _), regions in list(self._sketches.items())
            for sketch in list(regions.values())
        ]

        saved = self._saved() if self.was_loaded or not own else ()

        return [*own, *((triton.runtime.driver.active.get_current_device(), s) for s in saved)]

    def forget(self) -> None:
        self._sketches.clear()
        self._saves_left = _MAX_SAVED

    def _saved(self) -> tuple[Sketch, ...]:
        return cache.load(self._planner.stored.sketches_name, RECORDS) or ()

    def _save(self, sketch: Sketch) -> None:
        if self._saves_left > 0 and sketch.is_portable:
            self._saves_left -= 1

            # Equality would take the constants 1, 1.0 and True for one.
            if encode(sketch) not in map(encode, saved := self._saved()):
                cache.save(self._planner.stored.sketches_name, (*saved, sketch)[-_MAX_SAVED:])
