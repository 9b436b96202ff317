"""Finds the elements of an output that no program writes, or that several write."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch

from ninetoothed_spec.findings.differences import (
    Difference,
    are_apart,
    find_difference,
    updated_atomically,
)
from ninetoothed_spec.findings.finding import Finding, Kind
from ninetoothed_spec.findings.footprint import Footprint
from ninetoothed_spec.findings.launch import Launch, is_arranged
from ninetoothed_spec.ir.expr import Const, Counter, Lane, Param, ProgramId, evaluate, walk
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.ir.statements import Access, Comparison
from ninetoothed_spec.memory import last_offset, overlap
from ninetoothed_spec.simulator.memory import Write
from ninetoothed_spec.simulator.tile import Array

_Pair = tuple[int, int]
"""Two programs, or one twice for two of its lanes."""

_LANE_BITS = 24

# Two programs may agree by chance.
_MAX_PAIRS = 6


def check_writes(launch: Launch) -> Iterator[Finding]:
    stores = list(dict.fromkeys(store.access for store in launch.stores if store.access))
    pairs: list[_Pair] = []
    is_known = not launch.effects.raw_writes

    for pointer in dict.fromkeys(store.pointer for store in stores):
        own = [store for store in stores if store.pointer == pointer]
        tensor, footprints = launch.tensor(pointer), [Footprint(launch, store) for store in own]

        if not all(footprint.is_known for footprint in footprints):
            is_known = False
        elif tensor.numel():
            is_meant_whole = _is_meant_whole(launch, own)
            lanes = launch.grid * sum(footprint.lanes for footprint in footprints)
            falls_short = lanes < tensor.numel() or _has_more_tiles(launch, own[0].argument)
            # Then the work is sure to find something.
            is_listed = lanes <= launch.effort.lanes or (is_meant_whole and falls_short)
            ranges = [range(launch.grid)] if is_listed else [range(p, p + 1) for p in launch.sample]
            writers, shared = _list_writers(tensor, footprints, ranges)
            pairs += shared

            if is_meant_whole and is_listed:
                yield from _unwritten(launch, own[0], writers)
            elif is_meant_whole:
                launch.effort.gaps["an output is too large to look for unwritten elements"] = None

    if not is_known:
        pairs += itertools.combinations_with_replacement(
            sorted({*launch.sample, *launch.telling}), 2
        )

    yield from _conflicts(launch, pairs)


def _list_writers(
    tensor: torch.Tensor, footprints: list[Footprint], ranges: list[range]
) -> tuple[Array, list[_Pair]]:
    """For each element, 0 or a ticket of a lane that writes it. And programs that share one."""
    tickets = np.zeros(last_offset(tensor) + 1, np.int64)
    pairs: dict[_Pair, None] = {}

    for footprint, each in itertools.product(footprints, ranges):
        for programs, offsets in footprint.lanes_in(each):
            own = (programs << _LANE_BITS) + np.arange(1, len(programs) + 1)
            earlier = tickets[offsets]
            tickets[offsets] = own
            is_other = (earlier > 0) & (earlier >> _LANE_BITS != programs)
            rivals = np.where(is_other, earlier, tickets[offsets])

            if len(pairs) < _MAX_PAIRS and (places := np.flatnonzero(rivals != own)).size:
                spread = places[np.linspace(0, places.size - 1, _MAX_PAIRS).astype(int)]
                both = (rivals[spread] >> _LANE_BITS).tolist(), programs[spread].tolist()
                pairs |= dict.fromkeys(zip(map(min, *both), map(max, *both)))

    strides = [stride * tickets.itemsize for stride in tensor.stride()]

    return np.lib.stride_tricks.as_strided(tickets, tensor.shape, strides), list(pairs)


def _is_meant_whole(launch: Launch, stores: list[Access]) -> bool:
    """An author who picks elements, by a slice or by a number that is passed, means only those."""
    name, pointer = stores[0].argument, stores[0].pointer
    tensor, parameters = launch.tensor(pointer), launch.kernel.signature.parameters
    others = (launch.values[other] for other in launch.effects.writes - {pointer})
    lefts = (t.left for store in stores for t in store.terms if isinstance(t, Comparison))
    fixed = (left for left in lefts if left.kinds.isdisjoint((ProgramId, Lane, Counter)))
    chosen = (e for e in walk(fixed) if isinstance(e, Param))

    return (
        (_has_more_tiles(launch, name) or not launch.arguments[name].is_selective)
        and not (pointer in launch.effects.reads and all(_picks_a_tile(launch, s) for s in stores))
        and pointer not in launch.effects.raw_writes
        and not launch.effects.writes_anywhere
        and all(map(is_arranged, stores))
        and not any(parameters[e.name].role is Role.SCALAR for e in chosen)
        and (tensor.is_meta or not any(o.numel() and overlap(tensor, o) for o in others))
    )


def _picks_a_tile(launch: Launch, store: Access) -> bool:
    """As ``x[0]`` does, to update a part of a tensor in place."""
    bounds = (t for t in store.terms if isinstance(t, Comparison) and t.is_upper)

    return not _has_more_tiles(launch, store.argument) and any(
        isinstance(term.left, Const) and (evaluate(term.right, launch.values) or 0) > 1
        for term in bounds
    )


def _has_more_tiles(launch: Launch, name: str) -> bool:
    return math.prod(launch.outer(name)) > launch.grid


def _unwritten(launch: Launch, store: Access, writers: Array) -> Iterator[Finding]:
    name, tensor = store.argument, launch.tensor(store.pointer)
    tiles, is_missed = math.prod(launch.outer(name)), writers == 0

    if not (count := int(is_missed.sum())):
        return

    # Of the gaps that a slice leaves, the last ones are those of the missing tiles.
    is_selective = launch.arguments[name].is_selective
    place = is_missed.size - 1 if is_selective else int(is_missed.argmax())
    index = np.unravel_index(place, writers.shape)
    element = launch.element(store.pointer, int(np.dot(index, tensor.stride())))

    if tiles > launch.grid:
        cause = f"`{name}` has {tiles} tiles, but `{launch.first}` gives {launch.grid} programs"
        change = (
            f"Only the first argument sets the grid. Put `{name}` first, or give "
            f"`{launch.first}` the outer shape {launch.outer(name)}"
        )
    else:
        cause = "No tile that the application stores holds them"
        change = (
            f"Store every tile of `{name}`, and tile it without gaps: no `floor_mode`, and no "
            "stride over the tile's size"
        )

    yield launch.finding(
        Kind.UNWRITTEN,
        name,
        element,
        not is_selective,
        f"No program writes {count} of the {tensor.numel()} elements of `{name}`, such as "
        f"{element}. {cause}",
        change,
    )


def _conflicts(launch: Launch, pairs: Iterable[_Pair]) -> Iterator[Finding]:
    found: set[str] = set()

    def conflict(difference: Difference, who: str) -> Finding:
        name, element = launch.label(difference.pointer), launch.element(*difference[:2])
        found.add(difference.pointer)

        return launch.finding(
            Kind.WRITE_CONFLICT,
            name,
            element,
            True,
            f"{who} both write {element}, with {' and '.join(difference.numbers)}. On a GPU "
            "either may stay",
            f"Give each its own elements of `{name}`, with no `expand` and no overlapping tiles, "
            "or combine their values in a reduction or with `atomic_add`",
        )

    for pair in pairs:
        runs = [run for _, run in launch.each(pair)]

        # An index from an unset fill is a finding of its own.
        if any(write.is_misplaced for run in runs for write in run.writes):
            continue

        if len(runs) == len(pair) and pair[0] != pair[1]:
            if difference := find_difference(runs[0], runs[1], found | updated_atomically(*runs)):
                yield conflict(difference, f"Programs {pair[0]} and {pair[1]}")
        elif runs:
            for write in runs[0].writes:
                if write.pointer not in found and (difference := _between_lanes(write)):
                    yield conflict(difference, f"Two lanes of program {pair[0]}")


def _between_lanes(write: Write) -> Difference | None:
    order = np.argsort(write.offsets, kind="stable")
    offsets, values = write.offsets[order], write.values[order]
    repeats = np.flatnonzero(offsets[1:] == offsets[:-1])
    apart = repeats[are_apart(values[repeats], values[repeats + 1])]

    if not apart.size:
        return None

    return Difference(write.pointer, int(offsets[apart[0]]), *values[apart[0] :][:2].tolist())
