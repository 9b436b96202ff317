"""Scaled dot-product attention, with a running softmax over tiles of keys."""

import math
from typing import Any

import ninetoothed
import ninetoothed.language as ntl
import torch
import torch.nn.functional as F
from ninetoothed import Tensor

from ninetoothed_spec.operators.linear import NUM_STAGES, tile_matrices
from ninetoothed_spec.operators.operator import Launch, Make, Operator, require

BLOCK_SIZE_M = ninetoothed.block_size(64, 128)
BLOCK_SIZE_N = ninetoothed.block_size(32, 128)


def arrangement(query: Any, key: Any, value: Any, output: Any, *scalars: Any) -> tuple[Any, ...]:
    queries, outputs = (tile_matrices(t, BLOCK_SIZE_M, -1) for t in (query, output))

    def whole_sequence(tensor: Any) -> Any:
        if tensor.ndim < query.ndim:
            tensor = tensor.unsqueeze(2)

        batch = tuple(range(tensor.ndim - 2))
        arranged = tile_matrices(tensor, BLOCK_SIZE_N, -1).tile((*(1 for _ in batch), -1, -1))
        arranged = arranged.expand((-1, -1, *queries.shape[2:-1], -1))
        arranged.dtype = arranged.dtype.squeeze((*batch, len(batch) + 1))

        return arranged

    return queries, whole_sequence(key), whole_sequence(value), outputs, *scalars


def attention_kernel(
    query: Any, key: Any, value: Any, output: Any, scale: Any, is_causal: Any
) -> "None":
    q = query
    accumulator = ntl.zeros(q.shape, dtype=ntl.float32)
    total = ntl.zeros((q.shape[0],), dtype=ntl.float32)
    peak = ntl.full((q.shape[0],), float("-inf"), dtype=ntl.float32)

    for j in range(key.shape[0]):
        scores = ntl.dot(q, ntl.trans(key[j])) * scale
        positions = key[j].offsets(-2)[None, :]
        scores = ntl.where(positions < key.source.shape[-2], scores, float("-inf"))

        if is_causal:
            scores = ntl.where(positions <= query.offsets(-2)[:, None], scores, float("-inf"))

        new_peak = ntl.maximum(peak, ntl.max(scores, 1))
        weights = ntl.exp2(scores - new_peak[:, None])
        decay = ntl.exp2(peak - new_peak)
        accumulator = accumulator * decay[:, None] + ntl.dot(weights.to(q.dtype), value[j])
        total = total * decay + ntl.sum(weights, 1)
        peak = new_peak

    output = accumulator / total[:, None]


def _build(make: Make, is_grouped: bool = False) -> Any:
    """:param is_grouped: Whether queries are (batch, key head, head of its group, ...)."""
    width = {"constexpr": True, "upper_bound": 128}
    ndims = (4 + is_grouped, 4, 4, 4 + is_grouped)
    tensors = [Tensor(ndim, shape_options=(*[None] * (ndim - 1), width)) for ndim in ndims]
    scalars = [Tensor(0), Tensor(0, constexpr=True)]

    return make(arrangement, attention_kernel, tensors + scalars, num_stages=NUM_STAGES)


def _prepare(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, is_causal: bool = False
) -> Launch:
    """Each input is (batch, head, position, width). Consecutive heads may share a key head."""
    require(
        query.ndim == 4
        and key.shape == value.shape
        and key.shape[:1] + key.shape[3:] == query.shape[:1] + query.shape[3:],
        "`query` may differ from `key` and `value` only in the numbers of heads and positions.",
    )
    batch, heads, length, width = query.shape
    key_heads = key.shape[1]
    # The kernel takes powers of 2, not of e.
    scale = math.log2(math.e) / math.sqrt(width)

    if heads == key_heads:
        output = query.new_empty(query.shape)

        return Launch(_build, (), output, (query, key, value, output, scale, is_causal))

    require(
        key_heads > 0 and heads % key_heads == 0,
        "The number of heads of `query` must be a multiple of that of `key`.",
    )
    # As in PyTorch, heads that were split from a projection join again without a copy.
    output = torch.empty_like(query)
    # With a dim of its own for the group, the library can see which programs share their keys.
    groups = (batch, key_heads, heads // key_heads, length, width)
    args = (query.view(groups), key, value, output.view(groups), scale, is_causal)

    return Launch(_build, (True,), output, args)


def _reference(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, is_causal: bool = False
) -> torch.Tensor:
    is_grouped = query.shape[1] != key.shape[1]

    return F.scaled_dot_product_attention(
        query, key, value, is_causal=is_causal, enable_gqa=is_grouped
    )


attention = Operator(
    "attention", _prepare, _reference, ((2, 2, 70, 16), (2, 2, 45, 16), (2, 2, 45, 16))
)
