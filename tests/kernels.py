"""Applications and arrangements that several test files use."""

import ninetoothed.language as ntl
from ninetoothed import Tensor


def copy(x, y):
    y = x


def copy_into_first(y, x):
    y = x


def add(x, z, y):
    y = x + z


def block_sum(x, y):
    y = ntl.sum(x)


def row_sum(x, y):
    total = ntl.zeros(x.dtype.shape, ntl.float32)

    for i in range(x.shape[0]):
        total += x[i]

    y = ntl.sum(total)


def rows(size):
    """Each program gets one row of ``x`` as a loop over tiles, and one element of ``y``."""

    def arrangement(x, y):
        x = x.tile((1, size)).tile((1, -1))
        x.dtype = x.dtype.squeeze(0)

        return x, y.tile((1,))

    return arrangement


def tiles_of(size, count=-1):
    """``x`` as a list of tiles, and ``y`` as one tile a program."""
    return lambda x, y, *rest: (x.tile((size,)).tile((count,)), y.tile((size,)), *rest)


def tensors(*ranks, other=None):
    return [Tensor(rank, other=other) for rank in ranks]
