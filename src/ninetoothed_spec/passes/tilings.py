"""Chooses together how many columns a step takes, and how many programs merge or share a row."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from ninetoothed_spec.compiler import workload
from ninetoothed_spec.compiler.schedule import EVERY_STEP, Group, Pace
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.ir.flow import Step, Value, values_of
from ninetoothed_spec.ir.statements import Access
from ninetoothed_spec.passes.radices import power_of_2
from ninetoothed_spec.passes.rows import Row
from ninetoothed_spec.passes.samples import step_of
from ninetoothed_spec.passes.sites import lanes_of, offset_of
from ninetoothed_spec.passes.survey import Survey, survey_of
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

BYTES_PER_THREAD = 32
"""Of a tile: two vector loads."""

HELD_PER_THREAD = 64
"""Elements of a row that stays in registers. More would spill."""

RUN_BYTES = 128
"""Neighbouring programs are merged until they read whole cache lines."""

BUSY_PROGRAMS = 512
"""Enough to keep the memory bus of a large GPU full."""

GOOD_TILE = 1024
"""An author's tile of this many contiguous elements is left as it is."""

# A call that is not large still waits for one program that walks a row this much shorter.
_LONG_ROW_SHARE = 64

_PASSES = ("sweep", "split", "batch")

_NEEDS = {
    "sweep": "a loop that only sums, takes an extreme of, or stores lane-wise terms",
    "split": "loops that `sweep` takes, in programs that write different elements",
    "batch": "programs that write different elements, and operations that work on several rows",
}

_STAYS = {
    "sweep": "a loop keeps its tiles",
    "split": "few programs do all the work",
    "batch": "each program keeps its small or strided tile",
}

_EXACT = "that would regroup an accumulation"


@dataclass
class Tiling:
    paces: tuple[Pace, ...] = ()
    parts: int = 0
    group: Group | None = None
    obstacles: list[tuple[str, str]] = field(default_factory=list)

    def misses(self, name: str) -> list[Remark]:
        return [
            Remark(name, False, f"{_STAYS[name]}, since {obstacle}", needs)
            for own, obstacle in dict.fromkeys(self.obstacles)
            for needs in ["a GPU, and no `exact=True`" if obstacle == _EXACT else _NEEDS[name]]
            if own == name
        ]


class _Move(NamedTuple):
    """How one digit moves an address.

    :param kind: ``program``, ``column`` or ``lane``.
    """

    distance: int
    kind: str
    digit: int
    extent: int
    is_backward: bool


class _Footprint(NamedTuple):
    """:param moves: Those that move it at all, the shortest first."""

    access: Access
    row: Row | None
    moves: list[_Move]

    @property
    def elements(self) -> int:
        return math.prod(move.extent for move in self.moves)


def choose_tiling(variant: Variant, call: Workload) -> Tiling:
    kernel, without = variant.kernel, variant.facts.schedule.without

    # Products have schedules of their own, and `retile` serves lane-wise kernels.
    if without.issuperset(_PASSES) or "dot" in kernel.flow.names:
        return Tiling()

    if variant.lattice and not isinstance(variant.lattice, str):
        return Tiling()

    if not (call.is_large or (kernel.flow.loops and _may_have_long_rows(variant, call))):
        return Tiling()

    if isinstance(survey := survey_of(variant), str):
        names = ["sweep"] * bool(kernel.flow.loops) + ["batch"]

        return Tiling(obstacles=[(name, survey) for name in names])

    return _Chooser(survey, variant, call).choose()


def _may_have_long_rows(variant: Variant, call: Workload) -> bool:
    sizes = (variant.facts.sizes[access.argument] for access in variant.original.accesses)
    counts = (math.prod(size.evaluate(call.values) for size in each) for each in sizes)

    return max(counts, default=0) * _LONG_ROW_SHARE >= workload.LARGE_CALL


class _Chooser:
    def __init__(self, survey: Survey, variant: Variant, call: Workload) -> None:
        self._survey, self._call, self._numbers = survey, call, call.values
        self._without, self._tiling = variant.facts.schedule.without, Tiling()
        self._rows = {loop: row for loop in survey.rows if (row := self._usable_row(loop))}
        self._radices = [radix.evaluate(call.values) for radix in survey.kernel.radices or ()]
        self._programs = survey.grid.evaluate(call.values)
        steps = survey.kernel.flow.steps
        found = [self._footprint(v, step) for step in steps for v in values_of([step]) if v.access]
        most = max((each.elements for each in found), default=1)
        self._main = [each for each in found if each.moves and 4 * each.elements > most]
        sizes = (variant.facts.premises.dtype(each.access.pointer).itemsize for each in self._main)
        self._itemsize = max([2, *sizes])
        self._threads = call.threads
        self._area = max(self._threads * BYTES_PER_THREAD // self._itemsize, 1)

    def choose(self) -> Tiling:
        rows, tiling = list(self._rows.values()), self._tiling
        longest = max(map(self._length, rows), default=0)

        if not self._main or not (
            self._call.is_large or longest * _LONG_ROW_SHARE >= workload.LARGE_CALL
        ):
            return Tiling()

        across = next((e.moves[0] for e in self._main if e.moves[0].kind == "program"), None)
        fixed = self._fixed_tile()
        run = 1

        if across and self._may_batch():
            run = min(max(RUN_BYTES // self._itemsize, 1), power_of_2(self._program_run(across)))
            run = max(min(run, HELD_PER_THREAD * self._threads // (2 * fixed)), 1)

        is_whole = self._fits_whole(run)

        while is_whole and run > 1 and self._largest(is_whole, run) * run > self._held():
            run //= 2

        sizes = {row.loop: self._size(row, is_whole, run) for row in rows}
        size = max(run, self._area // max(self._largest(is_whole, run), fixed))

        # Merging must leave enough programs.
        while size > run and self._programs < size * BUSY_PROGRAMS // 2:
            size //= 2

        if size > 1 and self._may_batch():
            tiling.group = self._group(across, size)

        if not is_whole:
            tiling.parts = self._parts(sizes)

        paces = [self._pace(row, sizes[row.loop], is_whole) for row in rows]

        if tiling.group or tiling.parts or not all(map(self._is_good, rows, paces)):
            tiling.paces = tuple(paces)

        return tiling

    def _usable_row(self, loop: Step) -> Row | None:
        row = self._survey.rows[loop]

        if isinstance(row, str) or (row.folds and not self._call.may_regroup):
            self._tiling.obstacles.append(("sweep", row if isinstance(row, str) else _EXACT))

            return None

        return None if "sweep" in self._without else row

    def _may_batch(self) -> bool:
        survey = self._survey
        rounds = survey.batch_rounds and not self._call.may_regroup

        if obstacle := survey.no_batch or (rounds and _EXACT):
            self._tiling.obstacles.append(("batch", obstacle))

        return not obstacle and "batch" not in self._without and self._programs > 1

    def _footprint(self, value: Value, outermost: Step) -> _Footprint:
        row, numbers = self._rows.get(outermost), self._numbers
        access = row.sites.get(value.site, value.site) if row and value.site else value.site
        assert isinstance(access, Access)
        offset, radices = offset_of(access), self._radices[::-1]
        found = [
            (
                step_of(offset, numbers, self._survey.program, math.prod(radices[:d])),
                "program",
                d,
                n,
            )
            for d, n in enumerate(radices)
        ]
        found += [
            (step_of(offset, numbers, lane), "lane", 0, max(lane.shape))
            for lane in lanes_of([access])
        ]

        for digit, (atom, radix) in enumerate(zip(row.digits, row.radices) if row else ()):
            distance = step_of(offset, numbers, atom.as_atom())
            found.append((distance, "column", digit, radix.evaluate(numbers)))

        moves = (
            _Move(abs(by), kind, digit, n, by < 0) for by, kind, digit, n in found if by and n > 1
        )

        return _Footprint(access, row, sorted(moves))

    def _program_run(self, across: _Move) -> int:
        """How many neighbouring programs have neighbouring addresses, in the tensor with most."""

        def run(moves: list[_Move]) -> int:
            pairs = enumerate(moves, across.digit)
            own = itertools.takewhile(lambda p: (p[1].kind, p[1].digit) == ("program", p[0]), pairs)

            return math.prod(move.extent for _, move in own)

        return max(run(each.moves) for each in self._main)

    def _length(self, row: Row) -> int:
        return row.length.evaluate(self._numbers)

    def _fixed_tile(self) -> int:
        """The elements of the largest tile that no new pace changes."""
        folded = {merge.value for r in self._rows.values() for f in r.folds for merge in f.merges}
        steps = [step for step in self._survey.kernel.flow.steps if step not in self._rows]
        values = (value for value in values_of(steps) if folded.isdisjoint(value.users))

        return max((math.prod(filter(None, value.shape or ())) for value in values), default=1)

    def _held(self) -> int:
        """The most elements of a tile that is a whole row: many, if the row is read again."""
        loads = list(map(self._loaded, self._rows.values()))
        is_reread = sum(map(len, loads)) > len(set().union(*loads))

        return HELD_PER_THREAD * self._threads if is_reread else self._area

    def _fits_whole(self, run: int) -> bool:
        # Half of a cache line still makes whole transactions.
        least = min(run, max(RUN_BYTES // self._itemsize // 2, 1))

        return self._largest(True, run) * least <= self._held()

    def _largest(self, is_whole: bool, run: int) -> int:
        shapes = (row.shape(self._size(row, is_whole, run)) for row in self._rows.values())

        return max(map(math.prod, shapes), default=1)

    def _size(self, row: Row, is_whole: bool, run: int) -> int:
        whole = power_of_2(self._length(row))

        return whole if is_whole else min(whole, max(self._area // (math.prod(row.shape(run))), 1))

    def _group(self, across: _Move | None, size: int) -> Group | None:
        moves = (move for each in self._main for move in each.moves if move.kind == "program")
        digit = (across or min(moves, default=_Move(0, "", 0, 0, False))).digit
        radices, span = self._radices[::-1][digit:], 0

        while span + 1 < len(radices) and 2 * math.prod(radices[: span + 1]) <= size:
            span += 1

        size = min(size, power_of_2(math.prod(radices[: span + 1])))

        return Group(digit, size, span) if size > 1 else None

    def _parts(self, sizes: Mapping[Step, int]) -> int:
        survey, rows, group = self._survey, list(self._rows.values()), self._tiling.group
        batch = group.size if group else 1
        wanted = BUSY_PROGRAMS * batch // self._programs
        steps = max((-(-self._length(row) // sizes[row.loop]) for row in rows), default=1)
        is_single = len(survey.rows) == 1 and not any(row.folds for row in rows)

        if "split" in self._without or (wanted < 2 and not (is_single and group)):
            return 0

        is_stuck = len(rows) < len(survey.rows) and "a loop keeps its tiles"

        if obstacle := is_stuck or survey.no_split:
            self._tiling.obstacles.append(("split", obstacle))

        if obstacle or steps < 2:
            return 0

        if is_single:
            return EVERY_STEP

        # Each program of the next launch loads all the parts as one tile.
        room = self._area // max(math.prod(row.shape(batch)) for row in rows)
        parts = min(power_of_2(wanted), power_of_2(steps), room)

        return parts if parts > 1 else 0

    def _pace(self, row: Row, size: int, is_whole: bool) -> Pace:
        loop = list(self._survey.rows).index(row.loop)
        own = [each for each in self._main if each.row is row]
        own.sort(key=lambda each: (each.moves[0].kind != "column", not each.access.is_store))
        moves = [move for move in own[0].moves if move.kind == "column"] if own else []

        rows = list(self._rows.values())
        later = [] if is_whole else rows[rows.index(row) + 1 :]
        # The tiles of a transposing copy share cache lines with their neighbours.
        is_shared = self._tiling.parts == EVERY_STEP
        streamed = () if is_shared else self._loaded(row).difference(*map(self._loaded, later))
        pace = Pace(loop, size, is_whole=is_whole, streamed=tuple(sorted(streamed)))

        if row.keeps_order or not moves:
            return pace

        natural, moving = range(len(row.digits)), [move.digit for move in reversed(moves)]
        order = (*(digit for digit in natural if digit not in moving), *moving)
        is_reversed = moves[0].is_backward and moves[0] is own[0].moves[0]

        return pace._replace(order=order * (order != tuple(natural)), is_reversed=is_reversed)

    def _loaded(self, row: Row) -> set[str]:
        """The large tensors that a loop reads."""
        accesses = (each.access for each in self._main if each.row is row)

        return {access.pointer for access in accesses if not access.is_store}

    def _is_good(self, row: Row, pace: Pace) -> bool:
        """Whether the author's tiles will do."""
        return not (
            pace.order
            or pace.is_reversed
            or pace.is_whole
            or math.prod(row.tile) < GOOD_TILE
            or any(fold.reduction for fold in row.folds)
        )
