"""Where tensors lie in memory, and saving those that a second run would change."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import torch

from ninetoothed_spec.ir.effects import Effects


def last_offset(tensor: torch.Tensor) -> int:
    """The offset of the last element, in elements."""
    if tensor.numel() == 0:
        return 0

    return sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))


def tensors_among(values: Mapping[str, Any], names: frozenset[str]) -> dict[str, torch.Tensor]:
    return {
        name: value
        for name, value in values.items()
        if name in names and isinstance(value, torch.Tensor) and value.numel() and not value.is_meta
    }


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    def end(tensor: torch.Tensor) -> int:
        return tensor.data_ptr() + (last_offset(tensor) + 1) * tensor.element_size()

    return first.data_ptr() < end(second) and second.data_ptr() < end(first)


class Snapshot:
    """Copies of the tensors that a kernel writes and that overlap one that it reads.

    :param partial: Outputs to save too, since configurations write different parts.
    """

    def __init__(
        self, values: Mapping[str, Any], effects: Effects, partial: Collection[str]
    ) -> None:
        read = tensors_among(values, effects.reads).values()
        views = [
            distinct_elements(tensor)
            for name, tensor in tensors_among(values, effects.writes).items()
            if name in partial or any(overlap(tensor, other) for other in read)
        ]
        self._saved = [(view, view.clone()) for view in views]

    def restore(self) -> None:
        # Only inference mode may write to both ordinary and inference tensors.
        with torch.inference_mode():
            for view, saved in self._saved:
                view.copy_(saved)


def distinct_elements(tensor: torch.Tensor) -> torch.Tensor:
    """A view without expanded dims, whose changes autograd does not count."""
    shape = [size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride())]

    return tensor.data.as_strided(shape, tensor.stride())
