"""Chooses new tiles for a lane-wise kernel, where stock's are too small or against memory order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from ninetoothed_spec.compiler.schedule import Axis
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.passes.lattice import Lattice
from ninetoothed_spec.passes.radices import power_of_2
from ninetoothed_spec.passes.slopes import slopes_of

SMALL_TILE = 512
"""A GPU cannot start programs fast enough to fill its memory bus with smaller ones."""

SMALL_SQUARE = 1024
"""The rows of a smaller two-dim tile are too short for the memory bus."""

_ELEMENTS_PER_WARP, _MAX_GROWTH = 256, 4

# A shorter run of addresses wastes part of each memory transaction.
_LONG_RUN = 64

# Ragged rows below these lengths are flattened, in a transposing copy and in a gather.
_SHORT_ROW, _LONG_ROW = 512, 2**16

# A thread that holds several rows shares the arithmetic on their columns.
_ROWS = 4

# The share of a row's length that may be added in masked lanes.
_IDLE = 0.2

_Steps = Sequence[int]


def choose_walk(lattice: Lattice, workload: Workload) -> tuple[Axis, ...]:
    """No axes if stock's tiles will do."""
    extents = [extent.evaluate(workload.values) for extent in lattice.extents]
    accesses = sorted(lattice.accesses, key=lambda access: not access.is_store)

    if not lattice.forms[accesses[0]] or max(extents, default=1) == 1:
        return ()

    slopes = [slopes_of(access, lattice, workload.values) for access in accesses]
    store, *_ = tensors = [[abs(step) for step in steps] for steps in slopes]
    order = _fastest_first(store, extents)
    rival = next((steps for steps in tensors if _crosses(steps, order, extents)), None)
    fastest = {_fastest_first(steps, extents)[0] for steps in (store, rival or store)}
    runs = [[d for d in digits if extents[d] > 1] for digits, _ in lattice.tiled]
    is_in_order = fastest <= {run[-1] for run in runs if run} and not lattice.is_recast
    area = math.prod(size for _, size in lattice.tiled)
    filling = min(
        max(_ELEMENTS_PER_WARP * workload.num_warps, SMALL_TILE), _MAX_GROWTH * SMALL_TILE
    )
    # Such addresses cost divisions or single loads, so a thread needs more elements.
    is_irregular = not all(lattice.forms.values()) or min(map(min, slopes)) < 0
    least = filling if is_irregular else SMALL_TILE
    is_small = workload.is_large and area < least and workload.tiles is None
    is_enlarged = is_small or (workload.tiles or 1) > 1
    area = power_of_2(filling if is_small else area * (workload.tiles or 1))
    is_free = workload.is_large and workload.tiles is None

    if is_free and lattice.is_recast:
        area = min(area, 2 * filling)

    if rival is not None:
        least = SMALL_SQUARE if workload.tiles else max(SMALL_SQUARE, 2 * filling)

        if is_in_order and not is_enlarged:
            return ()

        return _two_dims(store, rival, tensors, extents, max(area, least))

    if lattice.gathers and area > 1 and (workload.is_large or not is_in_order):
        return _rows(order, tensors, extents, 2 * filling if is_free else area)

    is_dense = all(_is_dense(steps, extents, order) for steps in tensors)
    # Flattened in the output's order, the digits need no division and no row is ragged.
    simplifies = is_dense and (
        any(run != sorted(run, key=order.index, reverse=True) for run in runs)
        or (
            workload.is_large
            and len(runs[0] if runs else ()) < len(order)
            and extents[order[0]] % ALIGNMENT
        )
    )

    if is_in_order and not is_enlarged and not simplifies:
        return ()

    return (_axis(order, extents, area),) if area > 1 else ()


def _fastest_first(steps: _Steps, extents: Sequence[int]) -> list[int]:
    """The digits by how far they move the address. Those that do not move it come last."""
    digits = range(len(steps) - 1, -1, -1)

    return sorted(digits, key=lambda d: (not steps[d] or extents[d] == 1, steps[d], -extents[d]))


def _crosses(steps: _Steps, order: Sequence[int], extents: Sequence[int]) -> bool:
    """Whether a tensor's memory runs along another digit than the output's.

    Overlapping windows run along two, and the longer one counts if the other is short.
    """
    theirs, ours = _fastest_first(steps, extents)[0], order[0]
    is_tied = theirs != ours and steps[ours] == steps[theirs] > 0

    return steps[ours] > steps[theirs] or (is_tied and extents[ours] < ALIGNMENT)


def _rows(
    order: Sequence[int], tensors: Sequence[_Steps], extents: Sequence[int], area: int
) -> tuple[Axis, ...]:
    """Several rows a program, so that each loads and checks its index from data once."""
    columns = list(order[:1])

    for digit in order[1:]:
        is_free = all(_is_dense(steps, extents, [columns[-1], digit]) for steps in tensors)

        if not is_free and math.prod(extents[d] for d in columns) >= ALIGNMENT:
            break

        columns.append(digit)

    rows, span = order[len(columns) :], math.prod(extents[digit] for digit in columns)

    # Flat, the stores are vectors, and so are the loads once `constants` shows an even length.
    # An index from data in each column is better shared among rows.
    is_ragged = span % ALIGNMENT and span < _LONG_ROW
    has_runs = sum(1 for steps in tensors if steps[order[0]]) > 1

    if not rows or (is_ragged and has_runs):
        return (_axis(order, extents, area),)

    width = _snug(span, max(area // _ROWS, min(area, _LONG_RUN)))
    height = min(power_of_2(math.prod(extents[digit] for digit in rows)), area // width)

    return _axis(rows, extents, height), _axis(columns, extents, width)


def _snug(span: int, most: int) -> int:
    """The widest tile that leaves few lanes idle at the end of a row."""
    width = min(power_of_2(span), most)

    while width > 2 * _LONG_RUN and -span % width > span * _IDLE:
        width //= 2

    return width


def _is_dense(steps: _Steps, extents: Sequence[int], digits: Sequence[int]) -> bool:
    return all(steps[b] == steps[a] * extents[a] for a, b in itertools.pairwise(digits))


def _two_dims(
    store: _Steps, rival: _Steps, tensors: Sequence[_Steps], extents: Sequence[int], area: int
) -> tuple[Axis, ...]:
    """Columns along the output's memory, rows along the rival's, and the rest over the grid."""
    orders = [_fastest_first(steps, extents) for steps in (store, rival)]
    columns, rows = runs = [order[:1] for order in orders]

    def span(run: Sequence[int]) -> int:
        return math.prod(extents[digit] for digit in run)

    for run, order in zip(runs, orders):
        for digit in order[1:]:
            is_free = all(_is_dense(steps, extents, [run[-1], digit]) for steps in tensors)

            # Flattened with the next digit, ragged rows of the output leave no lanes idle.
            is_ragged = run is columns and span(run) % ALIGNMENT and span(run) < _SHORT_ROW
            is_free |= bool(is_ragged) and _is_dense(store, extents, [run[-1], digit])

            if digit in columns + rows or not (is_free or span(run) < _LONG_RUN):
                break

            run.append(digit)

    height = _snug(span(rows), power_of_2(math.isqrt(area // 2)))
    width = min(power_of_2(span(columns)), area // height)
    height = min(power_of_2(span(rows)), area // width)
    rest = [digit for digit in orders[0] if digit not in columns + rows]
    # Where both runs are short, such as 3 by 3, further digits fill the tile.
    depth = min(power_of_2(span(rest)), area // (height * width))
    axes = zip((rest, rows, columns), (depth, height, width))

    return tuple(_axis(digits, extents, size) for digits, size in axes if digits)


def _axis(fastest_first: Sequence[int], extents: Sequence[int], size: int) -> Axis:
    span = math.prod(extents[digit] for digit in fastest_first)

    return Axis(tuple(reversed(fastest_first)), size, span % size == 0)
