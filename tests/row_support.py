"""Kernels that loop along rows, run under limits that tiny calls reach."""

import contextlib
import math

import ninetoothed.language as ntl
import torch
from fuzz.compare import treated_as
from ninetoothed import Tensor
from support import application_of, regrouped, strided, tensor

FEW_PROGRAMS = {"BUSY_PROGRAMS": 16, "BYTES_PER_THREAD": 2, "HELD_PER_THREAD": 1}
"""With one warp, a tile has 16 elements of fp32, and a row of 32 is held."""

MANY_PROGRAMS = FEW_PROGRAMS | {"BUSY_PROGRAMS": 1}


@contextlib.contextmanager
def limited(limits=MANY_PROGRAMS, **changes):
    """Make kernels within it, and call them there."""
    with treated_as("large", **limits | changes), regrouped():
        yield


def along(*dims, size=4):
    """A program for each element of the other dims, and a loop along ``dims``, flattened."""

    def arrange(argument):
        kept = [dim for dim in range(argument.ndim) if dim not in dims]
        ones, leading = (1,) * len(kept), tuple(range(len(kept)))
        rows = argument.permute((*kept, *dims)).flatten(start_dim=len(kept))
        rows = rows.tile((*ones, size)).tile((*ones, -1))
        rows.dtype = rows.dtype.squeeze(leading)
        rows.dtype.dtype = rows.dtype.dtype.squeeze(leading)

        return rows

    return lambda *arguments: tuple(map(arrange, arguments))


def row_sum(x, y):
    total = 0.0

    for i in range(x.shape[0]):
        total += ntl.sum(x[i], 0)

    y[0] = total


def centred(x, y):
    totals = ntl.zeros(x.dtype.shape, dtype=ntl.float32)

    for i in range(x.shape[0]):
        totals += x[i]

    total = ntl.sum(totals)

    for i in range(x.shape[0]):
        y[i] = x[i] - total


def softmax(x, y):
    top = ntl.cast(float("-inf"), ntl.float32)
    total = ntl.cast(0, ntl.float32)

    for i in range(x.shape[0]):
        new = ntl.maximum(top, ntl.max(x[i]))
        total = total * ntl.exp(top - new) + ntl.sum(ntl.exp(x[i] - new))
        top = new

    for i in range(x.shape[0]):
        y[i] = ntl.exp(x[i] - top) / total


def first_largest(x, y):
    top = ntl.cast(float("-inf"), ntl.float32)
    place = -1

    for i in range(x.shape[0]):
        best = ntl.max(x[i])
        found = ntl.argmax(x[i], 0) + i * x.dtype.shape[0]
        place = found if best > top else place
        top = ntl.maximum(top, best)

    y[0] = place


def pair_of(ndim=2, other=0):
    return Tensor(ndim, other=other), Tensor(ndim)


def below_all(ndim=2):
    return pair_of(ndim, -math.inf)


def whole_numbers(*shape, strides=None, dtype=torch.float32):
    return tensor(torch.randint(-9, 10, shape), strides, dtype)


def reduced(x, *dims, dtype=torch.float32):
    return strided([1 if dim in dims else size for dim, size in enumerate(x.shape)], dtype=dtype)


def looping(folder, *lines, before=("total = 0.0",), after=("y[0] = total",)):
    """An application of ``x`` and ``y`` with these lines in a loop along the row."""
    loop = ["for i in range(x.shape[0]):", *(f"    {line}" for line in lines)]

    return application_of(folder, "x, y", *before, *loop, *after)
