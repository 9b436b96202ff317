"""An application that uses ``.offsets()`` gets new tiles, and sees the same numbers."""

import ninetoothed.language as ntl
import pytest
import torch
from kernels import tensors
from ninetoothed import Tensor
from pass_support import fired, misses
from support import Pair, application_of, body_of, counting, flat, strided, tiled

import ninetoothed_spec
from ninetoothed_spec import explain
from ninetoothed_spec.metrics import measure

pytestmark = pytest.mark.usefixtures("large")


def dropout(x, y):
    y = ntl.where(ntl.rand(7, x.offsets()) > 0.5, x, 0)


def test_random_numbers_follow_their_elements():
    x, y = counting(9, 5).T, strided((5, 9), (1, 5))
    report = Pair(flat(8), dropout, tensors(2, 2))(x, y)

    assert 0 < y.count_nonzero() < y.numel()
    assert "retile" in fired(report) and measure(report.source).div_mod_count == 0


def upper(x, y):
    y = ntl.where(x.offsets(0)[:, None] <= x.offsets(1)[None, :], x, 0)


@pytest.mark.parametrize("x", [counting(7, 9), counting(9, 7).T])
def test_new_axes_become_those_of_the_new_tile(x):
    report = Pair(tiled(4, 4), upper, tensors(2, 2))(x, y := strided((7, 9)))

    assert torch.equal(y, x.triu()) and "retile" in fired(report)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["y = x + x.offsets(0)"], "where its tile begins"),
        (["y = x + x.offsets(0)[None, :]"], "where its tile begins"),
        (["rows = y.offsets(0)", "y = rows[:, None] - rows[None, :]"], "two different axes"),
        (["y = x + ntl.max(x.offsets(1))"], "`max`"),
    ],
)
def test_offsets_that_show_the_tile_keep_it(tmp_path, lines, cause):
    pair = Pair(tiled(4, 4), application_of(tmp_path, "x, y", *lines), tensors(2, 2))
    report = pair(counting(8, 8), strided((8, 8)))

    assert report.hit and "retile" not in fired(report) and cause in misses(report)


def by_row(x, y):
    if x.offsets(0) > 1:
        y = x


def test_a_branch_on_a_row_keeps_the_tiles():
    def rows(*arguments):
        arranged = tiled(1, 4)(*arguments)

        for tensor in arranged:
            tensor.dtype = tensor.dtype.squeeze(0)

        return arranged

    assert "branches on data" in misses(
        Pair(rows, by_row, tensors(2, 2))(counting(4, 4), strided((4, 4)))
    )


def rolled(y, x, shift):
    size = x.source.shape[1]
    column = (y.offsets(1) + size - shift) % size
    y = x.source[y.offsets(0), column]


def rolled_by_address(y, x, shift):
    size = x.source.shape[1]
    address = x.source.data_ptr() + y.offsets(0) * x.source.stride(0)
    y = ntl.load(address + (y.offsets(1) + size - shift) % size * x.source.stride(1))


def roll(application, is_constant=True, size=8):
    declared = [*tensors(2, 2, other=0), Tensor(0, constexpr=is_constant)]

    return Pair(lambda y, x, shift: (*flat(size)(y), x.tile((1, 1)), shift), application, declared)


@pytest.mark.parametrize("application", [rolled, rolled_by_address])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_roll_by_a_constant_is_a_plain_copy(application, is_transposed):
    x = counting(8, 256).T if is_transposed else counting(256, 8)
    report = roll(application, size=512)(y := torch.empty_like(x), x, 3)

    assert torch.equal(y, x.roll(3, 1)) and "retile" in fired(report)
    assert "mask" not in report.source and "barrier" not in report.source


@pytest.mark.parametrize("application", [rolled, rolled_by_address])
def test_a_shift_past_the_size_keeps_its_negative_remainders(application):
    pair = roll(application)

    assert "retile" in fired(pair(strided((4, 6)), counting(4, 6), 5))
    assert "retile" not in fired(pair(strided((4, 3)), counting(4, 3), 5))


@pytest.mark.parametrize("shift", [3, 20])
def test_a_roll_by_a_run_time_number_keeps_its_bounds(shift):
    x, y = counting(5, 16), strided((5, 16))
    report = roll(rolled, is_constant=False)(y, x, shift)

    assert "retile" in fired(report) and "column >= 0" in report.source
    assert torch.equal(y, x.roll(shift, 1)) == (shift == 3)


def test_an_address_that_may_leave_its_tensor_keeps_the_tiles():
    unknown = roll(rolled_by_address, is_constant=False)(strided((4, 8)), counting(4, 8), 3)
    short = roll(rolled_by_address)(strided((4, 8)), counting(3, 8), 3)

    assert "may read anywhere (needs `.source[...]`" in misses(unknown)
    assert "may leave `x`" in misses(short)


@pytest.mark.interpreter
def test_a_roll_in_place_keeps_its_order():
    x = counting(2, 16)

    assert "do not overlap" in misses(roll(rolled_by_address)(x, x, 3))


def hashed(y, x, shift):
    column = y.offsets(1) * 1073741825 % 7
    y = x.source[y.offsets(0), column]


def test_a_product_that_wraps_still_does():
    y = strided((1, 8))
    roll(hashed)(y, counting(1, 8), 0)

    assert y[0].tolist() == [1, 3, 1, 0, 5, 7, 0, 0]


def shifted(y, x, shift):
    column = y.offsets(1) - shift
    address = x.source.data_ptr() + y.offsets(0) * x.source.stride(0) + column * x.source.stride(1)
    y = ntl.load(address, mask=column >= 0, other=9)


def test_a_load_keeps_its_own_mask_and_fill():
    report = roll(shifted)(y := strided((2, 4)), counting(2, 4), 2)

    assert y.tolist() == [[9, 9, 1, 2], [9, 9, 5, 6]] and "retile" in fired(report)
    assert "column" not in body_of(report.source)


def hashed_rows(y, x, k):
    row = y.offsets(0) * 1103515245 % x.source.shape[0]
    column = (y.offsets(1) + k) % x.source.shape[1]
    y = x.source[row, column]


def test_new_tiles_make_no_literal_that_passes_int32():
    def arrangement(y, x, k):
        return y.flatten().tile((2048,)), x.tile((1, 1)), k

    kernel = ninetoothed_spec.make(arrangement, hashed_rows, tensors(2, 2, 0), num_warps=4)
    source = explain(kernel, strided((2, 512)), counting(2, 512), 0).source

    assert "2207030490" not in source
