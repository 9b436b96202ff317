"""Copies a matrix, or a batch of them, into zero-padded rows that start aligned."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl

PITCH = 64
"""Rows of the copy start at multiples of this, so that a tile's row is whole cache lines."""

_BLOCK_SIZE = 2048


@dataclass(frozen=True)
class Padded:
    """The layout of one operand's copy.

    :param dim: The dim whose stride is 1, and which grows.
    :param size: The parameter for that dim's size.
    :param strides: The parameter for each stride.
    """

    pointer: str
    dim: int
    size: str
    strides: tuple[str, ...]
    shape: tuple[int, ...]
    steps: tuple[int, ...]

    @staticmethod
    def of(
        pointer: str,
        tensor: torch.Tensor,
        dim: int,
        size: str,
        strides: Sequence[str],
        multiple: int,
    ) -> Padded:
        shape, steps = list(tensor.shape), [1] * tensor.ndim
        shape[dim] += -shape[dim] % multiple
        step = shape[dim] + -shape[dim] % PITCH

        for other in (d for d in reversed(range(tensor.ndim)) if d != dim):
            steps[other], step = step, step * shape[other]

        return Padded(pointer, dim, size, tuple(strides), tuple(shape), tuple(steps))

    @property
    def values(self) -> dict[str, int]:
        return {self.size: self.shape[self.dim], **dict(zip(self.strides, self.steps))}

    def empty(self, like: torch.Tensor, device: Any) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.steps, dtype=like.dtype, device=device)

    def fill(self, copy: torch.Tensor, tensor: torch.Tensor) -> None:
        # A matrix is a batch of one.
        order = [d for d in range(tensor.ndim) if d != self.dim]
        batch, rows = ([1, *(tensor.size(d) for d in order)])[-2:]
        strides = ([0, *(tensor.stride(d) for d in order)])[-2:]
        length, pitch = self.shape[self.dim], self.steps[order[-1]]
        grid = (triton.cdiv(batch * rows * pitch, _BLOCK_SIZE),)
        is_wide = (
            max(grid[0] * _BLOCK_SIZE, batch * strides[0] + rows * strides[1] + pitch) >= 2**31
        )
        sizes = (batch * rows, rows, tensor.size(self.dim), length, pitch)
        _copy_kernel()[grid](tensor, copy, *sizes, *strides, _BLOCK_SIZE, is_wide)


@functools.cache
def _copy_kernel() -> Any:
    """Made on first use, since `triton.jit` decides then whether to interpret."""
    return triton.jit(_copy_rows)


def _copy_rows(
    source: tl.tensor,
    target: tl.tensor,
    all_rows: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    length: tl.tensor,
    pitch: tl.tensor,
    matrix_stride: tl.tensor,
    row_stride: tl.tensor,
    block_size: tl.constexpr,
    is_wide: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64 if is_wide else tl.int32)
    offsets = program * block_size + tl.arange(0, block_size)
    row = offsets // pitch
    column = offsets - row * pitch
    start = row // rows * matrix_stride + row % rows * row_stride
    values = tl.load(
        source + start + column,
        mask=(row < all_rows) & (column < columns),
        other=0.0,
        eviction_policy="evict_first",
    )
    tl.store(target + offsets, values, mask=(row < all_rows) & (column < length))
