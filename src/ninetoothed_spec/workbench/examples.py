"""Inputs for the example operators, from one shape each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

import ninetoothed_spec
from ninetoothed_spec.compat.pytorch import accelerator
from ninetoothed_spec.operators import OPERATORS
from ninetoothed_spec.workbench import capacity
from ninetoothed_spec.workbench.document import has_gpu
from ninetoothed_spec.workbench.errors import CommandError, is_too_large
from ninetoothed_spec.workbench.notation import Shape, dtype_text, shape_text
from ninetoothed_spec.workbench.subject import Subject
from ninetoothed_spec.workbench.tensors import laid_out

_ADDRESSABLE_BYTES = 2**47


class Example(NamedTuple):
    """:param form: What the sizes of a shape mean, or ``None`` for any rank.
    :param inputs: Gives each input's shape from those sizes.
    :param small: A shape that no tile divides, and one that tiles do.
    :param large: A ragged shape that is large enough to be scheduled.
    :param typical: A shape from a model.
    """

    form: str | None
    inputs: Callable[..., Sequence[Shape]]
    small: tuple[Shape, Shape]
    large: Shape
    typical: Shape


def _along_rows(inputs: Callable[..., Sequence[Shape]]) -> Example:
    return Example(None, inputs, ((3, 5, 75), (4, 1024)), (3, 173, 2051), (8, 2048, 4096))


def _product(inputs: Callable[..., Sequence[Shape]]) -> Example:
    return Example("MxKxN", inputs, ((70, 45, 67), (128, 64, 128)), (1023, 1025, 1027), (4096,) * 3)


EXAMPLES = {
    "add": _along_rows(lambda *shape: [shape, shape]),
    "silu": _along_rows(lambda *shape: [shape]),
    "swiglu": _along_rows(lambda *shape: [shape, shape]),
    "softmax": _along_rows(lambda *shape: [shape]),
    "rms_norm": _along_rows(lambda *shape: [shape, shape[-1:]]),
    "layer_norm": _along_rows(lambda *shape: [shape, shape[-1:], shape[-1:]]),
    "column_sum": Example(
        None, lambda *shape: [shape], ((2, 75, 5), (1024, 4)), (3, 2051, 173), (8192, 4096)
    ),
    "matmul": _product(lambda m, k, n: [(m, k), (k, n)]),
    "bmm": Example(
        "BxMxKxN",
        lambda b, m, k, n: [(b, m, k), (b, k, n)],
        ((2, 70, 45, 19), (2, 128, 64, 64)),
        (5, 513, 515, 257),
        (32, 1024, 1024, 1024),
    ),
    "addmm": _product(lambda m, k, n: [(n,), (m, k), (k, n)]),
    "conv2d": Example(
        "NxCxHxW",
        lambda n, c, h, w: [(n, c, h, w), (c, c, 3, 3)],
        ((2, 5, 7, 6), (1, 16, 8, 8)),
        (7, 65, 57, 43),
        (32, 256, 56, 56),
    ),
    "max_pool2d": Example(
        "NxCxHxW",
        lambda *shape: [shape],
        ((2, 3, 9, 11), (2, 4, 16, 16)),
        (7, 65, 57, 43),
        (32, 64, 112, 112),
    ),
    "rope": Example(
        "BATCHxLENGTHxHEADSxWIDTH",
        lambda b, n, h, w: [(b, n, h, w), (n, w // 2), (n, w // 2)],
        ((2, 5, 3, 12), (1, 4, 4, 64)),
        (3, 333, 11, 96),
        (8, 2048, 32, 128),
    ),
    "attention": Example(
        "BATCHxHEADSxLENGTHxWIDTH",
        lambda *shape: [shape] * 3,
        ((1, 2, 70, 16), (1, 2, 128, 32)),
        (3, 7, 1001, 64),
        (4, 32, 2048, 64),
    ),
}


def operator_names(given: Sequence[str]) -> list[str]:
    """All of them, if none is given."""
    for name in given:
        if name not in OPERATORS:
            raise CommandError(
                f"There is no operator {name!r}. Choose from {', '.join(OPERATORS)}."
            )

    return list(dict.fromkeys(given or OPERATORS))


def misfit(name: str, shape: Shape, dtype: torch.dtype) -> str | None:
    """Why the operator cannot take these."""
    form = EXAMPLES[name].form

    if not dtype.is_floating_point:
        return f"`{name}` takes floats, not {dtype_text(dtype)}"

    if form is not None and len(shape) != form.count("x") + 1:
        return f"`{name}` takes a shape of the form {form}, not {shape_text(shape)}"

    try:
        if _elements(name, shape) * dtype.itemsize < _ADDRESSABLE_BYTES:
            return None
    except ValueError as error:
        return f"`{name}` cannot take {shape_text(shape)}: {str(error).rstrip('.')}"
    except RuntimeError as error:
        if not is_too_large(error):
            raise

    return f"`{name}` cannot take {shape_text(shape)}: no machine has memory for it"


def bytes_needed(name: str, shape: Shape, dtype: torch.dtype) -> int:
    """For the operator's tensors and one copy of them, which is the least that any run takes."""
    return 2 * _elements(name, shape) * dtype.itemsize


def _elements(name: str, shape: Shape) -> int:
    inputs = [torch.empty(each, device="meta") for each in EXAMPLES[name].inputs(*shape)]

    return sum(tensor.numel() for tensor in (*inputs, OPERATORS[name].prepare(*inputs).output))


def subject_of(name: str, shape: Shape, dtype: torch.dtype, layout: str, device: str) -> Subject:
    operator = OPERATORS[name]
    capacity.require(bytes_needed(name, shape, dtype), device)
    torch.manual_seed(0)
    inputs = tuple(
        laid_out(torch.randn(each, dtype=dtype, device=device), layout)
        for each in EXAMPLES[name].inputs(*shape)
    )
    launch = operator.prepare(*inputs)
    launch.output.fill_(torch.nan)
    handle = launch.kernel(ninetoothed_spec.make)
    args = handle.runner.check(launch.args, dict(launch.kwargs)).arguments

    return Subject(name, handle, args, None, operator.reference, inputs)


def real_device() -> str:
    return (has_gpu() and accelerator()) or "cpu"
