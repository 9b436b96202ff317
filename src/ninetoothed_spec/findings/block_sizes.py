"""Finds a result that depends on which block sizes the tuner chooses."""

from __future__ import annotations

from collections.abc import Iterator

from ninetoothed_spec.findings.differences import Difference, find_difference, updated_atomically
from ninetoothed_spec.findings.finding import Finding, Kind
from ninetoothed_spec.findings.launch import Launch

_MAX_WHOLE_GRID = 256


def check_block_sizes(launch: Launch, other: Launch) -> Iterator[Finding]:
    if difference := next(filter(None, _differences(launch, other)), None):
        element, numbers = launch.element(*difference[:2]), difference.numbers

        yield launch.finding(
            Kind.BLOCK_SIZE,
            launch.label(difference.pointer),
            element,
            True,
            f"{element} is {numbers[0]} with {_listed(launch)}, and {numbers[1]} with "
            f"{_listed(other)}. That is no rounding, and the tuner may choose either",
            "Keep the result free of the tile: reduce over all tiles of a dim, and take sizes and "
            "positions from `.source.shape` and `.offsets()`. If the tile is part of the "
            "operator, give its size as an integer",
        )


def _differences(*launches: Launch) -> Iterator[Difference | None]:
    """The first programs of two grids store some of the same elements, and so do the last."""
    atomic: set[str] = set()

    for ours, theirs in zip(*(each.each([each.grid - 1, 0]) for each in launches)):
        atomic |= updated_atomically(ours[1], theirs[1])

        yield find_difference(ours[1], theirs[1], atomic)

    # A tile that is right at the start may be wrong after it.
    second = [
        min(1, each.grid - 1) * (each.grid >= max(e.grid for e in launches)) for each in launches
    ]

    for ours, theirs in zip(*(each.each([program]) for each, program in zip(launches, second))):
        yield find_difference(ours[1], theirs[1], atomic)

    if atomic and max(each.grid for each in launches) <= _MAX_WHOLE_GRID:
        whole, other = (each.simulate(range(each.grid)) for each in launches)

        yield find_difference(whole, other) if whole and other else None


def _listed(launch: Launch) -> str:
    return ", ".join(f"{name} = {size}" for name, size in launch.block_sizes.items())
