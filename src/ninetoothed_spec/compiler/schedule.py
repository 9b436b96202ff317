"""Every choice that affects a kernel's speed. None affects its result beyond rounding."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from ninetoothed_spec.arith.formula import Formula


class Axis(NamedTuple):
    """One axis of a new tiling.

    :param digits: The digits of the kernel's lattice that are flattened into it, slowest first.
    :param size: How many of its points a program takes.
    :param is_whole: Whether to guard that ``size`` divides it.
    """

    digits: tuple[int, ...]
    size: int
    is_whole: bool = False


class Copy(NamedTuple):
    """An operand that is first copied into aligned rows.

    :param dim: The dim that the rows run along. Zeros fill it up to a multiple of ``multiple``.
    :param runs: The other dims, slowest first. Those of a run are dense in the operand.
    :param tile: How many rows and columns a program copies.
    :param transposes: Whether the operand's stride is 1 along the last run, not along ``dim``.
    :param is_wide: Whether the copying needs 64-bit indices.
    """

    pointer: str
    dim: int
    multiple: int
    runs: tuple[tuple[int, ...], ...]
    tile: tuple[int, int]
    transposes: bool = False
    is_wide: bool = False


class Pace(NamedTuple):
    """New tiles for one loop along a row.

    :param loop: Its place among the kernel's outermost loops.
    :param size: How many columns a step takes.
    :param order: The digits of the column, slowest first. Empty for the author's order.
    :param is_whole: Whether to guard that one step covers the row, which leaves no loop.
    :param streamed: The pointers whose elements nothing reads again, so the cache may drop them.
    """

    loop: int
    size: int
    order: tuple[int, ...] = ()
    is_reversed: bool = False
    is_whole: bool = False
    streamed: tuple[str, ...] = ()


class Group(NamedTuple):
    """The neighbours whose work one program does.

    :param digit: The digit of the program's number that they differ in, counted from the last.
    :param span: How many slower digits they may run on into.
    """

    digit: int
    size: int
    span: int = 0


class Opening(NamedTuple):
    """:param counts: Which counts of windows are guarded to equal which of an output's sizes."""

    counts: tuple[tuple[int, str], ...] = ()


class Stacking(NamedTuple):
    """A product's tile of ``height`` rows, of which each program that it replaces gets ``rows``.

    :param digit: The digit of the program's number that those differ in, if there are several.
    """

    digit: int | None
    rows: int
    height: int


class Depth(NamedTuple):
    """:param digit: The digit of a product's flattened K that its tiles run along."""

    digit: int


class Shares(NamedTuple):
    """:param parts: How many programs share a product's loop.
    :param height: How many of a tile's rows a program of the next launch merges, or 0 for all.
    """

    parts: int
    height: int = 0


class Bands(NamedTuple):
    """Programs start band by band. Within a band of ``rows`` rows they go column by column.

    :param digit: The digit of the program's number that is the column. Slower ones are the row.
    """

    digit: int
    rows: int
    is_reversed: bool = False


class Delays(NamedTuple):
    """:param with_sums: Whether the sums of a late product's weights run late too."""

    with_sums: bool


EVERY_STEP = -1
"""As ``parts``: each step of a loop is a program."""


@dataclass(frozen=True)
class Schedule:
    """The tuner chooses the fields up to ``without``, for a whole class of calls.

    Each of the others belongs to a pass, which offers values for it from the numbers of one
    call. Left empty, they keep stock's tiles and its order of accesses.

    :param tiles: How many of stock's tiles a program takes, unless ``retile`` decides that.
    :param without: The names of the passes that are switched off.
    :param opening: Set if a reduction over a small window becomes a chain of loads.
    :param spreads: Whether the steps of the outer loop become programs.
    :param paces: The tiles that replace those of loops along rows.
    :param parts: How many programs share each of those loops.
    :param group: The programs that become one.
    :param in_flight: How many elements the other loops load at once, for several steps.
    :param mirrors: Whether blocks whose rows run backwards are loaded forwards and flipped.
    :param walk: The tiling that replaces a lane-wise kernel's, slowest axis first.
    :param realigns: Whether a lane-wise loop moves its tiles to aligned addresses.
    :param prefetched: The pointers that a loop loads one step ahead.
    :param reciprocals: The divisors that a multiply and a shift replace.
    :param constants: The sizes and strides that are fixed, by parameter.
    :param skips: Whether a product's loop leaves out the steps that are masked entirely.
    :param edges: Whether only the steps that need a ``where`` on offsets run it.
    :param descriptors: The pointers whose boxes go through tensor descriptors.
    :param residents: How many programs start, to take the tiles in turns.
    :param delays: Set if the second of two chained products runs one step late.
    :param stages: Those of a product's loop, if they are not ``num_stages``.
    """

    block_sizes: tuple[tuple[str, int], ...] = ()
    num_warps: int = 4
    num_stages: int = 1
    tiles: int | None = None
    without: frozenset[str] = frozenset()

    copies: tuple[Copy, ...] = ()
    walk: tuple[Axis, ...] = ()
    realigns: bool = False
    prefetched: frozenset[str] = frozenset()
    reciprocals: frozenset[Formula] = frozenset()
    constants: tuple[tuple[str, int], ...] = ()
    opening: Opening | None = None
    spreads: bool = False
    paces: tuple[Pace, ...] = ()
    parts: int = 0
    group: Group | None = None
    in_flight: int = 0
    mirrors: bool = False
    stacking: Stacking | None = None
    depth: Depth | None = None
    skips: bool = False
    shares: Shares | None = None
    edges: bool = False
    descriptors: frozenset[str] = frozenset()
    bands: Bands | None = None
    residents: int = 0
    delays: Delays | None = None
    stages: int = 0

    @property
    def moves_programs(self) -> bool:
        """Whether the grid may differ from stock's."""
        rows = self.walk or self.spreads or self.parts or self.group

        return bool(rows or self.stacking or self.shares)

    @property
    def moves_rows(self) -> bool:
        return bool(self.paces or self.group)

    @property
    def follows_sizes(self) -> bool:
        """Whether it suits only calls of about one size, though its guard lets others through."""
        rows = len(self.walk) > 1 or self.copies or self.moves_rows or self.spreads

        forms = self.stacking or self.shares or self.descriptors or self.edges or self.stages

        return bool(rows or forms)

    def for_passes(self) -> Schedule:
        """Without what no pass reads, so that schedules that differ in it share a variant."""
        return replace(self, block_sizes=(), num_warps=0, num_stages=0, tiles=None)

    def tuners_part(self) -> Schedule:
        return Schedule(self.block_sizes, self.num_warps, self.num_stages, self.tiles, self.without)

    def as_tuned(self) -> Schedule:
        """The tuner's choices as users and the disk see them: several tiles are one block."""
        sizes = tuple((name, size * (self.tiles or 1)) for name, size in self.block_sizes)

        return Schedule(sizes, self.num_warps, self.num_stages, without=self.without)
