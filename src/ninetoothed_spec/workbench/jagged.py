"""Takes PyTorch's jagged tensors apart, and puts them together."""

from __future__ import annotations

from typing import Any

import torch

from ninetoothed_spec.workbench.notation import Shape


def is_jagged(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is torch.jagged


def jagged_dim(tensor: Any) -> int:
    return next(dim for dim, size in enumerate(tensor.shape) if isinstance(size, torch.SymInt))


def values_of(value: Any) -> Any:
    """A jagged tensor's rows, end to end. Anything else stays as it is."""
    return value.values().detach() if is_jagged(value) else value


def padded_shape(tensor: Any) -> Shape:
    """With the longest row's length for a jagged dim."""
    if not is_jagged(tensor):
        return tuple(tensor.shape)

    longest = max(tensor.offsets().diff().tolist(), default=0)

    return tuple(longest if isinstance(size, torch.SymInt) else size for size in tensor.shape)


def with_values(like: Any, values: torch.Tensor, offsets: torch.Tensor | None = None) -> Any:
    """``values``, as a jagged tensor if ``like`` is one. By default it shares that one's rows."""
    if not is_jagged(like):
        return values

    starts, lengths = (like.offsets(), like.lengths()) if offsets is None else (offsets, None)

    return torch.nested.nested_tensor_from_jagged(values, starts, lengths, jagged_dim(like))


def awkward_offsets(like: torch.Tensor, count: int, longest: int) -> torch.Tensor:
    """Of ``count`` rows: the longest, an empty one, one of length 1, and others between."""
    others = (longest * 5 * row // 7 % (longest + 1) for row in range(1, count))
    lengths = [longest, 0, min(1, longest), *others][:count]

    return like.new_tensor([0, *lengths]).cumsum(0, dtype=like.dtype)
