"""Operators over sliding windows of an image."""

from typing import Any

import ninetoothed
import ninetoothed.language as ntl
import torch
import torch.nn.functional as F
from ninetoothed import Symbol, Tensor

from ninetoothed_spec.operators import linear
from ninetoothed_spec.operators.operator import Launch, Make, Operator, require

STRIDE = Symbol("stride", constexpr=True)
PADDING = Symbol("padding", constexpr=True)
KERNEL_SIZE = Symbol("kernel_size", constexpr=True, upper_bound=8)
BLOCK_SIZE = ninetoothed.block_size()


def _windows(image: Any, window: tuple[Any, ...]) -> Any:
    padded = image.pad(((0, 0), (0, 0), (PADDING, PADDING), (PADDING, PADDING)))

    return padded.tile(window, strides=(-1, -1, STRIDE, STRIDE), floor_mode=True)


def conv2d_arrangement(input: Any, weight: Any, output: Any) -> tuple[Any, ...]:
    """A matrix product of windows and filters."""
    windows = _windows(input, (1, *weight.shape[1:])).squeeze(1)
    windows.dtype = windows.dtype.squeeze(0)

    return linear.arrangement(
        windows.ravel().flatten(end_dim=3).flatten(start_dim=1),
        weight.flatten(start_dim=1).permute((1, 0)),
        output.permute((0, 2, 3, 1)).flatten(end_dim=3),
    )


def conv2d_kernel(input: Any, weight: Any, output: Any) -> "None":
    linear.matmul_kernel(input, weight, output)


def max_pool2d_arrangement(input: Any, output: Any) -> tuple[Any, ...]:
    windows = _windows(input, (1, 1, KERNEL_SIZE, KERNEL_SIZE)).ravel()
    windows = windows.flatten(end_dim=4).flatten(start_dim=1)
    results = output.flatten().unsqueeze(1).tile((BLOCK_SIZE, 1))
    results.dtype = results.dtype.squeeze(1)

    return windows.tile((BLOCK_SIZE, -1)), results


def max_pool2d_kernel(input: Any, output: Any) -> "None":
    output = ntl.max(input, axis=1)


def _build_conv2d(make: Make) -> Any:
    tensors = [Tensor(4) for _ in range(3)]

    return make(conv2d_arrangement, conv2d_kernel, tensors, num_stages=linear.NUM_STAGES)


def _build_max_pool2d(make: Make) -> Any:
    tensors = (Tensor(4, other=float("-inf")), Tensor(4))

    return make(max_pool2d_arrangement, max_pool2d_kernel, tensors)


def _new_image(
    input: torch.Tensor, channels: int, window: tuple[int, ...], stride: int, padding: int
) -> torch.Tensor:
    sizes = [(n + 2 * padding - w) // stride + 1 for n, w in zip(input.shape[2:], window)]
    require(min(sizes) > 0, "A window of {} does not fit in {}.", window, tuple(input.shape))

    return input.new_empty((len(input), channels, *sizes))


def _prepare_conv2d(
    input: torch.Tensor, weight: torch.Tensor, stride: int = 1, padding: int = 1
) -> Launch:
    require(input.shape[1] == weight.shape[1], "`input` and `weight` differ in their channels.")
    output = _new_image(input, len(weight), tuple(weight.shape[2:]), stride, padding)

    return Launch(
        _build_conv2d, (), output, (input, weight, output), {"stride": stride, "padding": padding}
    )


def _prepare_max_pool2d(
    input: torch.Tensor, kernel_size: int = 3, stride: int = 2, padding: int = 1
) -> Launch:
    output = _new_image(input, input.shape[1], (kernel_size,) * 2, stride, padding)
    symbols = {"kernel_size": kernel_size, "stride": stride, "padding": padding}

    return Launch(_build_max_pool2d, (), output, (input, output), symbols)


def _conv2d(
    input: torch.Tensor, weight: torch.Tensor, stride: int = 1, padding: int = 1
) -> torch.Tensor:
    return F.conv2d(input, weight, stride=stride, padding=padding)


def _max_pool2d(
    input: torch.Tensor, kernel_size: int = 3, stride: int = 2, padding: int = 1
) -> torch.Tensor:
    return F.max_pool2d(input, kernel_size, stride, padding)


conv2d = Operator("conv2d", _prepare_conv2d, _conv2d, ((2, 5, 7, 6), (9, 5, 3, 3)))

max_pool2d = Operator("max_pool2d", _prepare_max_pool2d, _max_pool2d, ((2, 3, 9, 11),))
