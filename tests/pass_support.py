"""Kernels and readers of remarks that the tests of several passes use."""

import ninetoothed.language as ntl
import pytest
import torch
from kernels import add, tensors
from support import Pair, counting, flat, strided, tensor

import ninetoothed_spec
from ninetoothed_spec import explain
from ninetoothed_spec.operators import linear


def fired(report):
    return {remark.pass_name for remark in report.remarks if remark.fired}


def misses(report):
    return "\n".join(str(remark) for remark in report.remarks if not remark.fired)


def with_own_loops(*parts, **options):
    """A pair whose loops and programs stay the author's, for the passes that come after those."""
    return Pair(*parts, without=("spread", "sweep", "batch", "unroll"), **options)


def sliced(rows, columns):
    return counting(rows, columns + 2)[:, :columns], strided((rows, columns))


def rows_of(size):
    def arrange(argument):
        rows = argument.tile((1, size)).tile((1, -1))
        rows.dtype = rows.dtype.squeeze(0)

        return rows

    return lambda *arguments: tuple(map(arrange, arguments))


along_rows = rows_of(16)


def centre(x, y):
    total = ntl.cast(0, ntl.float32)

    for i in range(x.shape[0]):
        total += ntl.sum(x[i])

    for i in range(x.shape[0]):
        y[i] = x[i] - total


def product_pair(application=linear.matmul_kernel, ndim=2, other=None):
    with pytest.MonkeyPatch.context() as patch:
        for dim in "MNK":
            patch.setattr(linear, f"BLOCK_SIZE_{dim}", 16)

        return Pair(linear.arrangement, application, tensors(*[ndim] * 3, other=other))


def small(*shape):
    return tensor(torch.randint(-3, 4, shape), dtype=torch.float16)


def explain_add(*args, block=1024):
    kernel = ninetoothed_spec.make(flat(block), add, tensors(*(arg.ndim for arg in args)))

    return explain(kernel, *args)


def explain_operator(operator, *inputs, **options):
    launch = operator.prepare(*inputs, **options)

    return explain(launch.kernel(ninetoothed_spec.make), *launch.args, **launch.kwargs)


def copy_rows(x, y):
    for i in range(x.shape[0]):
        y[i] = x[i]
