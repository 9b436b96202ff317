"""Compares what two simulations stored."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from ninetoothed_spec.simulator.simulation import Simulation
from ninetoothed_spec.simulator.tile import Array

# Far above float64's rounding, and below that of every type that a kernel stores.
_TOLERANCE = 1e-7


class Difference(NamedTuple):
    pointer: str
    offset: int
    first: float
    second: float

    @property
    def numbers(self) -> tuple[str, str]:
        """With the digits that it takes to tell them apart."""
        pairs = ((f"{self.first:.{n}g}", f"{self.second:.{n}g}") for n in (4, 7, 10, 19))

        return next(pair for pair in pairs if pair[0] != pair[1])


def are_apart(first: Array, second: Array) -> Array:
    if first.dtype.kind != "f":
        return np.asarray(first != second)

    typical = np.median(sizes) if (sizes := abs(second[np.isfinite(second)])).size else 0

    return ~np.isclose(first, second, _TOLERANCE, _TOLERANCE * typical, equal_nan=True)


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


def updated_atomically(*simulations: Simulation) -> set[str]:
    return {write.pointer for each in simulations for write in each.writes if write.is_atomic}
