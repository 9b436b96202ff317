"""The rewrites keep what the installed Triton means, where its releases differ."""

import math

import ninetoothed.language as ntl
import pytest
import torch
from kernels import tensors
from pass_support import rows_of
from support import DEVICE, Pair, application_of, counting, run_script, strided, tensor, tiled

import ninetoothed_spec
from ninetoothed_spec.ir.dtypes import Dtypes, spelled
from ninetoothed_spec.runtime.probe import Probe


@pytest.mark.parametrize(
    ("dtype", "expression"),
    [
        *((torch.float16, text) for text in ("x * 0.5", "x + 1", "ntl.where(x > 0, x, 0.0)")),
        *((torch.float32, "x * 0.5"), (torch.float64, "x - 0.5"), (torch.bool, "x")),
    ],
)
def test_the_type_of_a_value_is_tritons(tmp_path, dtype, expression):
    arguments = tensor([1, 0, 1, 1], dtype=dtype), strided((4,))
    plain = application_of(tmp_path, "x, y", f"y = {expression}")
    kernel = Probe(ninetoothed_spec.make(tiled(4), plain, tensors(1, 1)), arguments, {}).kernel
    (store,) = (value for value in kernel.flow.touches if value.access.is_store)
    ours = spelled(Dtypes(lambda pointer: dtype)(store.operands[0]))
    asking = application_of(
        tmp_path, "x, y", f"v = {expression}", f"y = v * 0 + (v.dtype == n{ours})"
    )
    ninetoothed_spec.make(tiled(4), asking, tensors(1, 1))(*arguments)

    assert arguments[1].tolist() == [1] * 4


def rows(x, y):
    return x.tile((1, 16)).tile((1, -1)), y.tile((1, 1))


def total(x, y):
    result = ntl.zeros((1, 1), ntl.int32)

    for i in range(x.shape[1]):
        result += ntl.sum(x[0, i], 1, keep_dims=True)

    y = result


def largest(x, y):
    result = ntl.full((1, 1), -128, ntl.int32)

    for i in range(x.shape[1]):
        result = ntl.maximum(result, ntl.max(x[0, i], 1, keep_dims=True))

    y = result


@pytest.mark.usefixtures("large", "regrouping")
@pytest.mark.parametrize("application", [total, largest])
def test_a_fold_of_narrow_integers_wraps_as_stocks_does(application):
    x = tensor([[100] * 70, [-3] * 70], dtype=torch.int8)

    assert Pair(rows, application, tensors(2, 2, other=0))(
        x, strided((2, 1), dtype=torch.int32)
    ).hit


def flipped(x, y):
    y = ntl.flip(x, 1)


@pytest.mark.usefixtures("large", "regrouping")
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_flip_treats_an_infinity_as_stocks_does():
    x = tensor([[1, math.inf, 3, 4], [5, 6, 7, 8]])

    assert Pair(tiled(1, 4), flipped, tensors(2, 2))(x, strided((2, 4))).hit


def repeated(x, y):
    first = x[0] * 2

    for i in range(y.shape[0]):
        y[i] = first


@pytest.mark.usefixtures("large", "regrouping")
def test_a_block_is_stored_to_pointers_that_gained_an_axis():
    pair = Pair(rows_of(8), repeated, tensors(2, 2), num_warps=1)
    report = pair(counting(3, 24), strided((3, 24)))

    assert {"sweep", "batch"} & {remark.pass_name for remark in report.remarks if remark.fired}


def by_rows(ids, table, y):
    table = table.tile((1, 4)).tile((-1, 1)).expand((y.shape[0], -1))
    table.dtype = table.dtype.squeeze(1)

    return ids.tile((1,)).unsqueeze(1), table, y.tile((1, 4))


def gather(ids, table, y):
    row = ids
    y = table[row]


def test_a_mask_that_is_left_with_only_an_index_from_data_has_enough_axes():
    ids, y = tensor([2, 9, 0], dtype=torch.int64), strided((3, 4))

    assert Pair(by_rows, gather, tensors(1, 2, 2, other=0))(ids, counting(3, 4), y).hit


def branching(x, flag, y):
    if flag:
        y = x
    else:
        y = -x


def selecting(x, flag, y):
    y = ntl.where(flag & (x > 0), x, -x) * (flag + 1) / (1 + flag)


@pytest.mark.parametrize("application", [branching, selecting])
def test_a_bool_may_be_passed_at_run_time(application):
    kernel, x = ninetoothed_spec.make(tiled(4), application, tensors(1, 0, 1)), tensor([1, 2, 3])

    for flag, sign in ((True, 1), (False, -1), (True, 1)):
        kernel(x, flag, y := torch.empty(3, device=DEVICE))

        assert torch.equal(y, x * sign)


REBINDING = """
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from ninetoothed_spec.compat.compiling import source_of
from ninetoothed_spec.compiler.source import define

source = '''
import triton
import triton.language as tl

@triton.jit
def kernel(x, n):
    for i in range(n):
        i = i + 12345
        tl.store(x + i, 1.0)
'''
typed = source_of(define(source, "kernel", {}), ["*fp32", "i32"], {}, [])
print(triton.compile(typed, GPUTarget("cuda", 90, 32)).asm["ttir"])
"""


def test_the_compiler_keeps_an_assignment_to_a_loops_own_variable(tmp_path):
    assert "arith.constant 12345" in run_script(tmp_path, REBINDING, TRITON_INTERPRET="0")
