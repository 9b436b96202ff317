"""Small kernels and calls, each of which shows one rewrite or one weakness of stock."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import ninetoothed
import ninetoothed.language as ntl
import torch

import ninetoothed_spec
from ninetoothed_spec.operators import linear
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.stock import identity

BLOCK_SIZE = 1024


class Sample(NamedTuple):
    """:param text: What the call is, for the reader."""

    text: str
    arrangement: Callable[..., Any]
    application: Callable[..., None]
    args: tuple[torch.Tensor, ...]
    other: int | None = None

    def probe(self, *without: str) -> Probe:
        tensors = [ninetoothed.Tensor(tensor.ndim, other=self.other) for tensor in self.args]

        # The listings show what a GPU runs, also where the interpreter is on.
        with mock.patch.object(identity, "REGROUPS_ON_INTERPRETER", True):
            kernel = ninetoothed_spec.make(self.arrangement, self.application, tensors, num_warps=4)

            return Probe(kernel.without(*without), self.args, {})

    def variant(self, without: tuple[str, ...], recurs: bool) -> Any:
        return self.probe(*without).variant(recurs=recurs)


def new(*shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float16, device="meta")


def flat(*tensors: Any) -> tuple[Any, ...]:
    return tuple(tensor.flatten().tile((BLOCK_SIZE,)) for tensor in tensors)


def squares(*tensors: Any) -> tuple[Any, ...]:
    return tuple(tensor.tile((32, 32)) for tensor in tensors)


def along_rows(*tensors: Any, size: int = BLOCK_SIZE) -> tuple[Any, ...]:
    def arrange(tensor: Any) -> Any:
        if tensor.ndim == 1:
            return tensor.tile((1,))

        arranged = tensor.tile((1, size)).tile((1, -1))
        arranged.dtype = arranged.dtype.squeeze(0)
        arranged.dtype.dtype = arranged.dtype.dtype.squeeze(0)

        return arranged

    return tuple(map(arrange, tensors))


def backwards(input: Any, output: Any) -> tuple[Any, ...]:
    return squares(input[:, ::-1], output)


def single_rows(*tensors: Any) -> tuple[Any, ...]:
    return tuple(tensor.tile((1, 64)) for tensor in tensors)


def pairs(input: Any, output: Any) -> tuple[Any, ...]:
    windows = input.tile((2,), strides=(1,), dilation=(16,)).ravel()

    return windows.tile((BLOCK_SIZE, -1)), output.tile((BLOCK_SIZE,))


def product(input: Any, other: Any, output: Any) -> tuple[Any, ...]:
    outputs = output.tile((64, 64))
    rows = input.tile((64, 32)).tile((1, -1)).expand((-1, outputs.shape[1]))
    rows.dtype = rows.dtype.squeeze(0)
    columns = other.tile((32, 64)).tile((-1, 1)).expand((outputs.shape[0], -1))
    columns.dtype = columns.dtype.squeeze(1)

    return rows, columns, outputs


def copy(input: Any, output: Any) -> "None":
    output = input


def add(input: Any, other: Any, output: Any) -> "None":
    output = input + other


def clip(input: Any, output: Any) -> "None":
    inside = input.offsets(1)[None, :] < input.source.shape[1]
    output = ntl.where(inside, input, 0)


def row_sum(input: Any, output: Any) -> "None":
    total = ntl.zeros(input.dtype.shape, ntl.float32)

    for i in range(input.shape[0]):
        total += input[i]

    output = ntl.sum(total)


def step_sums(input: Any, output: Any) -> "None":
    total = 0.0

    for i in range(input.shape[0]):
        total += ntl.sum(input[i])

    output = total


def lower(input: Any, output: Any) -> "None":
    row = input
    output = row - ntl.max(row)


def lower_groups(input: Any, output: Any) -> "None":
    for i in range(input.shape[0]):
        group = input[i]
        output[i] = group - ntl.max(group)


def decay(input: Any, output: Any) -> "None":
    state = ntl.zeros(input.dtype.shape, ntl.float32)

    for i in range(input.shape[0]):
        state = state * 0.5 + input[i]

    output = ntl.sum(state)


def pool(input: Any, output: Any) -> "None":
    output = ntl.max(input, -1)


def double_rows(input: Any, output: Any) -> "None":
    for i in range(input.shape[0]):
        output[i] = input[i] * 2


def reverse_tiles(input: Any, output: Any) -> "None":
    for i in range(input.shape[0]):
        j = input.shape[0] - 1 - i
        output[i] = input[j]


def keep_sum(input: Any, total: Any, output: Any) -> "None":
    total = input + 1
    output = total * 2


def hand_over(total: Any, output: Any) -> "None":
    output = total
    total = 0.0


_SLICE = (new(4096, 1003)[:, :1001], new(4096, 1001))

_BY_32, _BY_256 = (functools.partial(along_rows, size=size) for size in (32, 256))

SAMPLES = {
    "backwards": Sample(
        "A flip in square tiles", backwards, copy, (new(1024, 1024), new(1024, 1024))
    ),
    "pairs": Sample(
        "The larger of two elements that are 16 apart", pairs, pool, (new(2**20 + 16), new(2**20))
    ),
    "groups": Sample(
        "Each tile of a row less its maximum",
        along_rows,
        lower_groups,
        (new(8, 2**17), new(8, 2**17)),
    ),
    "step sums": Sample(
        "Sums of 1024 rows of 8192, in tiles of 32", _BY_32, step_sums, (new(1024, 8192), new(1024))
    ),
    "few sums": Sample("Sums of 4 rows of 2²²", along_rows, step_sums, (new(4, 2**22), new(4))),
    "short rows": Sample(
        "Rows of 64 less their maxima", single_rows, lower, (new(2**16, 64), new(2**16, 64))
    ),
    "running": Sample(
        "A recurrence along rows of 4096", _BY_256, decay, (new(512, 4096), new(512))
    ),
    "vector": Sample("A copy of 2048 elements", flat, copy, (new(2048), new(2048))),
    "odd": Sample("A copy of 1027 elements", flat, copy, (new(1027), new(1027))),
    "matrix": Sample("A flattened copy of 64x64", flat, copy, (new(64, 64), new(64, 64))),
    "cube": Sample("A flattened copy of 8x16x32", flat, copy, (new(8, 16, 32), new(8, 16, 32))),
    "squares": Sample("A copy of 64x64 in square tiles", squares, copy, (new(64, 64), new(64, 64))),
    "transposed": Sample(
        "A flattened copy of a transposed 4096x4096",
        flat,
        copy,
        (new(4096, 4096).T, new(4096, 4096)),
    ),
    "slice": Sample("A flattened copy of 1001 of each row's 1003 elements", flat, copy, _SLICE),
    "bias": Sample(
        "A flattened add of 64x512 and an expanded bias",
        flat,
        add,
        (new(64, 512), new(512).expand(64, 512), new(64, 512)),
    ),
    "scalar": Sample(
        "An add of one expanded element", flat, add, (new(2048), new(1).expand(2048), new(2048))
    ),
    "clip": Sample("A `where` on offsets, at 64x64", squares, clip, (new(64, 64), new(64, 64))),
    "short sum": Sample("Sums of 8 rows of 4099", along_rows, row_sum, (new(8, 4099), new(8))),
    "long sum": Sample("Sums of 512 rows of 4096", along_rows, row_sum, (new(512, 4096), new(512))),
    "rows": Sample(
        "A loop over 512 rows of 4099", along_rows, double_rows, (new(512, 4099), new(512, 4099))
    ),
    "reversed": Sample(
        "A loop that names an index", along_rows, reverse_tiles, (new(8, 4096), new(8, 4096))
    ),
    "bytes": Sample(
        "Sums of 8 rows of 4112 int8 elements, with `other=-5`",
        along_rows,
        row_sum,
        (new(8, 4112).to(torch.int8), new(8)),
        other=-5,
    ),
    "kept sum": Sample(
        "`total = input + 1; output = total * 2`", flat, keep_sum, (new(2048), new(2048), new(2048))
    ),
    "hand-over": Sample("`output = total; total = 0.0`", flat, hand_over, (new(2048), new(2048))),
    "product": Sample(
        "A 2048x2049x2048 product",
        product,
        linear.matmul_kernel,
        (new(2048, 2049), new(2049, 2048), new(2048, 2048)),
    ),
}
