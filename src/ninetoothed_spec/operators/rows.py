"""Operators that reduce the last dim, one row a program."""

from typing import Any

import ninetoothed
import ninetoothed.language as ntl
import torch
import torch.nn.functional as F
from ninetoothed import Tensor

from ninetoothed_spec.operators.operator import Launch, Make, Operator, new_like

BLOCK_SIZE = ninetoothed.block_size()


def arrangement(*tensors: Any) -> tuple[Any, ...]:
    def arrange(tensor: Any) -> Any:
        ones, leading = (1,) * (tensor.ndim - 1), tuple(range(tensor.ndim - 1))
        arranged = tensor.tile((*ones, BLOCK_SIZE)).tile((*ones, -1))
        arranged.dtype = arranged.dtype.squeeze(leading)
        arranged.dtype.dtype = arranged.dtype.dtype.squeeze(leading)

        return arranged

    return tuple(arrange(tensor) if tensor.ndim else tensor for tensor in tensors)


def softmax_kernel(input: Any, output: Any) -> "None":
    # Finite, so that a tile of nothing but `-inf` gives no NaN.
    peak = ntl.cast(-3e38, ntl.float32)
    total = ntl.cast(0, ntl.float32)

    for i in range(input.shape[0]):
        x = ntl.cast(input[i], ntl.float32)
        new_peak = ntl.maximum(peak, ntl.max(x))
        total = total * ntl.exp(peak - new_peak) + ntl.sum(ntl.exp(x - new_peak))
        peak = new_peak

    for i in range(input.shape[0]):
        output[i] = ntl.exp(ntl.cast(input[i], ntl.float32) - peak) / total


def rms_norm_kernel(input: Any, weight: Any, eps: Any, output: Any) -> "None":
    squares = ntl.zeros(input.dtype.shape, dtype=ntl.float32)

    for i in range(input.shape[0]):
        x = ntl.cast(input[i], ntl.float32)
        squares += x * x

    scale = ntl.rsqrt(ntl.sum(squares) / input.source.shape[-1] + eps)

    for i in range(input.shape[0]):
        output[i] = input[i] * scale * weight[i]


def layer_norm_kernel(input: Any, weight: Any, bias: Any, eps: Any, output: Any) -> "None":
    width = input.source.shape[-1]
    total = ntl.zeros(input.dtype.shape, dtype=ntl.float32)

    for i in range(input.shape[0]):
        total += ntl.cast(input[i], ntl.float32)

    mean = ntl.sum(total) / width
    squares = ntl.zeros(input.dtype.shape, dtype=ntl.float32)

    for i in range(input.shape[0]):
        centered = ntl.cast(input[i], ntl.float32) - mean
        # Past the end of the row the input reads as 0, which is not the mean.
        squares += ntl.where(input[i].offsets(-1) < width, centered * centered, 0)

    scale = ntl.rsqrt(ntl.sum(squares) / width + eps)

    for i in range(input.shape[0]):
        output[i] = (ntl.cast(input[i], ntl.float32) - mean) * scale * weight[i] + bias[i]


def _build_softmax(make: Make, ndim: int) -> Any:
    return make(arrangement, softmax_kernel, (Tensor(ndim, other=float("-inf")), Tensor(ndim)))


def _build_rms_norm(make: Make, ndim: int) -> Any:
    tensors = (Tensor(ndim, other=0), Tensor(ndim), Tensor(0), Tensor(ndim))

    return make(arrangement, rms_norm_kernel, tensors)


def _build_layer_norm(make: Make, ndim: int) -> Any:
    tensors = (Tensor(ndim, other=0), Tensor(ndim), Tensor(ndim), Tensor(0), Tensor(ndim))

    return make(arrangement, layer_norm_kernel, tensors)


def _prepare_softmax(input: torch.Tensor) -> Launch:
    output = new_like(input)

    return Launch(_build_softmax, (input.ndim,), output, (input, output))


def _prepare_rms_norm(input: torch.Tensor, weight: torch.Tensor, eps: float = 1e-5) -> Launch:
    output = new_like(input)

    return Launch(
        _build_rms_norm, (input.ndim,), output, (input, weight.expand_as(input), eps, output)
    )


def _prepare_layer_norm(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float = 1e-5
) -> Launch:
    output = new_like(input)
    args = (input, weight.expand_as(input), bias.expand_as(input), eps, output)

    return Launch(_build_layer_norm, (input.ndim,), output, args)


def _softmax(input: torch.Tensor) -> torch.Tensor:
    return F.softmax(input, dim=-1)


def _rms_norm(input: torch.Tensor, weight: torch.Tensor, eps: float = 1e-5) -> torch.Tensor:
    # It came with PyTorch 2.4.
    if not hasattr(F, "rms_norm"):
        return input * torch.rsqrt(input.square().mean(-1, keepdim=True) + eps) * weight

    return F.rms_norm(input, input.shape[-1:], weight, eps)


def _layer_norm(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, eps: float = 1e-5
) -> torch.Tensor:
    return F.layer_norm(input, input.shape[-1:], weight, bias, eps)


softmax = Operator("softmax", _prepare_softmax, _softmax, ((5, 75),))

rms_norm = Operator("rms_norm", _prepare_rms_norm, _rms_norm, ((2, 3, 75), (75,)))

layer_norm = Operator("layer_norm", _prepare_layer_norm, _layer_norm, ((2, 3, 75), (75,), (75,)))
