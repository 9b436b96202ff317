"""The numbers of a call, from which the passes offer their choices."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ninetoothed_spec.compiler.device import UNKNOWN_DEVICE, Device
from ninetoothed_spec.compiler.schedule import Schedule

LARGE_CALL = 2**20
"""With fewer elements in each tensor, the launch takes longer than the kernel."""

LONG_PRODUCT_SHARE, LONG_PRODUCT_RATIO = 64, 16
"""A product is large from this share of that, if it reads so many times what it writes."""


@dataclass(frozen=True)
class Workload:
    """:param values: What the parameters of a program's formulas stand for.
    :param tiles: As in a schedule.
    :param may_regroup: Whether an accumulation may take its terms in another order.
    :param chosen: The schedule with the choices that the passes have made so far.
    :param is_example: Whether it stands for calls to come, and need not pass a guard itself.
    :param changing: The sizes and strides that keep taking new values.
    """

    values: Mapping[str, int]
    num_warps: int
    is_large: bool
    tiles: int | None = None
    may_regroup: bool = False
    num_stages: int = 1
    device: Device = UNKNOWN_DEVICE
    chosen: Schedule = field(default_factory=Schedule)
    is_example: bool = False
    changing: frozenset[str] = frozenset()

    @property
    def threads(self) -> int:
        return self.num_warps * self.device.warp_size
