"""How far one result is from another."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import torch

# Keeps a relative error finite where the expected value is zero.
_FLOOR = 1e-7

_ROUNDINGS = 8

_FINEST_TOLERANCE = 1e-4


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

    return max([_FINEST_TOLERANCE, *(_ROUNDINGS * torch.finfo(dtype).eps for dtype in floats)])


def distance(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> Distance:
    """An error counts against the element plus a typical one, since sums cancel."""
    ours, theirs = actual.double(), expected.double()
    is_finite = ours.isfinite() & theirs.isfinite()
    sizes = theirs[is_finite].abs()
    errors = (ours - theirs)[is_finite].abs() / (sizes + _FLOOR)
    typical = float(sizes[sizes > 0].median().nan_to_num()) if len(sizes) else 0.0

    if actual.is_floating_point():
        close = torch.isclose(ours, theirs, tolerance, tolerance * typical, equal_nan=True)
    else:
        close = actual == expected

    mere, mare = (float(errors.mean()), float(errors.max())) if len(errors) else (0.0, 0.0)

    return Distance(mere, mare, int(close.logical_not().sum()))
