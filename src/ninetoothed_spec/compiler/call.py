"""One call of a JIT kernel, as the stock launcher binds it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from ninetoothed_spec.compiler import workload
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.formulas import PROGRAMS, last_of
from ninetoothed_spec.ir.signature import Role, Signature
from ninetoothed_spec.memory import address_of, last_offset


@dataclass(frozen=True)
class Call:
    """:param arguments: The launcher's arguments, in order.
    :param values: The stock kernel's arguments by name, less the tuned ones.
    :param grid: Gives the grid for some tuned block sizes.
    """

    signature: Signature
    arguments: tuple[Any, ...]
    values: Mapping[str, Any]
    grid: Callable[[Mapping[str, int]], tuple[int]]

    def named(self, schedule: Schedule) -> dict[str, Any]:
        """Every parameter of the stock kernel."""
        return {**self.values, **dict(schedule.block_sizes)}

    def programs(self, schedule: Schedule) -> int:
        """How many stock would start."""
        return self.grid(dict(schedule.block_sizes))[0]

    def numbers(self, schedule: Schedule) -> dict[str, Any]:
        """What the parameters of a program's formulas stand for."""
        if (numbers := self._numbers.get(schedule.block_sizes)) is None:
            numbers = {**self.named(schedule), **self._places, PROGRAMS: self.programs(schedule)}
            self._numbers[schedule.block_sizes] = numbers

        return dict(numbers)

    @cached_property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: self.values[name] for name in self.signature.with_role(Role.POINTER)}

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """With what the launcher derives from them, such as a jagged tensor's longest row."""
        return tuple(
            map(self.values.__getitem__, self.signature.with_role(Role.SIZE, Role.DERIVED))
        )

    @property
    def is_large(self) -> bool:
        return any(tensor.numel() >= workload.LARGE_CALL for tensor in self.tensors.values())

    def is_long_product(self, written: Collection[str]) -> bool:
        """In decoding, few programs run long loops over operands that are not large."""
        counts = {n: tensor.numel() for n, tensor in self.tensors.items() if not tensor.is_meta}
        stored = max((counts.get(name, 0) for name in written), default=0)
        least = max(
            workload.LARGE_CALL // workload.LONG_PRODUCT_SHARE, stored * workload.LONG_PRODUCT_RATIO
        )

        return stored > 0 and max(counts.values()) >= least

    @cached_property
    def _numbers(self) -> dict[tuple[tuple[str, int], ...], dict[str, Any]]:
        return {}

    @cached_property
    def _places(self) -> dict[str, int]:
        places = {last_of(name): last_offset(tensor) for name, tensor in self.tensors.items()}

        return places | {n: address_of(t, i) for i, (n, t) in enumerate(self.tensors.items())}


def described(call: Call) -> str:
    """Its tensors and constants, for people."""

    def text(name: str, value: Any) -> str:
        label = call.signature.parameters[name].label

        if not isinstance(value, torch.Tensor):
            return f"{label}={value!r}"

        strides = f" with strides {value.stride()}" * (not value.is_contiguous())

        return f"{label}: {str(value.dtype).removeprefix('torch.')}{list(value.shape)}{strides}"

    shown = (
        text(name, call.values[name])
        for name, p in call.signature.parameters.items()
        if p.role is Role.POINTER or (p.role is Role.SCALAR and p.is_constexpr)
    )

    return f"a call of ({', '.join(shown)})"
