"""One launch that a command works on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from ninetoothed_spec.runtime.handle import Handle
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.runtime.selection import CALLS_BEFORE_CONSTANTS
from ninetoothed_spec.workbench.jagged import is_jagged, padded_shape, values_of
from ninetoothed_spec.workbench.notation import dtype_text, shape_text

if TYPE_CHECKING:
    from ninetoothed_spec.workbench.aot.built import Built


class UnfitError(Exception):
    """A call that was derived or made up would be no valid call of the kernel."""


@dataclass
class Subject:
    """:param args: All of the call's arguments, keywords too, in order.
    :param calls: How often a script made this launch. ``None`` for an operator.
    :param reference: For an operator, PyTorch's function of ``inputs``.
    :param aot: For a call of an AOT kernel, that kernel. ``handle`` is then its JIT twin.
    """

    name: str
    handle: Handle
    args: tuple[Any, ...]
    calls: int | None = None
    reference: Callable[..., torch.Tensor] | None = None
    inputs: tuple[torch.Tensor, ...] = ()
    aot: Built | None = None

    def probe(self) -> Probe:
        return Probe(self.handle, self.args, {})

    @property
    def recurs(self) -> bool:
        return self.calls is None or self.calls > CALLS_BEFORE_CONSTANTS

    def describe(self, shows_scalars: bool = True) -> str:
        """Such as ``input: float16[8x2048], eps: 1e-05``. A ``constexpr`` always shows."""
        signature = self.handle.signature
        fixed = {p.label for p in signature.parameters.values() if p.is_constexpr}

        return ", ".join(
            f"{name}: {_described(value, shows_scalars or name in fixed)}"
            for name, value in zip(signature.launch_names, self.args)
        )


def _described(value: Any, shows_scalar: bool) -> str:
    if not isinstance(value, torch.Tensor):
        return str(value) if shows_scalar else type(value).__name__

    text = "jagged " * is_jagged(value)
    text += f"{dtype_text(value.dtype)}[{shape_text(padded_shape(value))}]"
    value = values_of(value)

    if not value.is_contiguous():
        text += f" strides {value.stride()}"

    return text + f" +{value.data_ptr() % 16} bytes" * bool(value.data_ptr() % 16)
