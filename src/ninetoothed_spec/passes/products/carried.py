"""The locals that a product's loop carries from step to step."""

from __future__ import annotations

from typing import NamedTuple

from ninetoothed_spec.ir.flow import Step, Value
from ninetoothed_spec.passes.obstacles import ObstacleError

VIEWS = ("getitem", "expand_dims", "to_tensor")
"""The operations that change no element."""


class Carried(NamedTuple):
    """A local that each step leaves for the next."""

    name: str
    value: Value
    first: Value
    next: Value

    @property
    def rival(self) -> Value | None:
        """For a running maximum, what each step compares it with."""
        if self.next.calls("maximum") and len(self.next.inputs) == 2:
            others = [operand for operand in self.next.operands if operand is not self.value]

            return others[0] if len(others) == 1 else None

        return None


def carried_by(loop: Step) -> list[Carried]:
    for merge in (merge for merge in loop.merges if len(merge.value.operands) != 2):
        raise ObstacleError(f"`{merge.name}` has no value before the loop")

    return [Carried(merge.name, merge.value, *merge.value.operands) for merge in loop.merges]


def peak_among(carried: list[Carried]) -> Carried | None:
    peaks = [each for each in carried if each.rival]

    if len(peaks) > 1:
        raise ObstacleError("it has two running maxima")

    return peaks[0] if peaks else None


def unviewed(value: Value) -> Value:
    return unviewed(value.operands[0]) if value.calls(*VIEWS) and value.shape is not None else value


def is_conversion(value: Value) -> bool:
    """A cast that keeps the number, but for rounding."""
    return value.calls("cast") and len(value.operands) == 2 and "bitcast" not in value.options
