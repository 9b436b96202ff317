"""Reductions over small windows, opened into chains of loads."""

import math

import pytest
import torch
from ninetoothed import Tensor
from pass_support import fired, misses
from row_support import limited, whole_numbers
from support import Pair, application_of, body_of, strided

import ninetoothed_spec
from ninetoothed_spec import explain
from ninetoothed_spec.runtime.probe import Probe


@pytest.fixture(autouse=True)
def _limited():
    with limited():
        yield


def pooling(x, y):
    windows = x.tile((1, 3, 3), strides=(-1, 2, 2), floor_mode=True).ravel()

    return windows.flatten(end_dim=3).flatten(start_dim=1).tile((8, -1)), y.flatten().tile((8,))


def parts(folder, line, other):
    return pooling, application_of(folder, "x, y", line), (Tensor(3, other=other), Tensor(3))


def test_a_channels_last_pooling_gets_tiles_along_both_orders(tmp_path):
    x, y = whole_numbers(4, 7, 9, strides=(1, 36, 4)), strided((4, 3, 4))
    report = Pair(*parts(tmp_path, "y = ntl.max(x, -1)", -math.inf), num_warps=1)(x, y)

    assert {"windows", "retile"} <= fired(report)
    assert body_of(report.source).count("tl.load") == 9
    assert torch.equal(y, torch.nn.functional.max_pool2d(x, 3, 2))


def test_the_lanes_that_pad_a_window_add_their_fill(tmp_path):
    x, y = whole_numbers(2, 5, 5), strided((2, 2, 2))
    report = Pair(*parts(tmp_path, "y = ntl.sum(x + 1, 1)", 0), num_warps=1)(x, y)

    assert "windows" in fired(report)
    assert torch.equal(y, torch.nn.functional.avg_pool2d(x, 3, 2, divisor_override=1) + 16)


def test_an_output_with_other_sizes_than_the_windows_gets_stocks_result(tmp_path):
    kernels = Pair(*parts(tmp_path, "y = ntl.max(x, 1)", -math.inf), num_warps=1)

    for shape in [(2, 3, 4), (2, 4, 3)]:
        assert kernels(whole_numbers(2, 7, 9), strided(shape)).hit


@pytest.mark.parametrize(
    ("line", "is_exact", "reason"),
    [
        ("y = ntl.sum(x, 1)", True, "regroup"),
        ("y = ntl.max(ntl.cumsum(x, 1), 1)", False, "not lane-wise work"),
    ],
)
def test_a_window_that_stays_a_tile_says_why(tmp_path, line, is_exact, reason):
    kernel = ninetoothed_spec.make(*parts(tmp_path, line, 0), exact=is_exact)
    report = explain(kernel, strided((2, 5, 5)), strided((2, 2, 2)))

    assert "windows" not in fired(report)
    assert reason in misses(report)


def test_the_guard_has_the_counts_that_were_taken_for_equal(tmp_path):
    kernel = ninetoothed_spec.make(*parts(tmp_path, "y = ntl.max(x, 1)", -math.inf), num_warps=1)

    def probe(*output):
        return Probe(kernel, (strided((2, 11, 13)), strided(output)), {})

    program, other = probe(2, 5, 6).bound().program, probe(2, 6, 5).call

    assert program.schedule.opening.counts
    assert program.first_broken(other.numbers(program.schedule))
