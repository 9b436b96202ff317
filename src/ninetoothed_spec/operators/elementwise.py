"""Operators that treat every element alike, at any rank."""

from collections.abc import Callable
from typing import Any

import ninetoothed
import ninetoothed.language as ntl
import torch
import torch.nn.functional as F

from ninetoothed_spec.operators.operator import Launch, Make, Operator

BLOCK_SIZE = ninetoothed.block_size()


def arrangement(*tensors: Any) -> tuple[Any, ...]:
    return tuple(tensor.flatten().tile((BLOCK_SIZE,)) for tensor in tensors)


def add_kernel(input: Any, other: Any, output: Any) -> "None":
    output = input + other


def silu_kernel(input: Any, output: Any) -> "None":
    x = ntl.cast(input, ntl.float32)
    output = x * ntl.sigmoid(x)


def swiglu_kernel(gate: Any, up: Any, output: Any) -> "None":
    x = ntl.cast(gate, ntl.float32)
    output = x * ntl.sigmoid(x) * up


def _build(make: Make, application: Callable[..., None], ndim: int, count: int) -> Any:
    return make(arrangement, application, [ninetoothed.Tensor(ndim) for _ in range(count)])


def _preparing(application: Callable[..., None]) -> Callable[..., Launch]:
    def prepare(*inputs: torch.Tensor) -> Launch:
        if inputs[0].shape != inputs[-1].shape:
            inputs = torch.broadcast_tensors(*inputs)  # type: ignore[no-untyped-call]

        output = torch.empty_like(inputs[0])
        ndim, tensors = output.ndim, (*inputs, output)

        if ndim == 0:
            ndim, tensors = 1, tuple(tensor[None] for tensor in tensors)

        return Launch(_build, (application, ndim, len(tensors)), output, tensors)

    return prepare


def _swiglu(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    return F.silu(gate) * up


add = Operator("add", _preparing(add_kernel), torch.add, ((3, 5, 23), (23,)))

silu = Operator("silu", _preparing(silu_kernel), F.silu, ((2, 3, 5, 7),))

swiglu = Operator("swiglu", _preparing(swiglu_kernel), _swiglu, ((5, 41), (5, 41)))
