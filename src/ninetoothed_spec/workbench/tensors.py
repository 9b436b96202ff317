"""Copies a call's tensors, and lays values out in awkward ways."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from ninetoothed_spec.memory import bytes_around, last_offset
from ninetoothed_spec.workbench.jagged import is_jagged, jagged_dim, values_of

# A store that misses its tensor lands here, where a comparison finds it.
_MARGIN_BYTES = 4096

_FILL = 0xA5

_ROW_GAP = 3


def is_plain(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not value.is_meta and not value.is_nested


def holds_data(value: Any) -> bool:
    """Whether it is a tensor with memory, dense or jagged."""
    return is_plain(values_of(value))


def is_same(a: Any, b: Any) -> bool:
    """Whether two tensors that hold data are one."""
    if is_jagged(a) and is_jagged(b):
        return is_same(values_of(a), values_of(b)) and is_same(a.offsets(), b.offsets())

    return is_plain(a) and is_plain(b) and a.dtype is b.dtype and bool(a.is_set_to(b))


def copies(args: Iterable[Any]) -> tuple[Any, ...]:
    """With the same strides, alignment and sharing of memory, and a margin on each side."""
    buffers: dict[int, torch.Tensor] = {}
    rows: dict[int, Any] = {}

    def copy(value: Any) -> Any:
        if is_jagged(value):
            # PyTorch takes two jagged dims for equal only if their offsets are one object.
            offsets, lengths = (
                rows.setdefault(id(each), copy(each)) for each in (value.offsets(), value.lengths())
            )

            return torch.nested.nested_tensor_from_jagged(
                copy(values_of(value)), offsets, lengths, jagged_dim(value)
            )

        if not is_plain(value):
            return value

        address, original = value.untyped_storage().data_ptr(), bytes_around(value)
        start = _MARGIN_BYTES + address % 16

        if address not in buffers:
            buffers[address] = buffer = _filled(len(original) + 2 * start, value)
            buffer[start : start + len(original)] = original

        offset = value.storage_offset() + start // value.element_size()

        return _view(buffers[address], value, offset, value.stride())

    with torch.inference_mode(False):
        return tuple(map(copy, args))


def laid_out(values: torch.Tensor, layout: str, room: int = 0) -> torch.Tensor:
    """``values`` in one of ``notation.LAYOUTS``. Expanding repeats the first row.

    :param room: Elements to allocate at least, for a kernel that computes addresses itself.
    """
    form = torch.empty(values.shape, device="meta")
    long_dims = [dim for dim, size in enumerate(values.shape) if size > 1]

    if layout == "transposed" and values.ndim > 1:
        form = form.mT.contiguous().mT
    elif layout == "sliced" and values.ndim > 1:
        form = form.new_empty((*form.shape[:-1], form.size(-1) + _ROW_GAP))[..., :-_ROW_GAP]
    elif layout == "sliced" and values.ndim == 1:
        form = form.new_empty(2 * len(form))[::2]
    elif layout == "expanded" and long_dims:
        first = laid_out(values.narrow(long_dims[0], 0, 1), "contiguous", max(room, values.numel()))

        return first.expand(values.shape)

    offset = int(layout == "offset")
    buffer = _filled(max(last_offset(form) + 1 + offset, room) * values.element_size(), values)

    return _view(buffer, values, offset, form.stride()).copy_(values)


def _filled(size: int, like: torch.Tensor) -> torch.Tensor:
    buffer = torch.full((size,), _FILL, dtype=torch.uint8, device=like.device)

    return buffer.pin_memory() if like.is_cpu and like.is_pinned() else buffer


def _view(
    buffer: torch.Tensor, like: torch.Tensor, offset: int, strides: tuple[int, ...]
) -> torch.Tensor:
    view = torch.empty(0, dtype=like.dtype, device=like.device)

    return view.set_(buffer.untyped_storage(), offset, like.shape, strides)
