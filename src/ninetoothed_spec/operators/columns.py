"""An operator that reduces the dim before the last, one column a program."""

from typing import Any

import ninetoothed
import ninetoothed.language as ntl
import torch
from ninetoothed import Tensor

from ninetoothed_spec.operators.operator import Launch, Make, Operator, require

BLOCK_SIZE = ninetoothed.block_size()


def arrangement(input: Any, output: Any) -> tuple[Any, ...]:
    ones = (1,) * (input.ndim - 2)
    others = (*range(input.ndim - 2), input.ndim - 1)
    columns = input.tile((*ones, BLOCK_SIZE, 1)).tile((*ones, -1, 1))
    columns.dtype = columns.dtype.squeeze(others)
    columns.dtype.dtype = columns.dtype.dtype.squeeze(others)

    return columns.squeeze(input.ndim - 2), output.tile((*ones, 1))


def column_sum_kernel(input: Any, output: Any) -> "None":
    total = ntl.zeros(input.dtype.shape, dtype=ntl.float32)

    for i in range(input.shape[0]):
        total += ntl.cast(input[i], ntl.float32)

    output = ntl.sum(total)


def _build(make: Make, ndim: int) -> Any:
    return make(arrangement, column_sum_kernel, (Tensor(ndim, other=0), Tensor(ndim - 1)))


def _prepare(input: torch.Tensor) -> Launch:
    require(input.ndim >= 2, f"Columns need two dims, and the input has {input.ndim}.")
    output = input.new_empty((*input.shape[:-2], input.shape[-1]))

    return Launch(_build, (input.ndim,), output, (input, output))


def _column_sum(input: torch.Tensor) -> torch.Tensor:
    return input.sum(-2)


column_sum = Operator("column_sum", _prepare, _column_sum, ((2, 75, 5),))
