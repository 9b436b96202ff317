"""One kernel's programs on disk, and the two indexes that lead a call to them.

A layout that was seen leads to its program with no IR read. Another call of a known class
needs its premises found, and then takes the stored program with the longest guard that holds.
"""

from __future__ import annotations

import hashlib
import inspect
from collections.abc import Callable, Hashable
from typing import Any

from ninetoothed_spec.compat.gpu import gpu_name
from ninetoothed_spec.compiler import cache
from ninetoothed_spec.compiler import program as records
from ninetoothed_spec.compiler import schedule as schedules
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.codec import encode
from ninetoothed_spec.compiler.device import current_device
from ninetoothed_spec.compiler.program import Program
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.premises import Premises
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.signature import NUMBERS
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.layout import Layout, is_portable, specialization
from ninetoothed_spec.runtime.reading import Live
from ninetoothed_spec.runtime.selection import MAX_VARIANTS
from ninetoothed_spec.stock.generate import Stock

MAX_SAVED_LAYOUTS = 256
"""Per kernel and process. A server's further lengths find their programs by class."""

_MAX_PROGRAMS_PER_CLASS = 64

RECORDS = (
    *(Program, records.Launch, records.Buffer, records.Check, TilingHint, Remark),
    *(records.Pointer, records.Scalar, records.Integer, records.Descriptor),
    Schedule,
    *(kind for kind in vars(schedules).values() if hasattr(kind, "_fields")),
)


class Stored:
    """:param options: Its identity's token, and what else shapes its programs.
    :ivar kernel_entry: The name and value of the entry that leads a later process to them.
    """

    def __init__(self, stock: Stock, *options: Any) -> None:
        helpers = [(name, inspect.getsource(helper.fn)) for name, helper in stock.helpers.items()]
        parts = (stock.text, stock.arguments, helpers, stock.is_interpreted, options)
        self.kernel_entry: tuple[str, Any] | None = None
        self._kernel = hashlib.sha256(repr(parts).encode()).hexdigest()
        self._options = (stock.is_interpreted, options)
        self._names: Recent[Program, str] = Recent(MAX_VARIANTS)
        self._programs: Recent[str, Program] = Recent(MAX_VARIANTS)
        self._filed: Recent[Hashable, None] = Recent(MAX_VARIANTS)
        self._layouts_left = MAX_SAVED_LAYOUTS

    def by_layout(self, layout: Layout) -> tuple[Program, Any] | None:
        """The program, and the tuning class that was saved with it."""
        entry: Any = is_portable(layout) and cache.load(self._layout_name(layout))
        program = entry and self._load(entry[0])

        return (program, entry[1]) if program else None

    def save_layout(self, layout: Layout, program: Program, tuning_class: Any) -> None:
        if self._layouts_left > 0 and is_portable(layout):
            self._layouts_left -= 1

            if self.kernel_entry is not None:
                cache.keep(*self.kernel_entry)

            cache.save(self._layout_name(layout), (self._save(program), tuning_class))

    def class_name(
        self, call: Call, live: Live, premises: Premises, schedule: Schedule, kind: Any
    ) -> str:
        """:param kind: The call's tuning class, and whether it is large."""
        widths = premises.widths
        # Which indices need 64 bits is said in IR, so such calls go by their exact layouts.
        exact = (_sizes(call), sorted(widths.far)) if widths.index == 64 else None
        assumed = (premises.hint, premises.constants, premises.dtypes, widths.index, exact)
        overlaps = sorted(premises.overlaps or ()), sorted(premises.integers)
        integers = [specialization(n) for n in _sizes(call)]
        choice = (encode(schedule), kind, integers, current_device())

        return cache.name_for("class", self._kernel, live.decisions, assumed, overlaps, choice)

    def by_class(self, name: str, call: Call, accepts: Callable[[Program], bool]) -> Program | None:
        names = (n for n, octaves in cache.load(name) or () if octaves in (None, _octaves(call)))
        programs = filter(accepts, filter(None, map(self._load, names)))

        return max(programs, key=lambda program: len(program.guard), default=None)

    def save_class(self, name: str, call: Call, program: Program) -> None:
        entry = (self._save(program), _octaves(call) if program.schedule.follows_sizes else None)

        if (name, entry) not in self._filed:
            self._filed[name, entry] = None
            entries = dict.fromkeys([entry, *(cache.load(name) or ())])
            cache.save(name, tuple(entries)[:_MAX_PROGRAMS_PER_CLASS])

    def typed(self, key: Any, build: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
        """Some of a frozen kernel's programs.

        :param key: Plain data, or ``None`` if they are not to be kept.
        """
        name = self._typed_name(key) if key else None
        programs: tuple[Any, ...] | None = cache.load(name, RECORDS) if name else None

        if programs is None:
            programs = build()

            if name:
                cache.save(name, programs)

        return programs

    def has_typed(self, key: Any) -> bool:
        return bool(key) and (cache.folder() / self._typed_name(key)).exists()

    @property
    def sketches_name(self) -> str:
        """Of the entry with the calls that the kernel has seen, whatever its generated names."""
        return cache.name_for("class", self._options, gpu_name(), "sketches")

    def forget(self) -> None:
        """After the files were deleted."""
        for table in (self._names, self._programs, self._filed):
            table.clear()

        self._layouts_left = MAX_SAVED_LAYOUTS

    def _typed_name(self, key: Any) -> str:
        return cache.name_for("program", self._kernel, encode(key), current_device())

    def _layout_name(self, layout: Layout) -> str:
        return cache.name_for("layout", self._kernel, gpu_name(), layout[1:])

    def _load(self, name: str) -> Program | None:
        if name not in self._programs and isinstance(found := cache.load(name, RECORDS), Program):
            self._programs[name], self._names[found] = found, name

        return self._programs.get(name)

    def _save(self, program: Program) -> str:
        if (name := self._names.get(program)) is None:
            name = self._names[program] = cache.name_for("program", encode(program))
            # This also mends a damaged file.
            cache.save(name, program)
        elif self._layouts_left > 0:
            cache.keep(name, program)

        return name


def _sizes(call: Call) -> list[int]:
    return [call.values[name] for name in call.signature.with_role(*NUMBERS)]


def _octaves(call: Call) -> tuple[int, ...]:
    return tuple(size.bit_length() for tensor in call.tensors.values() for size in tensor.shape)
