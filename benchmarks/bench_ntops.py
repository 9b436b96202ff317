"""The kernels of the ntops operator library, which must be installed, in fp16."""

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

import bench_suite
import harness
import ninetoothed
import torch
from harness import Case

from ninetoothed_spec.operators import Launch, Operator, linear
from ninetoothed_spec.operators.operator import Make

BLOCK_SIZE = ninetoothed.block_size()

# With ntops' own bounds, stock takes minutes to tune one product.
PRODUCT_BLOCKS = {
    "block_size_m": linear.BLOCK_SIZE_M,
    "block_size_n": linear.BLOCK_SIZE_N,
    "block_size_k": linear.BLOCK_SIZE_K,
}

WINDOW = {"stride": 1, "padding": 1, "dilation": 1}

TF32 = 1


def in_both_dims(**numbers: int) -> dict[str, int]:
    return {f"{name}_{dim}": number for name, number in numbers.items() for dim in "hw"}


def of_ntops(
    operator: Operator,
    module: str,
    premake: dict[str, Any],
    options: dict[str, int],
    arguments: Callable[..., tuple[Any, ...]],
) -> Operator:
    """``operator`` with ntops' kernel, whose ``arguments`` follow from those of its own."""

    def build(make: Make) -> Any:
        return make(
            *importlib.import_module(f"ntops.kernels.{module}").premake(**premake), **options
        )

    def prepare(*inputs: torch.Tensor) -> Launch:
        launch = operator.prepare(*inputs)

        return Launch(build, (), launch.output, arguments(*launch.args))

    return dataclasses.replace(operator, prepare=prepare)


def cases() -> list[Case]:
    tiled, staged = {"block_size": BLOCK_SIZE}, {"num_stages": linear.NUM_STAGES}
    pooling = in_both_dims(kernel_size=3, stride=2, padding=1, dilation=1)
    kernels: dict[int, tuple[str, dict[str, Any], dict[str, int], Callable[..., Any]]] = {
        10: ("add", {"ndim": 4, **tiled}, {}, lambda x, z, y: (x, z, 1, y)),
        11: ("add", {"ndim": 2, **tiled}, {}, lambda x, z, y: (x, z, 1, y)),
        12: (
            "rotary_position_embedding",
            {"ndim": 4, "interleaved": False},
            {"num_warps": 1},
            lambda *args: args,
        ),
        13: ("max_pool2d", {**pooling, **tiled}, {}, lambda *args: args),
        14: ("softmax", {"ndim": 2, "dim": -1, **tiled}, {}, lambda *args: args),
        16: ("mm", PRODUCT_BLOCKS, staged, lambda *args: (*args, TF32)),
        17: (
            "conv2d",
            {**in_both_dims(**WINDOW), **PRODUCT_BLOCKS},
            staged,
            lambda x, weight, y: (x, weight, weight.new_zeros(len(weight)), y, TF32),
        ),
        18: (
            "scaled_dot_product_attention",
            {"with_kv_cache": False, "block_size_m": 128, "block_size_n": 64},
            staged,
            lambda q, k, v, y, *_: (q, k, v, q, False, q.size(-1) ** -0.5, y, False, 1),
        ),
    }

    return [
        dataclasses.replace(case, operator=of_ntops(case.operator, *kernels[case.number]))
        for case in bench_suite.cases()
        if case.number in kernels
    ]


if __name__ == "__main__":
    harness.main("ntops", cases)
