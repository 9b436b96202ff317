"""Remembers a kernel's calls, one for each typing and region, in this process and on disk."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import triton

from ninetoothed_spec.compiler import cache
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.codec import encode
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.frozen.sketch import RECORDS, Sketch
from ninetoothed_spec.runtime.keys import region_of, typing_of
from ninetoothed_spec.runtime.planner import Planner

MAX_TYPINGS = 1024

_MAX_REGIONS, _MAX_SAVED = 64, 128

_OCTAVES = 2

_Saved = tuple[str, Sketch]
"""With its typing as text. Its block sizes are numbered, since each process names them anew."""


class Seen:
    """:ivar was_loaded: Whether ``load_cache`` brought the kernel."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._sketches: Recent[tuple[int, Hashable], Recent[Hashable, Sketch]] = Recent(MAX_TYPINGS)
        self._blocks = planner.made_from.identity.blocks
        self._filed: Recent[Hashable, None] = Recent(MAX_TYPINGS * _MAX_REGIONS)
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

        if (region := region_of(call, _OCTAVES)) not in regions or (key, region) not in self._filed:
            sketch = regions[region] = Sketch.of(call, schedule)

            if sketch.is_portable and (self._saves_left > 0 or key not in self._filed):
                self._saves_left -= 1
                numbers = {name: str(number) for number, name in enumerate(self._blocks)}
                self._save((repr(typing), _renamed(sketch, numbers)))

            self._filed[key] = self._filed[key, region] = None

    def sketches(self) -> list[tuple[int, Sketch]]:
        """With their devices. Earlier processes' count if it was loaded, or has made no call."""
        own = [
            (device, sketch)
            for (device, _), regions in list(self._sketches.items())
            for sketch in list(regions.values())
        ]

        names = {str(number): name for number, name in enumerate(self._blocks)}
        saved = (
            _renamed(s, names) for _, s in (self._saved() if self.was_loaded or not own else ())
        )

        return [*own, *((triton.runtime.driver.active.get_current_device(), s) for s in saved)]

    def forget(self) -> None:
        """After the files were deleted. The calls have still been seen."""
        self._filed.clear()
        self._saves_left = _MAX_SAVED

    def _saved(self) -> tuple[_Saved, ...]:
        return cache.load(self._planner.stored.sketches_name, RECORDS) or ()

    def _save(self, new: _Saved) -> None:
        # Equality would take the constants 1, 1.0 and True for one.
        if encode(new) not in map(encode, saved := self._saved()):
            cache.save(self._planner.stored.sketches_name, _trimmed((*saved, new)))


def saved_among(names: Iterable[str]) -> dict[str, tuple[_Saved, ...]]:
    """Those of these entries that hold calls, before an archive replaces them."""
    found = {name: cache.load(name, RECORDS) for name in names if name.startswith("class-")}

    return {name: each for name, each in found.items() if each and isinstance(each[0][1], Sketch)}


def add_saved(name: str, earlier: tuple[_Saved, ...]) -> None:
    both = {encode(each): each for each in (*earlier, *(cache.load(name, RECORDS) or ()))}
    cache.save(name, _trimmed(tuple(both.values())))


def _renamed(sketch: Sketch, names: Mapping[str, str]) -> Sketch:
    sizes = tuple(sorted((names[name], size) for name, size in sketch.schedule.block_sizes))

    return sketch._replace(schedule=replace(sketch.schedule, block_sizes=sizes))


def _trimmed(saved: tuple[_Saved, ...]) -> tuple[_Saved, ...]:
    """The latest calls, and one of each other typing, which would otherwise have no program."""
    older, latest = dict(saved[:-_MAX_SAVED]), saved[-_MAX_SAVED:]
    typings = dict(latest)

    return (*(each for each in older.items() if each[0] not in typings), *latest)[-MAX_TYPINGS:]
