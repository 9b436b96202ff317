"""How a pass refuses a kernel."""

from __future__ import annotations

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.guards.facts import Facts


class ObstacleError(Exception):
    """Says why a rewrite cannot be shown to be right."""


def require_at_most(value: Polynomial, limit: int, facts: Facts) -> None:
    if not facts.require(Polynomial.of(limit) - value):
        raise ObstacleError(f"a row or a grid is longer than {limit}")
