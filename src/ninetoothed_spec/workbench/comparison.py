"""How far one result is from another."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch

# Keeps a relative error finite where the expected value is zero.
_FLOOR = 1e-7

_ROUNDINGS = 8

_FINEST_TOLERANCE, _COARSEST_TOLERANCE = 1e-4, 1 / 16


class Distance(NamedTuple):
    """:param mere: The mean relative error, over the elements that are finite in both.
    :param mare: The maximum relative error over those.
    :param wrong: How many elements are outside the tolerance.
    """

    mere: float
    mare: float
    wrong: int


def tolerance_for(dtypes: Iterable[torch.dtype], has_products: bool) -> float:
    """A few roundings in the coarsest type. A GPU multiplies float32 with float16's bits."""
    floats = [
        dtype for dtype in (*dtypes, *[torch.float16] * has_products) if dtype.is_floating_point
    ]

    epsilon = max((torch.finfo(dtype).eps for dtype in floats), default=0.0)

    return max(_FINEST_TOLERANCE, epsilon, min(_ROUNDINGS * epsilon, _COARSEST_TOLERANCE))


def distance(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> Distance:
    """An error counts against the element plus a typical one, since sums cancel."""
    ours, theirs = actual.double(), expected.double()
    is_finite = ours.isfinite() & theirs.isfinite()
    errors = (ours - theirs)[is_finite].abs() / (theirs[is_finite].abs() + _FLOOR)
    mere, mare = (float(errors.mean()), float(errors.max())) if len(errors) else (0.0, 0.0)

    return Distance(mere, mare, int(_is_wrong(actual, expected, tolerance).sum()))


def worst_errors(distances: Collection[Distance]) -> dict[str, float]:
    """As the commands' JSON has them."""
    return {
        "mere": max((each.mere for each in distances), default=0.0),
        "mare": max((each.mare for each in distances), default=0.0),
    }


def worst_element(
    actual: torch.Tensor, expected: torch.Tensor, tolerance: float
) -> tuple[int, ...]:
    """The index of the wrong element that is furthest off."""
    gaps = (actual.double() - expected.double()).abs().nan_to_num(torch.inf, torch.inf)
    place = torch.where(_is_wrong(actual, expected, tolerance), gaps, -1).argmax()

    return tuple(map(int, torch.unravel_index(place, actual.shape)))


def _is_wrong(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> torch.Tensor:
    if not actual.is_floating_point():
        return actual != expected

    ours, theirs = actual.double(), expected.double()
    sizes = theirs[ours.isfinite() & theirs.isfinite()].abs()
    typical = max(_typical(sizes[sizes > 0]), torch.finfo(actual.dtype).smallest_normal)

    return ~torch.isclose(ours, theirs, tolerance, tolerance * typical, equal_nan=True)


def _typical(sizes: torch.Tensor) -> float:
    """The median, leaving out huge values that only stand for "masked"."""
    if not len(sizes):
        return 0.0

    low = sizes.sort().values[len(sizes) // 10]

    return float(sizes[sizes <= low * 1000].median())
