"""New tiles for loops that only accumulate or store."""

import math

import pytest
import torch
from pass_support import fired, misses
from row_support import (
    along,
    below_all,
    centred,
    first_largest,
    limited,
    looping,
    pair_of,
    reduced,
    row_sum,
    softmax,
    whole_numbers,
)
from support import Pair, application_of, body_of, strided, tensor

import ninetoothed_spec
from ninetoothed_spec import explain
from ninetoothed_spec.compiler.build import build
from ninetoothed_spec.compiler.schedule import Pace, Schedule
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.runtime.probe import Probe


@pytest.fixture(autouse=True)
def _limited():
    with limited():
        yield


def pair(arrangement, application, tensors):
    return Pair(arrangement, application, tensors, num_warps=1)


@pytest.mark.parametrize("size", [1, 3, 4])
@pytest.mark.parametrize("columns", [48, 50])
def test_a_sum_takes_larger_tiles_and_crosses_lanes_once(size, columns):
    x = whole_numbers(2, columns)
    y = reduced(x, 1)
    report = pair(along(1, size=size), row_sum, pair_of())(x, y)
    lines = body_of(report.source).splitlines()

    assert torch.equal(y, x.sum(1, keepdim=True))
    assert "tl.arange(0, 16)" in report.source
    assert [line.startswith(" " * 8) for line in lines if "tl.sum" in line] == [False]


def test_the_lanes_past_the_end_count_as_they_do_in_stock(tmp_path):
    x = whole_numbers(2, 50)
    y = reduced(x, 1)
    report = pair(along(1), looping(tmp_path, "total += ntl.sum(x[i] + 1)"), pair_of())(x, y)

    assert "sweep" in fired(report)
    assert torch.equal(y, x.sum(1, keepdim=True) + 52)


def test_a_row_that_was_flattened_backwards_is_walked_in_memory_order():
    x, y = whole_numbers(2, 6, 8), strided((2, 6, 8))
    report = pair(along(2, 1), centred, pair_of(3))(x, y)

    assert torch.equal(y, x - x.sum((1, 2), keepdim=True))
    assert "//" not in body_of(report.source)


def test_a_row_that_fits_is_loaded_once_and_a_longer_one_takes_a_loop():
    kernels = pair(along(1), centred, pair_of())
    short, long = (kernels(whole_numbers(2, n), strided((2, n))) for n in (30, 34))

    assert body_of(short.source).count("tl.load") == 1
    assert "for " not in body_of(short.source)
    assert "for " in body_of(long.source)


def test_a_row_is_loaded_again_after_a_store_to_the_same_tensor(tmp_path):
    again = ("for i in range(x.shape[0]):", "    y[i] = y[i] + x[i]")
    application = looping(tmp_path, "y[i] = x[i] * 2", before=(), after=again)
    x = tensor([[1, 2, 3, 4, 5, 6]])

    assert "sweep" in fired(pair(along(1), application, pair_of())(x, x))
    assert x.tolist() == [[4, 8, 12, 16, 20, 24]]


@pytest.mark.parametrize("columns", [20, 70])
def test_a_running_maximum_with_its_rescaled_sum(columns):
    x, y = tensor(torch.randn(3, columns) * 30), strided((3, columns))
    kernel = ninetoothed_spec.make(along(1), softmax, below_all(), num_warps=1)
    kernel(x, y)

    assert "sweep" in fired(explain(kernel, x, y))
    torch.testing.assert_close(y, x.softmax(1))


def test_the_first_of_equal_maxima_wins_whichever_lane_holds_it():
    x = tensor(torch.zeros(3, 70))
    x[0, [15, 16, 32]] = 5
    x[1, [69, 53]] = 5
    x[2] = -math.inf
    y = reduced(x, 1, dtype=torch.int32)

    assert "sweep" in fired(pair(along(1), first_largest, below_all())(x, y))
    assert y.flatten().tolist() == [15, 53, -1]


def test_a_flipped_load_becomes_a_load_from_the_other_end(tmp_path):
    line, before = "y[i] = ntl.flip(x[count - 1 - i], 0)", ["count = x.shape[0]"]
    x, y = whole_numbers(2, 48), strided((2, 48))
    report = pair(along(1), looping(tmp_path, line, before=before, after=()), pair_of())(x, y)

    assert torch.equal(y, x.flip(1))
    assert "flip" not in report.source


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (["total = total * 2 + ntl.sum(x[i])"], "`total` is not just a sum"),
        (["total += ntl.max(x[i])"], "`total` is not just a sum"),
        (["total += ntl.sum(x[i])", "y[i] = x[i] + total"], "uses a running result"),
        (["y[i] = ntl.cumsum(x[i], 0)"], "it uses `cumsum`"),
        (["total += ntl.sum(x[i])", "y[i + 1] = y[i] + x[i]"], "one element of `y`"),
    ],
)
def test_a_loop_whose_tiles_matter_keeps_them_and_says_why(tmp_path, lines, reason):
    x, y = whole_numbers(2, 40), whole_numbers(2, 40)
    report = pair(along(1), looping(tmp_path, *lines), pair_of())(x, y)

    assert "sweep" not in fired(report)
    assert reason in misses(report)


@pytest.mark.parametrize(
    ("divisor", "is_swept", "mean"), [("4", True, 10), ("zero", False, math.inf)]
)
def test_a_divisor_that_may_be_zero_does_not_meet_single_lanes(tmp_path, divisor, is_swept, mean):
    line, before = f"total += ntl.sum(x[i]) / {divisor}", ["total = 0.0", "zero = 0.0"]
    x, y = tensor([[0, 2] * 20]), strided((1, 1))
    report = pair(along(1), looping(tmp_path, line, before=before), pair_of())(x, y)

    assert ("sweep" in fired(report)) == is_swept
    assert y.item() == mean


def test_a_loop_of_a_fixed_length_after_a_row_that_is_one_tile(tmp_path):
    after = ["for i in range(2):", "    y[i] = x[i] + total"]
    application = looping(tmp_path, "total += ntl.sum(x[i])", after=after)
    x, y = whole_numbers(2, 16), strided((2, 16))

    assert "sweep" in fired(pair(along(1, size=16), application, pair_of())(x, y))
    assert torch.equal(y, x + x.sum(1, keepdim=True))


def test_one_tile_is_refused_for_a_row_that_is_surely_longer(tmp_path):
    loop = application_of(tmp_path, "x, y", "for i in range(3):", "    y[i] = x[i]")
    kernel = ninetoothed_spec.make(along(1), loop, pair_of(), num_warps=1)
    plain = Probe(
        kernel.without("sweep", "batch"), (strided((1, 12)), strided((1, 12))), {}
    ).variant()
    schedule = Schedule(paces=(Pace(0, 2, is_whole=True),))

    with pytest.raises(ObstacleError, match="longer than 2"):
        build(plain.original, plain.facts.premises, schedule)


def test_an_exact_kernel_keeps_the_tiles_of_a_sum_but_not_those_of_a_store():
    x, y = tensor(torch.randn(2, 70)), strided((2, 70))
    kernel = ninetoothed_spec.make(along(1), centred, pair_of(), num_warps=1, exact=True)
    report = explain(kernel, x, y)

    assert "tl.zeros((4,)" in report.source
    assert "tl.arange(0, 16)" in report.source
    assert "no `exact=True`" in misses(report)


def test_an_output_that_overlaps_the_input_in_part_keeps_stocks_order():
    memory = whole_numbers(1, 71)
    report = pair(along(1), centred, pair_of())(memory[:, :70], memory[:, 1:])

    assert "sweep" not in fired(report)
    assert "do not overlap" in misses(report)
