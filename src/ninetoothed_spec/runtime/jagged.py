"""Reads a jagged tensor's longest row from the GPU once, where stock does so at each mention."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch.nested._internal.nested_tensor import NestedTensor
from torch.utils.weak import WeakTensorKeyDictionary

from ninetoothed_spec.memory import overlap
from ninetoothed_spec.stock.lifetime import is_capturing

LONGEST: Any = WeakTensorKeyDictionary()
"""For a tensor of offsets, what identifies its contents, and its longest row."""


class Rows(NamedTuple):
    """All that the stock launcher asks of a jagged tensor, without PyTorch's dispatch."""

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    data: Any
    starts: Any
    longest: int

    def size(self, dim: int) -> Any:
        return self.shape[dim]

    def stride(self, dim: int) -> Any:
        return self.strides[dim]

    def values(self) -> Any:
        return self.data

    def offsets(self) -> Any:
        return self.starts


def rows_of(*tensors: Any) -> list[Rows]:
    """For the jagged arguments of one call."""
    read: dict[int, int] = {}

    def rows(tensor: Any) -> Rows:
        if isinstance(tensor, Rows):
            return tensor

        offsets = tensor.offsets()

        if id(offsets) not in read:
            read[id(offsets)] = _longest(offsets)

        if type(tensor) is NestedTensor:
            return Rows(tensor._size, tensor._strides, tensor._values, offsets, read[id(offsets)])

        dims = range(len(tensor.shape))
        shape, strides = tuple(map(tensor.size, dims)), tuple(map(tensor.stride, dims))

        return Rows(shape, strides, tensor.values(), offsets, read[id(offsets)])

    return list(map(rows, tensors))


def may_hold_offsets(value: Any) -> bool:
    """Also as their bytes. Watching the other dtypes would slow down every kernel's launch."""
    return isinstance(value, torch.Tensor) and not (
        value.dtype.is_floating_point or value.dtype is torch.bool
    )


def forget_written(arguments: Iterable[Any]) -> None:
    """A kernel's stores do not raise a tensor's version."""
    for argument in filter(may_hold_offsets, arguments):
        tensor = argument.values() if argument.is_nested else argument

        for reference in LONGEST.keyrefs():
            if (offsets := reference()) is not None and overlap(tensor, offsets):
                LONGEST.pop(offsets, None)


def _longest(offsets: torch.Tensor) -> int:
    # An inference tensor has no version. A graph would keep the length for other offsets.
    if offsets.is_inference() or is_capturing():
        return int(offsets.diff().max().item())

    contents = (offsets._version, offsets.data_ptr(), offsets.shape)

    if (known := LONGEST.get(offsets)) is None or known[0] != contents:
        known = LONGEST[offsets] = contents, int(offsets.diff().max().item())

    longest: int = known[1]

    return longest
