"""Compares what two simulations stored."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from ninetoothed_spec.simulator.simulation import Simulation
from ninetoothed_spec.simulator.tile import Array

# A difference below these is rounding in float32, or what a sum that cancels leaves in float64.
_TOLERANCE, _NOISE = 1e-5, 1e-11


class Difference(NamedTuple):
    """A value is ``None`` if that simulation did not write the element."""

    pointer: str
    offset: int
    first: float | None
    second: float | None

    @property
    def numbers(self) -> tuple[str, ...]:
        """With the digits that it takes to tell them apart."""
        values = (self.first, self.second)
        pairs = (
            tuple("unwritten" if value is None else f"{value:.{digits}g}" for value in values)
            for digits in (4, 7, 10, 19)
        )

        return next((pair for pair in pairs if pair[0] != pair[1]), tuple(map(str, values)))


def are_apart(first: Array, second: Array) -> Array:
    if first.dtype.kind != "f":
        return np.asarray(first != second)

    typical = np.median(sizes) if (sizes := abs(second[np.isfinite(second)])).size else 0

    return ~np.isclose(first, second, _TOLERANCE, _TOLERANCE * typical + _NOISE, equal_nan=True)


def find_difference(
    first: Simulation, second: Simulation, ignored: Container[str] = ()
) -> Difference | None:
    """Among the elements that both wrote."""
    for pointer, (offsets, values) in first.results.items():
        if pointer in second.results and pointer not in ignored:
            others, other_values = second.results[pointer]
            shared, ours, theirs = np.intersect1d(offsets, others, True, return_indices=True)
            pair = values[ours], other_values[theirs]

            if (places := np.flatnonzero(are_apart(*pair))).size:
                return Difference(pointer, *(each[places[0]].item() for each in (shared, *pair)))

    return None


def find_change(first: Simulation, second: Simulation) -> Difference | None:
    """Between two runs of the same programs, where it also counts which elements they write."""
    if difference := find_difference(first, second):
        return difference

    for run, other in ((first, second), (second, first)):
        for pointer, (offsets, values) in run.results.items():
            others = other.results[pointer][0] if pointer in other.results else ()

            if (places := np.flatnonzero(~np.isin(offsets, others, assume_unique=True))).size:
                value = values[places[0]].item()
                pair = (value, None) if run is first else (None, value)

                return Difference(pointer, int(offsets[places[0]]), *pair)

    return None


def updated_atomically(*simulations: Simulation) -> set[str]:
    return {write.pointer for each in simulations for write in each.writes if write.is_atomic}
