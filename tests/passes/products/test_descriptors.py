"""A box in an aligned tensor goes through a descriptor, and nothing else does."""

import pytest
import torch
from ninetoothed import Tensor
from pass_support import fired, misses
from product_support import FEW, matmul, on_a_gpu_of, result, tiles_of, whole
from support import meta, strided

from ninetoothed_spec import explain, make
from ninetoothed_spec.operators import linear


def boxed(report):
    return {name for name in ("input", "other", "output") if f"{name}_boxes." in report.source}


@pytest.mark.parametrize(
    "factors",
    [
        lambda: (whole(32, 48), whole(48, 32)),
        lambda: (whole(19, 40), whole(40, 24)),
        lambda: (whole(40, 24).T, whole(21, 40).T),
        lambda: (whole(19, 64)[:, 8:45], whole(37, 32)[:, :21]),
        lambda: (whole(2, 19, 40), whole(2, 21, 40).mT),
        lambda: (whole(3, 19, 40), whole(40, 24).expand(3, -1, -1)),
    ],
)
def test_both_factors_are_boxes(factors):
    x, z = factors()

    with on_a_gpu_of(FEW):
        pair = matmul(ndim=x.ndim, without=["padding", "persist"])
        report = pair(x, z, result(*x.shape[:-1], z.shape[-1]))

    assert boxed(report) == {"input", "other"}


@pytest.mark.parametrize(
    ("first", "cause"),
    [
        (lambda: whole(19, 41)[:, :40], "% 8 == 0"),
        (lambda: whole(19, 48)[:, 4:44], "data_ptr() % 16"),
        (lambda: whole(19, 80)[:, ::2], "runs of 16 bytes"),
        (lambda: whole(1, 40).expand(19, -1), "not a rectangle"),
    ],
)
def test_an_unfit_factor_keeps_its_pointers_after_a_fit_one(first, cause):
    with on_a_gpu_of(FEW):
        pair, z = matmul(without=["padding", "persist"]), whole(40, 24)

        assert boxed(pair(whole(19, 40), z, result(19, 24))) == {"input", "other"}
        assert boxed(report := pair(first(), z, result(19, 24))) == {"other"}
        assert cause in misses(report)


def test_a_fill_other_than_zero_keeps_the_pointers():
    with on_a_gpu_of(FEW):
        report = matmul(other=1)(whole(19, 40), whole(40, 24), result(19, 24))

    assert not boxed(report) and "`other` is not 0" in misses(report)


@pytest.mark.interpreter
def test_a_factor_that_is_written_keeps_its_pointers():
    x = whole(32, 32)

    with on_a_gpu_of(FEW):
        assert boxed(matmul()(x, whole(32, 32), x)) == {"other"}


@pytest.mark.parametrize(("columns", "is_boxed"), [(40, True), (38, False)])
def test_a_masked_store_is_a_box_if_its_rows_end_on_16_bytes(columns, is_boxed):
    output = strided((35, columns), (48, 1), dtype=torch.float16)

    with on_a_gpu_of(FEW):
        report = matmul()(whole(35, 32), whole(32, 48)[:, :columns], output)

    assert ("output" in boxed(report)) == is_boxed


def test_an_older_gpu_has_none():
    with on_a_gpu_of(FEW, architecture=89):
        report = matmul()(whole(32, 32), whole(32, 32), result(32, 32))

    assert "descriptors" not in fired(report) and "tl.load" in report.source


@pytest.mark.parametrize(("warps", "is_boxed"), [(4, False), (8, True)])
def test_a_product_that_spills_keeps_its_pointers(warps, is_boxed):
    with on_a_gpu_of(FEW), tiles_of(256, 128, 32):
        tensors = [Tensor(2) for _ in range(3)]
        kernel = make(linear.arrangement, linear.matmul_kernel, tensors, num_warps=warps)

        assert bool(boxed(explain(kernel, *(meta(512, 512) for _ in range(3))))) == is_boxed
