"""Other places in memory for a tensor's elements. Its sizes, which may follow the data, stay."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.memory import distinct_elements, last_offset

# Beyond this, the gaps after short rows cost more than wide loads save.
_MOST_GROWTH = 1.5


class Relayout(NamedTuple):
    """:param tensor: A meta tensor in the new layout.
    :param fault: What is wrong with the old one, to follow its name.
    :param remedy: What to give it instead.
    """

    tensor: torch.Tensor
    fault: str
    remedy: str


def relayout(tensor: torch.Tensor, keeps_order: bool) -> Relayout | None:
    """With aligned rows, unless that is no change or a wasteful one.

    :param keeps_order: Whether the dims stay in their order in memory, or take PyTorch's usual one.
    """
    dims = [d for d in range(tensor.ndim) if tensor.stride(d) and tensor.size(d) > 1]
    order = sorted(dims, key=tensor.stride) if keeps_order else dims[::-1]

    if not order or (not keeps_order and order == sorted(dims, key=tensor.stride)):
        return None

    strides, parts = tensor.stride(), []
    odd = next((dim for dim in order[1:] if strides[dim] % ALIGNMENT), None)
    is_strided = strides[order[0]] != 1
    wanted = _aligned_strides(tensor, order) if is_strided or odd is not None else strides
    changed = torch.empty_strided(tensor.shape, wanted, dtype=tensor.dtype, device="meta")

    if excess := tensor.data_ptr() % 16:
        parts.append((f"starts {excess} bytes past a 16-byte boundary", "an aligned start"))

    if is_strided:
        parts.append((f"has strides {strides}", _named(changed)))
    elif odd == tensor.ndim - 2:
        parts.append((f"has row stride {strides[odd]}", _named(changed)))
    elif odd is not None:
        parts.append((f"has stride {strides[odd]} in dim {odd}", _named(changed)))

    is_wasteful = last_offset(changed) >= max(
        _MOST_GROWTH * distinct_elements(tensor).numel(), last_offset(tensor) + 1
    )

    if not parts or is_wasteful:
        return None

    faults, remedies = zip(*parts)

    return Relayout(changed, " and ".join(faults), " and ".join(remedies))


def _named(tensor: torch.Tensor) -> str:
    if tensor.is_contiguous():
        return "a contiguous layout"

    has_gaps = last_offset(tensor) >= distinct_elements(tensor).numel()

    return f"strides {tensor.stride()}" + " in a padded buffer" * has_gaps


def _aligned_strides(tensor: torch.Tensor, order: Sequence[int]) -> list[int]:
    """:param order: The dims that take memory, fastest first."""
    strides, span = list(tensor.stride()), 1

    for dim in order:
        strides[dim] = span
        span = -(-span * tensor.size(dim) // ALIGNMENT) * ALIGNMENT

    # A dim of one element moves nowhere, but an odd stride there hides the alignment from Triton.
    return [span if n == 1 else stride for n, stride in zip(tensor.shape, strides)]
