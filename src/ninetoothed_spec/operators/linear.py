"""Matrix products."""

from collections.abc import Callable
from typing import Any

import ninetoothed
import ninetoothed.language as ntl
import torch
from ninetoothed import Tensor

from ninetoothed_spec.operators.operator import Launch, Make, Operator, require

BLOCK_SIZE_M = ninetoothed.block_size(64, 128)
BLOCK_SIZE_N = ninetoothed.block_size(64, 256)
BLOCK_SIZE_K = ninetoothed.block_size(32, 64)

# NineToothed's default of 7 stages leaves no shared memory for the larger tiles.
NUM_STAGES = 3


def tile_matrices(tensor: Any, rows: Any, columns: Any) -> Any:
    """Tile the last two dims, and give each program one matrix of a batch."""
    batch = tuple(range(tensor.ndim - 2))
    tiled = tensor.tile((*(1 for _ in batch), rows, columns))
    tiled.dtype = tiled.dtype.squeeze(batch)

    return tiled


def arrangement(input: Any, other: Any, output: Any, *addends: Any) -> tuple[Any, ...]:
    batch = tuple(range(output.ndim - 2))
    ones, kept = (1,) * len(batch), (-1,) * len(batch)
    outputs = [tile_matrices(t, BLOCK_SIZE_M, BLOCK_SIZE_N) for t in (output, *addends)]

    rows = tile_matrices(input, BLOCK_SIZE_M, BLOCK_SIZE_K).tile((*ones, 1, -1))
    rows = rows.expand((*kept, -1, outputs[0].shape[-1]))
    rows.dtype = rows.dtype.squeeze((*batch, len(batch)))

    columns = tile_matrices(other, BLOCK_SIZE_K, BLOCK_SIZE_N).tile((*ones, -1, 1))
    columns = columns.expand((*kept, outputs[0].shape[-2], -1))
    columns.dtype = columns.dtype.squeeze((*batch, len(batch) + 1))

    return rows, columns, *outputs


def matmul_kernel(input: Any, other: Any, output: Any) -> "None":
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        accumulator += ntl.dot(input[k], other[k])

    output = accumulator


def addmm_kernel(mat1: Any, mat2: Any, output: Any, input: Any, beta: Any, alpha: Any) -> "None":
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(mat1.shape[0]):
        accumulator += ntl.dot(mat1[k], mat2[k])

    output = beta * input + alpha * accumulator


def _build_matmul(make: Make, ndim: int) -> Any:
    tensors = [Tensor(ndim) for _ in range(3)]

    return make(arrangement, matmul_kernel, tensors, num_stages=NUM_STAGES)


def _build_addmm(make: Make) -> Any:
    def arrange(*tensors: Any) -> tuple[Any, ...]:
        return *arrangement(*tensors[:4]), *tensors[4:]

    tensors = [Tensor(ndim) for ndim in (2, 2, 2, 2, 0, 0)]

    return make(arrange, addmm_kernel, tensors, num_stages=NUM_STAGES)


def _new_product(input: torch.Tensor, other: torch.Tensor, ndim: int) -> torch.Tensor:
    require(
        input.ndim == other.ndim == ndim
        and input.shape[:-2] == other.shape[:-2]
        and input.shape[-1] == other.shape[-2],
        "Expected {}-D factors that match, not {} and {}.",
        *(ndim, tuple(input.shape), tuple(other.shape)),
    )

    return input.new_empty((*input.shape[:-1], other.shape[-1]))


def _preparing(ndim: int) -> Callable[..., Launch]:
    def prepare(input: torch.Tensor, other: torch.Tensor) -> Launch:
        output = _new_product(input, other, ndim)

        return Launch(_build_matmul, (ndim,), output, (input, other, output))

    return prepare


def _prepare_addmm(
    input: torch.Tensor,
    mat1: torch.Tensor,
    mat2: torch.Tensor,
    *,
    beta: float = 1.0,
    alpha: float = 1.0,
) -> Launch:
    output = _new_product(mat1, mat2, 2)

    return Launch(
        _build_addmm, (), output, (mat1, mat2, output, input.expand_as(output), beta, alpha)
    )


matmul = Operator("matmul", _preparing(2), torch.mm, ((70, 45), (45, 67)))

bmm = Operator("bmm", _preparing(3), torch.bmm, ((2, 70, 45), (2, 45, 19)))

addmm = Operator("addmm", _prepare_addmm, torch.addmm, ((67,), (70, 45), (45, 67)))
