"""A copy through windows becomes a permutation of digits."""

import pytest
import torch
from kernels import copy, tensors
from pass_support import fired
from support import Pair, counting, flat, strided
from torch.nn.functional import pixel_shuffle, pixel_unshuffle, unfold

from ninetoothed_spec import TilingHint
from ninetoothed_spec.runtime.probe import Probe


def by_windows(r):
    def windows(tensor, shape):
        return tensor.tile(shape).ravel().flatten(end_dim=3).flatten(start_dim=1).tile((8, -1))

    return lambda x, y: (windows(x, (1, r, r)), windows(y, (r * r, 1, 1)))


def flattened(r):
    return lambda x, y: flat(16)(x.tile((1, r, r)).ravel().permute((0, 3, 4, 5, 1, 2)), y)


@pytest.mark.parametrize("arrangement", [by_windows, flattened])
@pytest.mark.parametrize("r", [2, 3])
def test_pixel_unshuffle_is_linear_in_its_digits(arrangement, r):
    pair = Pair(arrangement(r), copy, tensors(3, 3))
    x, y = counting(2, 3 * r, 5 * r), strided((2 * r * r, 3, 5))
    report = pair(x, y)

    assert torch.equal(y, pixel_unshuffle(x, r)) and "retile" in fired(report)
    assert all(Probe(pair.kernel, (x, y), {}).variant().lattice.forms.values())


def test_pixel_shuffle():
    x, y = counting(8, 3, 5), strided((2, 6, 10))
    report = Pair(lambda x, y: by_windows(2)(y, x)[::-1], copy, tensors(3, 3))(x, y)

    assert torch.equal(y, pixel_shuffle(x, 2)) and "retile" in fired(report)


def test_scaled_sizes_are_guarded():
    hint = TilingHint(scaled_sizes=[(("x", -1), 2, ("y", -1)), (("y", 0), 4, ("x", 0))])
    pair = Pair(by_windows(2), copy, tensors(3, 3, other=0), hint)

    assert pair(counting(1, 4, 6), strided((4, 2, 3))).hit
    assert not pair(counting(1, 4, 5), strided((4, 2, 3))).hit
    assert not pair(counting(2, 4, 6), strided((4, 2, 3))).hit


def test_a_factor_is_positive():
    with pytest.raises(ValueError, match="at least 1"):
        TilingHint(scaled_sizes=[(("x", 0), 0, ("y", 0))])


def test_im2col_gets_larger_tiles(large):
    def arrangement(x, y):
        x = x.pad(((0, 0), (1, 1), (1, 1))).tile((-1, 3, 3), strides=(-1, 1, 1)).squeeze(0)

        return x.ravel().flatten(end_dim=2).flatten(start_dim=1).tile((4, 4)), y.tile((4, 4))

    x, y = counting(2, 4, 5), strided((20, 18))
    report = Pair(arrangement, copy, tensors(3, 2, other=0))(x, y)

    assert torch.equal(y, unfold(x, 3, padding=1).T) and "retile" in fired(report)
