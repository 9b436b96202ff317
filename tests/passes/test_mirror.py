"""A block whose rows run backwards is loaded forwards."""

import pytest
import torch
from kernels import copy
from pass_support import fired
from row_support import pair_of, whole_numbers
from support import Pair, strided


def backwards(*dims):
    def arrangement(x, y):
        steps = (slice(None, None, -1 if dim in dims else 1) for dim in range(2))

        return x[tuple(steps)].tile((4, 8)), y.tile((4, 8))

    return arrangement


@pytest.mark.parametrize("dtype", [torch.float16, torch.int64])
@pytest.mark.parametrize("shape", [(8, 16), (5, 11)])
@pytest.mark.parametrize(("dims", "is_mirrored"), [((1,), True), ((0, 1), True), ((0,), False)])
def test_only_a_backward_last_axis_is_flipped(dims, is_mirrored, shape, dtype):
    x, y = whole_numbers(*shape, dtype=dtype), strided(shape, dtype=dtype)
    report = Pair(backwards(*dims), copy, pair_of(), without=["retile"])(x, y)

    assert ("mirror" in fired(report)) == ("tl.flip" in report.source) == is_mirrored
    assert torch.equal(y, x.flip(dims))
