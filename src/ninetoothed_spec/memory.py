"""Where tensors lie in memory."""

from __future__ import annotations

import operator
from collections.abc import Collection, Mapping
from typing import Any

import torch

from ninetoothed_spec.arith.formula import are_distinct
from ninetoothed_spec.guards.premises import Overlap


def last_offset(tensor: torch.Tensor) -> int:
    """The offset of the last element, in elements."""
    if tensor.numel() == 0:
        return 0

    return sum(map(operator.mul, tensor.shape, strides := tensor.stride())) - sum(strides)


def address_of(tensor: torch.Tensor, position: int) -> int:
    """A meta tensor has no address, and counts as apart from the other arguments."""
    return tensor.data_ptr() + ((position + 1 << 48) if tensor.is_meta else 0)


def is_vectorizable(tensor: torch.Tensor) -> bool:
    """Whether Triton can tell that each row of the tensor starts on a 16-byte boundary."""
    strides = (stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1)

    return tensor.data_ptr() % 16 == 0 and all(s == 1 or s % 16 == 0 for s in strides)


def tensors_among(
    values: Mapping[str, Any], names: Collection[str], with_meta: bool = False
) -> dict[str, torch.Tensor]:
    return {
        name: value
        for name, value in values.items()
        if name in names and isinstance(value, torch.Tensor) and value.numel()
        if with_meta or not value.is_meta
    }


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    def end(tensor: torch.Tensor) -> int:
        return tensor.data_ptr() + (last_offset(tensor) + 1) * tensor.element_size()

    return first.data_ptr() < end(second) and second.data_ptr() < end(first)


def find_overlaps(
    values: Mapping[str, Any], written: Collection[str], used: Collection[str]
) -> frozenset[Overlap]:
    """Those that involve a tensor in ``written``."""

    def elements(name: str) -> tuple[Any, ...]:
        tensor = values[name]
        strides = [stride * (size > 1) for size, stride in zip(tensor.shape, tensor.stride())]

        return tensor.data_ptr(), tensor.element_size(), tensor.shape, strides

    def overlaps(first: str, second: str) -> bool:
        one, other = values[first], values[second]

        if first == second:
            return not are_distinct(zip(one.stride(), one.shape))

        return not (one.is_meta or other.is_meta) and overlap(one, other)

    return frozenset(
        Overlap.of(first, second, first != second and elements(first) == elements(second))
        for first in written
        for second in used
        if overlaps(first, second)
    )


def distinct_elements(tensor: torch.Tensor) -> torch.Tensor:
    """A view without expanded dims, whose changes autograd does not count."""
    shape = [size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride())]

    return tensor.data.as_strided(shape, tensor.stride())


def bytes_around(tensor: torch.Tensor) -> torch.Tensor:
    """All of the storage that ``tensor`` lies in."""
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
