"""Chooses new tiles for a lane-wise kernel, where stock's cross memory or are too small."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from ninetoothed_spec.compiler.schedule import Axis
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.passes.lattice import Lattice

SMALL_TILE = 512
"""A GPU cannot start programs fast enough to fill its memory bus with smaller ones."""

SMALL_SQUARE = 1024
"""The rows of a smaller two-dim tile are too short for the memory bus."""

_ELEMENTS_PER_WARP, _MAX_GROWTH = 256, 4

# A shorter run of addresses wastes part of each memory transaction.
_LONG_RUN = 64

_Steps = Sequence[int]


def choose_walk(lattice: Lattice, workload: Workload) -> tuple[Axis, ...]:
    """No axes if stock's tiles will do."""
    extents = [extent.evaluate(workload.values) for extent in lattice.extents]
    forms = (
        form for _, form in sorted(lattice.forms.items(), key=lambda item: not item[0].is_store)
    )
    found = [form and [abs(step.evaluate(workload.values)) for step in form[0]] for form in forms]
    store, tensors = found[0], [steps for steps in found if steps]

    if not store or max(extents) == 1:
        return ()

    order = _fastest_first(store, extents)
    rival = next((t for t in tensors if t[order[0]] > t[_fastest_first(t, extents)[0]]), None)
    fastest = {_fastest_first(steps, extents)[0] for steps in (store, rival or store)}
    runs = [[d for d in digits if extents[d] > 1] for digits, _ in lattice.tiled]
    is_in_order = fastest <= {run[-1] for run in runs if run}
    area = math.prod(size for _, size in lattice.tiled)
    is_small = workload.is_large and area < SMALL_TILE and workload.tiles is None
    is_enlarged = is_small or (workload.tiles or 1) > 1
    filling = min(
        max(_ELEMENTS_PER_WARP * workload.num_warps, SMALL_TILE), _MAX_GROWTH * SMALL_TILE
    )
    area = _power_of_2(filling if is_small else area * (workload.tiles or 1))

    if rival is not None:
        least = SMALL_SQUARE if workload.tiles else max(SMALL_SQUARE, 2 * filling)

        if is_in_order and not is_enlarged:
            return ()

        return _two_dims(store, rival, tensors, extents, max(area, least))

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

    return sorted(digits, key=lambda digit: (not steps[digit] or extents[digit] == 1, steps[digit]))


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

            if digit in columns + rows or not (is_free or span(run) < _LONG_RUN):
                break

            run.append(digit)

    height = min(_power_of_2(span(rows)), _power_of_2(math.isqrt(area // 2)))
    width = min(_power_of_2(span(columns)), area // height)
    height = min(_power_of_2(span(rows)), area // width)
    rest = [digit for digit in orders[0] if digit not in columns + rows]
    # Where both runs are short, such as 3 by 3, further digits fill the tile.
    depth = min(_power_of_2(span(rest)), area // (height * width))
    axes = zip((rest, rows, columns), (depth, height, width))

    return tuple(_axis(digits, extents, size) for digits, size in axes if digits)


def _axis(fastest_first: Sequence[int], extents: Sequence[int], size: int) -> Axis:
    span = math.prod(extents[digit] for digit in fastest_first)

    return Axis(tuple(reversed(fastest_first)), size, span % size == 0)


def _power_of_2(number: int) -> int:
    return 1 << (number - 1).bit_length()
