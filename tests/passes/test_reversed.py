"""Slices with negative steps are simplified like any other."""

import pytest
import torch
from kernels import copy, copy_into_first, tensors
from pass_support import fired
from support import Pair, body_of, counting, flat, strided, tiled

from ninetoothed_spec.metrics import measure

BACK = slice(None, None, -1)

ALL = slice(None)


@pytest.mark.parametrize(("dims", "divisions"), [((0,), 2), ((1,), 2), ((0, 1), 0)])
def test_a_flip_needs_no_mask(dims, divisions):
    key = tuple(BACK if dim in dims else ALL for dim in range(2))
    x, y = counting(4, 8), strided((4, 8))
    report = Pair(lambda x, y: flat(16)(x[key], y), copy, tensors(2, 2))(x, y)

    assert torch.equal(y, x.flip(dims)) and "mask" not in report.source
    assert measure(report.source).div_mod_count <= divisions


@pytest.mark.parametrize("key", [slice(None, None, -2), slice(-2, 1, -3), slice(5, 2, -1)])
@pytest.mark.parametrize("size", [8, 9, 13])
def test_any_negative_step(key, size):
    x, expected = counting(size), list(range(1, size + 1))[key]
    y = strided((len(expected),))
    report = Pair(lambda x, y: flat(4)(x[key], y), copy, tensors(1, 1))(x, y)

    assert y.tolist() == expected and "// -" not in body_of(report.source)


def test_a_slice_that_is_shorter_than_empty_falls_back():
    pair = Pair(lambda y, x: flat(4)(y, x[:5:-2]), copy_into_first, tensors(1, 1, other=0))

    assert pair(strided((2,)), counting(9)).hit
    assert not pair(strided((2,)), counting(2)).hit


@pytest.mark.parametrize("shape", [(4, 16), (3, 7)])
def test_a_reversed_output_is_stored_forwards(shape):
    x, y = counting(*shape), strided(shape)
    report = Pair(lambda x, y: tiled(1, 8)(x, y[:, ::-1]), copy, tensors(2, 2))(x, y)

    assert torch.equal(y, x.flip(1)) and "retile" in fired(report)
    assert "y + y_offsets" in report.source


@pytest.mark.interpreter
def test_a_flip_in_place_keeps_its_order(large):
    x = counting(16)

    assert "retile" not in fired(Pair(lambda x, y: flat(4)(x[::-1], y), copy, tensors(1, 1))(x, x))
