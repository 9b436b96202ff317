"""Reductions, norms, windows and copies."""

import random
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from harness import Empty

from comparison.cases import kernels
from comparison.cases.base import Case, Operator, Shape, channels_last, ntops

EPSILON, SHIFT = 1e-5, 37


def softmax(dim: int) -> Operator:
    # ntops takes a bf16 exponential in bf16, which Triton refuses.
    return Operator(
        f"softmax, dim {dim}",
        lambda x: ntops().softmax(x, dim),
        lambda x: torch.softmax(x, dim),
        dtypes=("fp16", "fp32"),
    )


def mean(*dims: int) -> Operator:
    name = f"mean, dim {' and '.join(map(str, dims))}"

    return Operator(name, lambda x: ntops().mean(x, dims), lambda x: x.mean(dims))


def _with_channel_weights(new: Empty, shape: Shape) -> list[torch.Tensor]:
    return [new(*shape), new(shape[1]), new(shape[1])]


def _values_and_those_indexed(result: Sequence[torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    """Of equal values, any index is right."""
    values, indices = result
    is_valid = (indices >= 0) & (indices < len(x))
    indexed = x.gather(0, (indices * is_valid)[None])[0]

    return torch.stack([values, torch.where(is_valid, indexed, torch.nan)])


def _ids_and_table(new: Empty, shape: Shape) -> list[torch.Tensor]:
    count, *table_shape = shape
    table = new(*table_shape)

    return [torch.randperm(len(table), device=table.device)[:count], table]


def _dropout(x: torch.Tensor) -> Any:
    # ntops draws a seed at each call, and stock tunes again for each new one.
    random.seed(0)

    return ntops().dropout(x, 0.5)


def _undropped(result: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Each contender drops other elements, but about half."""
    is_dropped = result == 0

    return torch.where(is_dropped & ((is_dropped.float().mean() - 0.5).abs() < 0.1), x * 2, result)


def _factor(x: torch.Tensor) -> int:
    return 3 if x.shape[-1] % 2 else 2


def _with_group_scales(new: Empty, shape: Shape) -> list[torch.Tensor]:
    return [new(*shape), new(shape[0], -(-shape[1] // kernels.GROUP_SIZE))]


def _group_scale(x: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return x * scales.repeat_interleave(kernels.GROUP_SIZE, 1)[:, : x.shape[1]]


column_max = Operator(
    "max with indices, dim 0",
    lambda x: ntops().max(x, 0),
    lambda x: tuple(x.max(0)),
    comparable=_values_and_those_indexed,
)

rms_norm = Operator(
    "rms_norm",
    lambda x, weight: ntops().rms_norm(x, weight.shape, weight, EPSILON),
    lambda x, weight: F.rms_norm(x, weight.shape, weight, EPSILON),
    lambda new, shape: [new(*shape), new(shape[-1])],
)

batch_norm = Operator(
    "batch_norm",
    lambda x, weight, bias: ntops().batch_norm(x, weight, bias),
    lambda x, weight, bias: F.batch_norm(x, None, None, weight, bias, training=True),
    _with_channel_weights,
)

instance_norm = Operator(
    "instance_norm",
    lambda x, weight, bias: ntops().instance_norm(x, weight=weight, bias=bias),
    lambda x, weight, bias: F.instance_norm(x, weight=weight, bias=bias),
    _with_channel_weights,
)

max_pool2d = Operator(
    "max_pool2d",
    lambda x: ntops().max_pool2d(x, (3, 3), 2, 1),
    lambda x: F.max_pool2d(x, (3, 3), 2, 1),
)

rot90 = Operator("rot90", lambda x: ntops().rot90(x), lambda x: torch.rot90(x))

flip = Operator("flip", kernels.flip, lambda x: x.flip(1))

roll = Operator("roll", lambda x: kernels.roll(x, SHIFT), lambda x: x.roll(SHIFT, 1))

embedding = Operator(
    "embedding",
    kernels.embedding,
    lambda ids, table: F.embedding(ids, table),
    _ids_and_table,
    reads_all=False,
)

pixel_unshuffle = Operator(
    "pixel_unshuffle",
    lambda x: kernels.pixel_unshuffle(x, _factor(x)),
    lambda x: F.pixel_unshuffle(x, _factor(x)),
)

dropout = Operator("dropout", _dropout, lambda x: F.dropout(x, 0.5), comparable=_undropped)

group_scale = Operator("group scale", kernels.group_scale, _group_scale, _with_group_scales)

rot180 = Operator("rot90, twice", lambda x: ntops().rot90(x, 2), lambda x: torch.rot90(x, 2))

running_sum = Operator("cumsum, dim 0", kernels.running_sum, lambda x: x.cumsum(0))

CASES = {
    "R1": Case(softmax(0), (8192, 4096), (5003, 6001), (40, 6)),
    "R2": Case(softmax(1), (32, 80, 128, 128), (16, 21, 257, 255), (2, 5, 2, 3)),
    "R3": Case(mean(0), (6144, 8192), (10007, 4099), (40, 6)),
    "R4": Case(column_max, (6144, 8192), (3001, 12000), (40, 6)),
    "R5": Case(mean(1), (6144, 8192), (4099, 10007), (3, 70)),
    "R6": Case(mean(2, 3), (512, 1024, 7, 7), (256, 768, 14, 14), (2, 3, 7, 7)),
    "R7": Case(rms_norm, (524288, 96), (200003, 160), (5, 40)),
    "R8": Case(softmax(-1), (32, 16, 1024, 96), (8, 12, 1576, 197), (2, 2, 2, 40)),
    "R9": Case(softmax(-1), (4096, 12288), (5000, 8200), (3, 70)),
    "R10": Case(softmax(-1), (4, 128256), (7, 50257), (2, 130), "fp32"),
    "R11": Case(batch_norm, (128, 32, 112, 112), (64, 24, 149, 149), (2, 3, 5, 5)),
    "R12": Case(channels_last(batch_norm), (32, 512, 28, 28), (96, 200, 27, 27), (2, 3, 5, 5)),
    "R13": Case(instance_norm, (32, 64, 128, 128), (16, 48, 150, 202), (2, 3, 8, 8)),
    "R14": Case(channels_last(max_pool2d), (32, 96, 112, 112), (16, 72, 149, 147), (2, 3, 7, 8)),
    "R15": Case(rot90, (8000, 6000), (5001, 7003), (40, 6)),
    "flip": Case(flip, (8192, 4096), (5003, 7001), (3, 40)),
    "roll": Case(roll, (8192, 4096), (5003, 7001), (3, 40)),
    "embedding": Case(embedding, (16384, 50257, 2048), (30011, 32003, 1001), (4, 9, 40)),
    "unshuffle": Case(pixel_unshuffle, (32, 16, 256, 256), (9, 20, 387, 513), (2, 2, 4, 6)),
    "dropout": Case(dropout, (8, 1024, 4096), (7, 1001, 4099), (2, 10, 25)),
    "groups": Case(group_scale, (8192, 4096), (5003, 7001), (2, 600)),
    "rot180": Case(rot180, (8000, 6000), (5001, 7003), (40, 6)),
    "cumsum": Case(running_sum, (512, 65536), (301, 100003), (9, 40)),
}
"""After ``R15`` come a negative step, a wrapped index, an index from data, a windowed copy,
``.offsets()`` in a lane-wise application, the index ``i * 4 + j``, two loops in one program, and a
recurrence."""
