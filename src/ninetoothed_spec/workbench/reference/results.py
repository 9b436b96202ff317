"""Reads what a reference function returns as the kernel's outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from ninetoothed_spec.workbench.jagged import is_jagged, values_of
from ninetoothed_spec.workbench.notation import shape_text


class MisfitError(Exception):
    """The function gives nothing to compare with. The text follows the function's name."""


def as_outputs(result: Any, outputs: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """A dict may leave an output out, and a tuple may hold ``None`` for it."""
    listed = ", ".join(f"`{name}`" for name in outputs) or "nothing"

    if not isinstance(result, Mapping):
        parts = result if isinstance(result, tuple | list) else (result,)

        if len(parts) != len(outputs):
            raise MisfitError(
                f"returns {len(parts)} value{'s' * (len(parts) != 1)}, but the kernel writes "
                f"{listed}. Return one for each, or a dict by name"
            )

        result = dict(zip(outputs, parts))

    if unknown := [name for name in result if name not in outputs]:
        raise MisfitError(f"returns `{unknown[0]}`, but the kernel writes {listed}")

    found = {n: _shaped(n, value, outputs[n]) for n, value in result.items() if value is not None}

    if not found:
        raise MisfitError(f"returns nothing, but the kernel writes {listed}")

    return found


def _shaped(name: str, value: Any, output: Any) -> torch.Tensor:
    own = values_of(output)

    try:
        tensor = torch.as_tensor(values_of(value), device=own.device)
    except (TypeError, ValueError, RuntimeError):
        raise MisfitError(f"returns a {type(value).__name__} for `{name}`, not a tensor") from None

    # Dims of size 1 do not count, so `keepdim` does not matter.
    if tensor.squeeze().shape != own.squeeze().shape:
        raise MisfitError(
            f"returns shape {shape_text(tensor.shape)} for `{name}`, "
            f"{'whose values have' if is_jagged(output) else 'which has'} shape "
            f"{shape_text(own.shape)}"
        )

    tensor = tensor.reshape(own.shape)

    if not (own.is_floating_point() and tensor.is_floating_point()):
        return tensor

    # What is too large for the output's dtype is rightly infinite there.
    rounded = tensor.to(own.dtype).double()

    return torch.where(rounded.isinf(), rounded, tensor.double())
