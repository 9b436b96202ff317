"""Matrix products, convolutions and attention: ntops' as ``P``, and the example operators as ``O``.

With ntops' unbounded block sizes, stock takes minutes to tune one case. So its column gets
3 stages and at most 12 tilings that suit the shape. The library gets ntops' kernels unchanged.

The shape of an ``mm`` is its rows, inner size and columns.
"""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ninetoothed
import torch
import torch.nn.functional as F
from harness import Empty

from comparison.cases.base import Case, Operator, Shape, channels_last, ntops, text_of
from ninetoothed_spec import operators
from ninetoothed_spec.operators import linear

PRODUCT_BLOCKS = {
    "block_size_m": linear.BLOCK_SIZE_M,
    "block_size_n": linear.BLOCK_SIZE_N,
    "block_size_k": linear.BLOCK_SIZE_K,
}

# A small output fills the GPU only with small tiles.
SMALL_OUTPUT_BLOCKS = {
    "block_size_m": ninetoothed.block_size(32, 64),
    "block_size_n": ninetoothed.block_size(32, 64),
    "block_size_k": ninetoothed.block_size(64, 256),
}

ATTENTION_BLOCKS = {
    "block_size_m": ninetoothed.block_size(64, 128),
    "block_size_n": ninetoothed.block_size(32, 128),
}

DECODE_BLOCKS = ATTENTION_BLOCKS | {"block_size_m": ninetoothed.block_size(32, 64)}


def _factors(new: Empty, shape: Shape) -> list[torch.Tensor]:
    m, k, n = shape

    return [new(m, k), new(k, n)]


def _first_transposed(new: Empty, shape: Shape) -> list[torch.Tensor]:
    m, k, n = shape

    return [new(k, m).T, new(k, n)]


def _second_transposed(new: Empty, shape: Shape) -> list[torch.Tensor]:
    m, k, n = shape

    return [new(m, k), new(n, k).T]


def _with_its_transpose(new: Empty, shape: Shape) -> list[torch.Tensor]:
    return [matrices := new(*shape), matrices.mT]


def _image_and_filters(new: Empty, shape: Shape) -> list[torch.Tensor]:
    *image, filters = shape

    return [new(*image), new(filters, image[1], 3, 3)]


def _query_key_and_value(new: Empty, shape: Shape) -> list[torch.Tensor]:
    batch, heads, queries, width, key_heads, keys = shape
    key, value = (new(batch, key_heads, keys, width) for _ in range(2))

    return [new(batch, heads, queries, width), key, value]


def _conv2d_without_cudnn(input: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """cuDNN would first time its float64 algorithms."""
    with torch.backends.cudnn.flags(enabled=False):
        return F.conv2d(input, weight, padding=1)


def _head_by_head(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, is_causal: bool
) -> torch.Tensor:
    """In float64 PyTorch holds all the scores that it is asked for at once."""
    output, group = torch.empty_like(query), query.shape[1] // key.shape[1]

    for batch, head in itertools.product(*map(range, query.shape[:2])):
        shared = key[batch, head // group], value[batch, head // group]
        output[batch, head] = F.scaled_dot_product_attention(
            query[batch, head], *shared, is_causal=is_causal
        )

    return output


def attention(name: str, is_causal: bool, blocks: dict[str, Any]) -> Operator:
    options: dict[str, Any] = {"is_causal": is_causal, "enable_gqa": True}

    return Operator(
        name,
        lambda q, k, v: ntops().scaled_dot_product_attention(q, k, v, **options),
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, **options),
        _query_key_and_value,
        in_float64=functools.partial(_head_by_head, is_causal=is_causal),
        stock_blocks=blocks,
        describe=lambda shape: f"{text_of(shape[:4])}, {shape[4]} key heads, {shape[5]} keys",
    )


def example(like: Operator, operator: operators.Operator, **options: Any) -> Operator:
    """An example operator in the place of ntops'. Its block sizes are bounded already."""

    def run(*inputs: torch.Tensor) -> torch.Tensor:
        return operator.prepare(*inputs, **options).run(ninetoothed.make)

    return replace(like, name=f"example {like.name}", run=run, stock_blocks={})


mm = Operator(
    "mm",
    lambda a, b: ntops().mm(a, b),
    lambda a, b: torch.mm(a, b),
    _factors,
    stock_blocks=PRODUCT_BLOCKS,
)

by_transposed = replace(mm, name="mm, second transposed", inputs=_second_transposed)

few_rows = replace(by_transposed, stock_blocks=SMALL_OUTPUT_BLOCKS)

long_inner = replace(
    mm, name="mm, first transposed", inputs=_first_transposed, stock_blocks=SMALL_OUTPUT_BLOCKS
)

bmm = Operator(
    "bmm, by its transpose",
    lambda a, b: ntops().bmm(a, b),
    lambda a, b: torch.bmm(a, b),
    _with_its_transpose,
    stock_blocks=PRODUCT_BLOCKS,
)

addmm = Operator(
    "addmm",
    lambda bias, a, b: ntops().addmm(bias, a, b),
    lambda bias, a, b: torch.addmm(bias, a, b),
    lambda new, shape: [new(shape[-1]), *_factors(new, shape)],
)

conv2d = Operator(
    "conv2d 3x3",
    lambda x, weight: ntops().conv2d(x, weight, padding=1),
    lambda x, weight: F.conv2d(x, weight, padding=1),
    _image_and_filters,
    in_float64=_conv2d_without_cudnn,
    stock_blocks=PRODUCT_BLOCKS,
    describe=lambda shape: f"{text_of(shape[:4])}, {shape[4]} filters",
)

full = attention("attention", False, ATTENTION_BLOCKS)

causal = attention("causal attention", True, ATTENTION_BLOCKS)

decode = attention("decode attention", False, DECODE_BLOCKS)

# The clock drops under long products, so that their times vary more from round to round.
_case: Callable[[Operator, Shape, Shape, Shape], Case] = functools.partial(
    Case, other_dtypes=("fp16", "bf16"), has_copy=False, rounds=5
)

_IMAGES, _TINY_IMAGES = (32, 256, 56, 56, 256), (2, 5, 7, 6, 9)

CASES = {
    "P1": _case(mm, (8192, 6144, 8192), (7000, 5120, 9000), (70, 45, 67)),
    "P2": _case(by_transposed, (4000, 4096, 14336), (3001, 3584, 18944), (40, 48, 70)),
    "P3": _case(mm, (16384, 512, 8192), (20011, 384, 6144), (70, 16, 48)),
    "P4": _case(mm, (4096, 4096, 4096), (3001, 5003, 4001), (64, 64, 64)),
    "P5": _case(long_inner, (384, 49152, 384), (256, 70001, 520), (20, 300, 24)),
    "P6": _case(few_rows, (16, 4096, 1024), (7, 3584, 4608), (3, 80, 40)),
    "P7": _case(bmm, (64, 1536, 64), (48, 1001, 80), (2, 40, 16)),
    "P8": _case(conv2d, _IMAGES, (24, 192, 35, 37, 320), _TINY_IMAGES),
    "P9": _case(channels_last(conv2d), _IMAGES, (24, 192, 35, 37, 320), _TINY_IMAGES),
    "P10": _case(
        full, (4, 16, 4096, 128, 16, 4096), (3, 20, 3001, 64, 20, 2503), (1, 2, 40, 16, 2, 70)
    ),
    "P11": _case(
        causal, (1, 32, 4000, 128, 8, 4000), (2, 14, 5003, 64, 2, 5003), (1, 4, 70, 16, 2, 70)
    ),
    "P12": _case(decode, (4, 28, 1, 128, 4, 6000), (3, 32, 1, 64, 8, 20011), (2, 4, 1, 16, 2, 150)),
    "O1": _case(example(mm, operators.matmul), (4096,) * 3, (6000, 2048, 7000), (64, 64, 64)),
    "O2": _case(
        example(mm, operators.matmul), (4095, 4097, 4099), (5003, 1001, 7001), (70, 45, 67)
    ),
    "O3": _case(
        example(addmm, operators.addmm), (8192, 4096, 4096), (5003, 1536, 8960), (70, 45, 67)
    ),
    "O4": _case(example(conv2d, operators.conv2d), _IMAGES, (16, 96, 75, 73, 160), _TINY_IMAGES),
    "O5": _case(
        example(channels_last(conv2d), operators.conv2d),
        _IMAGES,
        (16, 96, 75, 73, 160),
        _TINY_IMAGES,
    ),
    "O6": _case(
        example(full, operators.attention),
        (4, 32, 2048, 64, 32, 2048),
        (2, 24, 3001, 128, 24, 2503),
        (1, 2, 40, 16, 2, 70),
    ),
    "O7": _case(
        example(causal, operators.attention, is_causal=True),
        (2, 16, 4096, 128, 16, 4096),
        (3, 12, 5003, 64, 12, 5003),
        (1, 2, 70, 16, 2, 70),
    ),
    "O8": _case(
        example(decode, operators.attention),
        (2, 16, 1, 128, 16, 6000),
        (1, 12, 1, 64, 12, 30011),
        (1, 2, 1, 16, 2, 150),
    ),
}
"""``O1``, ``O2``, ``O4`` and ``O6`` have the shapes of the suite's cases 15 to 18."""
