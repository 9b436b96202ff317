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
        arranged = tile_matrices(tensor, BLOCK_SIZE_N, -1).tile((1, 1, -1, -1))
        arranged = arranged.expand((-1, -1, queries.shape[2], -1))
        arranged.dtype = arranged.dtype.squeeze((0, 1, 3))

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


def _build(make: Make) -> Any:
    options = (None, None, None, {"constexpr": True, "upper_bound": 128})
    tensors = [Tensor(4, shape_options=options) for _ in range(4)]
    scalars = [Tensor(0), Tensor(0, constexpr=True)]

    return make(arrangement, attention_kernel, tensors + scalars, num_stages=NUM_STAGES)


def _prepare(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, is_causal: bool = False
) -> Launch:
    """Each input is (batch, head, position, width)."""
    require(
        key.shape == value.shape
        and key.shape[:2] + key.shape[3:] == query.shape[:2] + query.shape[3:],
        "`query`, `key` and `value` may differ only in the number of queries.",
    )
    output = query.new_empty(query.shape)
    # The kernel takes powers of 2, not of e.
    scale = math.log2(math.e) / math.sqrt(query.shape[-1])

    return Launch(_build, (), output, (query, key, value, output, scale, is_causal))


attention = Operator(
    "attention",
    _prepare,
    F.scaled_dot_product_attention,
    ((2, 2, 70, 16), (2, 2, 45, 16), (2, 2, 45, 16)),
)
