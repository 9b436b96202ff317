"""Finds a result that depends on which block sizes the tuner chooses."""

from __future__ import annotations

from collections.abc import Iterator

from ninetoothed_spec.findings.differences import Difference, find_difference, updated_atomically
from ninetoothed_spec.findings.finding import Finding, Kind
from ninetoothed_spec.findings.launch import Launch
from ninetoothed_spec.simulator.lanewise import RANDOM

_MAX_WHOLE_GRID = 256


def check_block_sizes(launch: Launch, other: Launch) -> Iterator[Finding]:
    if difference := next(filter(None, _differences(launch, other)), None):
        element, numbers = launch.element(*difference[:2]), difference.numbers
        is_random = not launch.operations.isdisjoint(RANDOM)

        yield launch.finding(
            Kind.BLOCK_SIZE,
            launch.label(difference.pointer),
            element,
            not is_random,
            f"{element} is {numbers[0]} with {_listed(launch)}, and {numbers[1]} with "
            f"{_listed(other)}. That is no rounding, and the tuner may choose either"
            + ". The simulation has random numbers of its own"
            * is_random,
            "Keep the result free of the tile: reduce over all tiles of a dim, and take sizes and "
            "positions from `.source.shape` and `.offsets()`. If the tile is part of the "
            "operator, give its size as an integer",
        )


def _differences(*launches: Launch) -> Iterator[Difference | None]:
    """The first programs of two grids store some of the same elements, and so do the last."""
    grids = [each.grid for each in launches]
    atomic: set[str] = set()
    # A tile that is right at the start may be wrong after it.
    second = [min(1, grid - 1) * (grid == max(grids)) for grid in grids]
    alike = [[program] * 2 for program in launches[0].telling if grids[0] == grids[1]]

    for programs in ([grid - 1 for grid in grids], [0, 0], second, *alike):
        ours, theirs = (each.simulate([program]) for each, program in zip(launches, programs))

        if ours is None or theirs is None:
            return

        atomic |= updated_atomically(ours, theirs)

        yield find_difference(ours, theirs, atomic)

    if atomic and max(grids) <= _MAX_WHOLE_GRID:
        whole, other = (each.simulate(range(each.grid)) for each in launches)

        yield find_difference(whole, other) if whole and other else None


def _listed(launch: Launch) -> str:
    return ", ".join(f"{name} = {size}" for name, size in launch.block_sizes.items())
