"""A load of what was just stored takes the stored value."""

import ninetoothed.language as ntl
import pytest
import torch
from kernels import tensors
from ninetoothed import Tensor
from support import (
    DEVICE,
    Pair,
    counting,
    strided,
    tensor,
    tiled,
)
from test_order import BARRIER, order_of, read_back

from ninetoothed_spec import explain, make


@pytest.mark.parametrize("size", [32, 27])
@pytest.mark.parametrize("dtype", [torch.float16, torch.int16, torch.float64])
def test_a_value_that_was_just_stored_is_forwarded_with_its_cast(dtype, size):
    x, h = tensor(torch.linspace(0, 3000, size)), strided((size,), dtype=dtype)
    y = strided((size,), dtype=torch.float64)
    report = Pair(tiled(16), read_back, tensors(1, 1, 1, other=0), num_warps=1)(x, h, y)

    assert torch.equal(y, ((x + 1).to(dtype) * 2).double())
    assert "load(h" not in report.source and BARRIER not in report.source


def sum_of_read_back(x, h, y):
    h = x + 1
    y = ntl.sum(h) + x * 0


def test_a_masked_lane_is_forwarded_as_the_fill():
    declared = (Tensor(1, other=0), Tensor(1, other=100), Tensor(1))
    y = strided((3,))
    make(tiled(4), sum_of_read_back, declared)(counting(3), strided((3,)), y)

    assert y.tolist() == [2 + 3 + 4 + 100] * 3


def test_a_boolean_is_read_back_as_the_byte_that_was_stored():
    h, y = torch.ones(4, dtype=torch.bool, device=DEVICE), strided((4,))
    kernel, x = make(tiled(4), read_back, tensors(1, 1, 1)), tensor([-0.5, 0, 255, 1])
    kernel(x.int(), h, y)

    assert y.tolist() == [2, 2, 0, 2] and order_of(explain(kernel, x, h, y)) == "LS|LS"


def test_lanes_that_share_an_address_are_not_forwarded():
    kernel = make(tiled(2, 4), read_back, tensors(2, 2, 2))
    h = strided((2, 4), (0, 1))

    assert order_of(explain(kernel, counting(2, 4), h, strided((2, 4)))) == "LS|LS"


def overwritten_between(x, h, z, y):
    h = x
    z = 7.0
    y = h


def test_forwarding_minds_a_store_through_another_argument():
    kernel, h, y = make(tiled(8), overwritten_between, tensors(1, 1, 1, 1)), *counting(2, 8)

    for z, expected in ((strided((8,)), 1), (h, 7), (strided((8,)), 1)):
        kernel(tensor([1] * 8), h, z, y)

        assert y.tolist() == [expected] * 8
        assert (BARRIER in explain(kernel, tensor([1] * 8), h, z, y).source) == (z is h)
