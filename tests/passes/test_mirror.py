"""A block whose rows run backwards is loaded forwards."""

import pytest
import torch
from kernels import copy
from pass_support import fired
from row_support import pair_of, whole_numbers
from support import Pair, strided

pytestmark = pytest.mark.usefixtures("large")


def backwards(*dims):
    def arrangement(x, y):
        steps = (slice(None, None, -1 if dim in dims else 1) for dim in range(2))

        return x[tuple(steps)].tile((4, 32)), y.tile((4, 32))

    return arrangement


@pytest.mark.parametrize("dtype", [torch.float16, torch.int64])
@pytest.mark.parametrize("shape", [(8, 16), (5, 48)])
@pytest.mark.parametrize(("dims", "is_mirrored"), [((1,), True), ((0, 1), True), ((0,), False)])
def test_only_a_backward_last_axis_is_flipped(dims, is_mirrored, shape, dtype):
    x, y = whole_numbers(*shape, dtype=dtype), strided(shape, dtype=dtype)
    report = Pair(backwards(*dims), copy, pair_of(), without=["retile"])(x, y)

    assert ("mirror" in fired(report)) == ("tl.flip" in report.source) == is_mirrored
    assert torch.equal(y, x.flip(dims))


def test_unaligned_rows_stay_backwards_since_their_flip_would_cross_warps():
    x, y = whole_numbers(5, 47), strided((5, 47))

    assert "mirror" not in fired(Pair(backwards(1), copy, pair_of(), without=["retile"])(x, y))
