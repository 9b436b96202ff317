"""The kinds of cases 10 to 18 at other shapes, and two more reductions, in bf16 and fp32."""

from collections.abc import Callable, Sequence

import harness
import torch
from bench_suite import shapes
from harness import Case, Empty

from ninetoothed_spec import operators as ops

Inputs = Callable[[Empty], Sequence[torch.Tensor]]


def channels_last(new: Empty, n: int, c: int, h: int, w: int) -> torch.Tensor:
    return new(n, h, w, c).permute(0, 3, 1, 2)


def cases() -> list[Case]:
    bf16, fp32, images = torch.bfloat16, torch.float32, (32, 128, 56, 56)
    rows: list[tuple[str, torch.dtype, ops.Operator, Inputs]] = [
        (
            "add, 65x96x57x43, channels-last",
            bf16,
            ops.add,
            lambda new: [channels_last(new, 65, 96, 57, 43) for _ in range(2)],
        ),
        (
            "silu, 5-D, permuted",
            fp32,
            ops.silu,
            lambda new: [new(12, 33, 20, 50, 70).permute(3, 0, 4, 2, 1)],
        ),
        ("a + b.T, 5000x7001", fp32, ops.add, lambda new: [new(5000, 7001), new(7001, 5000).T]),
        (
            "add, 32x128x56x56, one input channels-last",
            bf16,
            ops.add,
            lambda new: [new(*images), channels_last(new, *images)],
        ),
        ("rope, 3x1999x40x96", bf16, ops.rope, shapes((3, 1999, 40, 96), (1999, 48), (1999, 48))),
        ("max_pool2d, 16x96x147x147", fp32, ops.max_pool2d, shapes((16, 96, 147, 147))),
        ("softmax, 4096x32001", bf16, ops.softmax, shapes((4096, 32001))),
        ("rms_norm, 16384x4099", fp32, ops.rms_norm, shapes((16384, 4099), (4099,))),
        ("mm, 3001x5003x2999", bf16, ops.matmul, shapes((3001, 5003), (5003, 2999))),
        ("mm, 2047x2049x2051", fp32, ops.matmul, shapes((2047, 2049), (2049, 2051))),
        ("conv2d, 64x128x28x28", bf16, ops.conv2d, shapes((64, 128, 28, 28), (256, 128, 3, 3))),
        ("conv2d, 16x128x57x57", fp32, ops.conv2d, shapes((16, 128, 57, 57), (128, 128, 3, 3))),
        ("attention, 2x16x4096x128", bf16, ops.attention, shapes(*[(2, 16, 4096, 128)] * 3)),
        ("layer_norm, 16384x2560", bf16, ops.layer_norm, shapes((16384, 2560), (2560,), (2560,))),
        ("column_sum, 12001x3000", fp32, ops.column_sum, shapes((12001, 3000))),
    ]

    return [
        Case(number, f"{name}, {harness.DTYPE_NAMES[dtype]}", operator, inputs, dtype=dtype)
        for number, (name, dtype, operator, inputs) in enumerate(rows, 1)
    ]


if __name__ == "__main__":
    harness.main("Other shapes", cases)
