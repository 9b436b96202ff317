"""What a variant is selected for, and the outcome."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ninetoothed_spec.guards.predicates import Gap
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.staging import Padded
from ninetoothed_spec.compiler.build import Variant


class Occasion(enum.Enum):
    RARE = enum.auto()
    RECURRING = enum.auto()
    TUNING = enum.auto()
    """A configuration is timed as it will run once the layout recurs."""


@dataclass(frozen=True)
class Selection:
    """:param variant: ``None`` for the stock kernel.
    :param hit: Whether the variant is a fast path, not only stock with wider indices.
    :param gaps: What the variant needs of the addresses, which a layout does not hold.
    :param missed_gaps: What a faster variant needs of them, and this call lacked.
    :param padded: The operands that the variant takes copies of.
    :param unpadded: The selection that needs no copies.
    :param awaits_constants: Whether the layout gets another variant if it recurs.
    """

    variant: Variant | None
    hit: bool
    hint: TilingHint
    remarks: tuple[Remark, ...]
    gaps: tuple[Gap, ...] = ()
    missed_gaps: tuple[Gap, ...] = ()
    padded: tuple[Padded, ...] = ()
    unpadded: Selection | None = None
    awaits_constants: bool = False


class Attempt(NamedTuple):
    """A call under one configuration.

    :param values: Every parameter of the stock kernel, tuned ones included.
    :param tiles: How many tiles a program takes, if the tuner decides that.
    """

    values: Mapping[str, Any]
    grid: int
    num_warps: int
    tiles: int | None
    occasion: Occasion


def stock_selection(hint: TilingHint | None, reason: str, needs: str | None = None) -> Selection:
    return Selection(None, False, hint or TilingHint(), (Remark("guard", False, reason, needs),))
