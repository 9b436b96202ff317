"""The passes, in order."""

from __future__ import annotations

from typing import Protocol

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.passes.broadcast import Broadcast
from ninetoothed_spec.passes.cleanup import Cleanup
from ninetoothed_spec.passes.conditions import Conditions
from ninetoothed_spec.passes.contiguous import Contiguous
from ninetoothed_spec.passes.divisible import Divisible
from ninetoothed_spec.passes.forward import Forward
from ninetoothed_spec.passes.loops import Loops
from ninetoothed_spec.passes.order import Order
from ninetoothed_spec.passes.prefetch import Prefetch
from ninetoothed_spec.passes.realign import Realign
from ninetoothed_spec.passes.reciprocals import Reciprocals
from ninetoothed_spec.passes.retile import Retile
from ninetoothed_spec.passes.tails import Tails
from ninetoothed_spec.remarks import Remark


class Pass(Protocol):
    @property
    def name(self) -> str: ...

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]: ...


PIPELINE: tuple[Pass, ...] = (
    *(Retile(), Contiguous(), Divisible(), Conditions(), Tails()),
    *(Realign(), Loops(), Prefetch(), Forward(), Broadcast(), Reciprocals(), Cleanup()),
    # Last, so that it orders the accesses as the others have left them.
    Order(),
)
