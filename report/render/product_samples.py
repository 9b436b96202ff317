"""Calls of the example operators, each of which shows one rewrite of products."""

import contextlib
from typing import Any, NamedTuple
from unittest import mock

import torch
from samples import new

import ninetoothed_spec
from ninetoothed_spec import operators
from ninetoothed_spec.compiler.device import Device
from ninetoothed_spec.operators import Operator, linear
from ninetoothed_spec.runtime import selection
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.stock import identity

_H100 = Device(90, 132, 232448)


class ProductSample(NamedTuple):
    """:param text: What the call is, for the reader."""

    text: str
    operator: Operator
    inputs: tuple[Any, ...]

    def variant(self, without: tuple[str, ...], recurs: bool) -> Any:
        launch = self.operator.prepare(*self.inputs)
        tiles = {"BLOCK_SIZE_M": 128, "BLOCK_SIZE_N": 128}

        # The listings show what an H100 runs, on any machine.
        with contextlib.ExitStack() as patches:
            for patch in (
                mock.patch.object(identity, "REGROUPS_ON_INTERPRETER", True),
                mock.patch.object(selection, "current_device", lambda: _H100),
                mock.patch.dict(vars(linear), tiles, BLOCK_SIZE_K=64),
                mock.patch.dict(operators.attention.prepare.__globals__, tiles),
            ):
                patches.enter_context(patch)

            kernel = launch.build(ninetoothed_spec.make, *launch.build_args).without(*without)

            return Probe(kernel, launch.args, launch.kwargs).variant(recurs=recurs)


def _channels_last(*shape: int) -> torch.Tensor:
    return new(*shape).contiguous(memory_format=torch.channels_last)


def _sequences(*shape: int) -> tuple[torch.Tensor, ...]:
    return new(*shape), new(*shape), new(*shape)


PRODUCT_SAMPLES = {
    "square": ProductSample(
        "A 4096³ product", operators.matmul, (new(4096, 4096), new(4096, 4096))
    ),
    "flat": ProductSample(
        "A 3x4096x32768 product", operators.matmul, (new(3, 4096), new(4096, 32768))
    ),
    "deep": ProductSample(
        "A 128x32768x128 product", operators.matmul, (new(128, 32768), new(32768, 128))
    ),
    "convolution": ProductSample(
        "A channels-last 3x3 convolution",
        operators.conv2d,
        (_channels_last(32, 128, 56, 56), _channels_last(128, 128, 3, 3)),
    ),
    "attention": ProductSample("Attention", operators.attention, _sequences(1, 32, 4096, 128)),
    "causal": ProductSample(
        "Causal attention", operators.attention, (*_sequences(1, 32, 4096, 128), True)
    ),
}
