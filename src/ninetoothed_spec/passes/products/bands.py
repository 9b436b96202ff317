"""Starts the programs band by band, so that those which run together share operands in the cache.

Where a program's loop grows with its column, each band starts with its longest programs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from ninetoothed_spec.arith.polynomial import Polynomial, Variable, product
from ninetoothed_spec.compiler.schedule import Bands as Choice
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dots import dot_operands
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.kernel import Kernel, Turns
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.obstacles import require_at_most
from ninetoothed_spec.passes.products.findings import finder, is_large_product, missed
from ninetoothed_spec.passes.products.form import product_loops
from ninetoothed_spec.passes.products.independence import program_in, with_radices
from ninetoothed_spec.passes.products.masks import last_steps
from ninetoothed_spec.passes.products.readable import readable
from ninetoothed_spec.passes.products.sizes import count_steps, step_bytes
from ninetoothed_spec.passes.programs import grid_of
from ninetoothed_spec.passes.samples import step_of
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

BAND_ROWS = 16
"""With so many, the programs that run together on a large GPU cover about a square."""

MIN_COLUMNS = 9
"""Fewer make a band of stock's order already."""

MIN_ROW_BYTES = 2**24
"""If a row of tiles loads less, the cache keeps it for the next row in any order."""

_MAX_TILES = 2**26


@dataclass(frozen=True)
class Bands(Pass):
    name: str = "bands"

    field = "bands"

    def options(self, variant: Variant, call: Workload) -> Options:
        if not is_large_product(variant, call) or call.chosen.shares:
            return (), ()

        if isinstance(found := _find(variant, call), str):
            needs = "programs that write different elements"

            return missed(self.name, "the programs keep their order", found, needs)

        counts = [radix.evaluate(call.values) for radix in found.radices]
        steps = (count_steps(loop, call) or _MAX_TILES for loop in product_loops(variant.kernel))
        run, choices, loaded = 1, list[Choice](), sum(steps) * step_bytes(variant)

        for digit, count in reversed(list(enumerate(counts))):
            moves, grows = (
                [step_of(value, call.values, found.program, run) for value in values]
                for values in (found.offsets, found.lengths)
            )

            if count > 1 and any(step > 0 for step in grows):
                choices.insert(0, Choice(digit, BAND_ROWS, is_reversed=True))
            elif run == 1 and digit and count >= MIN_COLUMNS and any(moves) and not all(moves):
                choices += [Choice(digit, BAND_ROWS)] * (count * loaded >= MIN_ROW_BYTES)

            run *= count

        return choices * (run > call.device.multiprocessors), ()

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        """A program takes as long in any order."""
        return []

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if (bands := facts.schedule.bands) is None:
            return kernel, []

        kernel = _checked(kernel, facts)
        columns, *faster = (kernel.radices or ())[bands.digit :]
        turns = Turns(grid_of(kernel, facts), bands, columns, product(faster))
        reason = f"the programs start in bands of {bands.rows} rows"

        return replace(kernel, turns=turns), [
            Remark(self.name, True, reason + ", the longest first" * bands.is_reversed)
        ]


class _Found(NamedTuple):
    """:param lengths: Values that grow with a program's number of steps."""

    radices: tuple[Polynomial, ...]
    program: Variable | None
    offsets: list[Polynomial]
    lengths: list[Polynomial]


def _checked(kernel: Kernel, facts: Facts) -> Kernel:
    kernel = with_radices(readable(kernel, facts), facts)
    require_at_most(grid_of(kernel, facts), _MAX_TILES, facts)

    return kernel


@finder("bands")
def _find(kernel: Kernel, facts: Facts) -> _Found:
    kernel = _checked(kernel, facts)
    loops = product_loops(kernel)
    offsets = (load.offset for loop in loops for load in dot_operands(loop))
    ends_early = [
        loop
        for loop in loops
        if facts.schedule.skips
        or not (loop.statement.counter and loop.statement.counter.reaches_stop)
    ]

    return _Found(
        kernel.radices or (),
        program_in(kernel),
        [offset.value for offset in offsets if isinstance(offset, Normal)],
        [end for loop in ends_early for end in last_steps(loop, facts)],
    )
