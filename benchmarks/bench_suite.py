"""Eighteen cases beside stock NineToothed, PyTorch and a device copy, in fp16."""

from collections.abc import Callable

import harness
import torch
from harness import Case, Empty

from ninetoothed_spec import operators as ops


def shapes(*each: tuple[int, ...]) -> Callable[[Empty], list[torch.Tensor]]:
    return lambda new: [new(*shape) for shape in each]


def cases() -> list[Case]:
    tokens, images, square = (8, 2048, 4096), (64, 256, 56, 56), (8192, 8192)
    rows: list[tuple[str, ops.Operator, Callable[[Empty], list[torch.Tensor]]]] = [
        ("add, 2^26", ops.add, shapes((2**26,), (2**26,))),
        ("add, 8191x8193", ops.add, shapes((8191, 8193), (8191, 8193))),
        ("add, 32x64x128x128", ops.add, shapes(*[(32, 64, 128, 128)] * 2)),
        ("add, 8x2048x4096 and a bias", ops.add, shapes(tokens, (4096,))),
        ("silu, 8x2048x4096", ops.silu, shapes(tokens)),
        ("silu, 64x256x56x56", ops.silu, shapes(images)),
        (
            "silu, a third of 8x2048x12288",
            ops.silu,
            lambda new: [new(8, 2048, 12288)[..., 4096:8192]],
        ),
        ("rms_norm, 8x2048x4096", ops.rms_norm, shapes(tokens, (4096,))),
        ("softmax, 8192x4096", ops.softmax, shapes((8192, 4096))),
        (
            "add, 64x256x56x56, channels-last",
            ops.add,
            lambda new: [
                new(*images).contiguous(memory_format=torch.channels_last) for _ in range(2)
            ],
        ),
        ("a + b.T, 8192x8192", ops.add, lambda new: [new(*square), new(*square).T]),
        ("rope, 8x2048x32x128", ops.rope, shapes((8, 2048, 32, 128), (2048, 64), (2048, 64))),
        ("max_pool2d, 32x64x112x112", ops.max_pool2d, shapes((32, 64, 112, 112))),
        ("softmax, 2048x50257", ops.softmax, shapes((2048, 50257))),
        ("mm, 4096^3", ops.matmul, shapes((4096, 4096), (4096, 4096))),
        ("mm, 4095x4097x4099", ops.matmul, shapes((4095, 4097), (4097, 4099))),
        ("conv2d, 32x256x56x56", ops.conv2d, shapes((32, 256, 56, 56), (256, 256, 3, 3))),
        ("attention, 4x32x2048x64", ops.attention, shapes(*[(4, 32, 2048, 64)] * 3)),
    ]

    return [Case(number, *row) for number, row in enumerate(rows, 1)]


if __name__ == "__main__":
    harness.main("Suite", cases)
