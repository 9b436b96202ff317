"""Builds `scale` into the folder `generated`. Pass an architecture to build without a GPU."""

import sys
from typing import Any

import ninetoothed
from ninetoothed import Tensor

import ninetoothed_spec


def arrangement(input: Any, factor: Any, output: Any) -> tuple[Any, ...]:
    return input.flatten().tile((1024,)), factor, output.flatten().tile((1024,))


def application(input: Any, factor: Any, output: Any) -> "None":
    output = input * factor


ninetoothed_spec.make(
    arrangement,
    application,
    [Tensor(ndim, dtype=ninetoothed.float32) for ndim in (2, 0, 2)],
    caller="cuda",
    kernel_name="scale",
    output_dir="generated",
    num_warps=4,
    target=sys.argv[1] if sys.argv[1:] else None,
)
