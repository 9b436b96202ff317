"""Operators that ntops lacks, written as a user of NineToothed would."""

import functools
from collections.abc import Callable
from typing import Any

import ninetoothed
import ninetoothed.language as ntl
import torch
from ninetoothed import Tensor

BLOCK_SIZE = ninetoothed.block_size()

TILES_PER_GROUP, TILE_SIZE = 4, 128

GROUP_SIZE = TILES_PER_GROUP * TILE_SIZE


def copy(input: Any, output: Any) -> "None":
    output = input


def roll_rows(input: Any, shift: Any, output: Any) -> "None":
    width = output.source.shape[1]
    row = output.offsets(0)
    column = (output.offsets(1) + width - shift) % width
    offsets = row * input.source.stride(0) + column * input.source.stride(1)
    output = ntl.load(input.source.data_ptr() + offsets, mask=row < output.source.shape[0])


def look_up(ids: Any, table: Any, output: Any) -> "None":
    row = ids
    output = table[row]


def scale_groups(input: Any, scales: Any, output: Any) -> "None":
    for i in range(scales.shape[0]):
        for j in range(4):
            output[i * 4 + j] = input[i * 4 + j] * scales[i]


def add_up(input: Any, output: Any) -> "None":
    total = ntl.zeros(input.dtype.shape, dtype=ntl.float32)

    for i in range(input.shape[0]):
        total += input[i]
        output[i] = total


def _flat(tensor: Any) -> Any:
    return tensor.flatten().tile((BLOCK_SIZE,))


def _flip_arrangement(input: Any, output: Any) -> tuple[Any, ...]:
    return _flat(input[:, ::-1]), _flat(output)


def _roll_arrangement(input: Any, shift: Any, output: Any) -> tuple[Any, ...]:
    return _flat(input), shift, _flat(output)


def _embedding_arrangement(ids: Any, table: Any, output: Any) -> tuple[Any, ...]:
    output = output.tile((1, BLOCK_SIZE))
    ids = ids.tile((1,)).unsqueeze(1).expand((-1, output.shape[1]))
    ids.dtype = ids.dtype.squeeze(0)
    table = table.tile((1, BLOCK_SIZE)).tile((-1, 1)).expand((output.shape[0], -1))
    table.dtype = table.dtype.squeeze(1)

    return ids, table, output


def _unshuffle_arrangement(input: Any, output: Any, factor: int) -> tuple[Any, ...]:
    windows = input.tile((1, 1, factor, factor)).ravel()

    return _flat(windows.permute((0, 1, 4, 5, 6, 7, 2, 3))), _flat(output)


def _groups_arrangement(input: Any, scales: Any, output: Any) -> tuple[Any, ...]:
    def row(tensor: Any, size: int) -> Any:
        arranged = tensor.tile((1, size)).tile((1, -1))
        arranged.dtype = arranged.dtype.squeeze(0)

        return arranged

    return row(input, TILE_SIZE), row(scales, 1), row(output, TILE_SIZE)


def _columns_arrangement(*tensors: Any) -> tuple[Any, ...]:
    strips = [tensor.tile((1, GROUP_SIZE)).tile((-1, 1)) for tensor in tensors]

    for strip in strips:
        strip.dtype = strip.dtype.squeeze(1)

    return tuple(strips)


@functools.cache
def _kernel(
    arrangement: Callable[..., Any], application: Callable[..., None], *ranks: int, **options: int
) -> Any:
    tensors = [Tensor(rank) for rank in ranks]

    return ninetoothed.make(functools.partial(arrangement, **options), application, tensors)


def flip(input: torch.Tensor) -> torch.Tensor:
    """Reverses each row."""
    _kernel(_flip_arrangement, copy, 2, 2)(input, output := torch.empty_like(input))

    return output


def roll(input: torch.Tensor, shift: int) -> torch.Tensor:
    """Rotates each row."""
    output = torch.empty_like(input)
    _kernel(_roll_arrangement, roll_rows, 2, 0, 2)(input, shift % input.shape[1], output)

    return output


def embedding(ids: torch.Tensor, table: torch.Tensor) -> torch.Tensor:
    output = torch.empty((len(ids), table.shape[1]), dtype=table.dtype, device=table.device)
    _kernel(_embedding_arrangement, look_up, 1, 2, 2)(ids, table, output)

    return output


def pixel_unshuffle(input: torch.Tensor, factor: int) -> torch.Tensor:
    n, c, h, w = input.shape
    shape = (n, c * factor**2, h // factor, w // factor)
    output = torch.empty(shape, dtype=input.dtype, device=input.device)
    _kernel(_unshuffle_arrangement, copy, 4, 4, factor=factor)(input, output)

    return output


def group_scale(input: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """Multiplies each ``GROUP_SIZE`` elements of a row by their scale."""
    output = torch.empty_like(input)
    _kernel(_groups_arrangement, scale_groups, 2, 2, 2)(input, scales, output)

    return output


def running_sum(input: torch.Tensor) -> torch.Tensor:
    """Down the columns."""
    output = torch.empty_like(input)
    _kernel(_columns_arrangement, add_up, 2, 2)(input, output)

    return output
