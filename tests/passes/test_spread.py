"""The steps of an outer loop as programs."""

import pytest
import torch
from pass_support import fired, misses
from row_support import along, limited, looping, pair_of, whole_numbers
from support import Pair, application_of, body_of, strided

from ninetoothed_spec import explain, freeze


@pytest.fixture(autouse=True)
def _limited():
    with limited():
        yield


def all_tiles(*arguments):
    return tuple(argument.tile((2, 4)).tile((-1, -1)) for argument in arguments)


def test_one_program_with_two_loops_becomes_many(tmp_path):
    application = application_of(
        tmp_path,
        "x, y",
        "for i in range(x.shape[0]):",
        "    for j in range(x.shape[1]):",
        "        y[i, j] = x[i, j] + i",
    )
    x, y = whole_numbers(5, 22), strided((5, 22))
    report = Pair(all_tiles, application, pair_of(), num_warps=1)(x, y)

    assert {"spread", "sweep"} <= fired(report)
    assert torch.equal(y, x + torch.arange(5, device=x.device)[:, None] // 2)


def test_steps_that_each_reduce_their_own_tile_lose_their_loop(tmp_path):
    application = looping(tmp_path, "y[i] = x[i] - ntl.max(x[i])", before=(), after=())
    x, y = whole_numbers(3, 12), strided((3, 12))
    report = Pair(along(1), application, pair_of(), num_warps=1)(x, y)
    groups = x.view(3, 3, 4)

    assert "spread" in fired(report)
    assert "for " not in body_of(report.source)
    assert torch.equal(y, (groups - groups.amax(2, keepdim=True)).view(3, 12))


@pytest.mark.parametrize(
    ("line", "after", "reason"),
    [
        ("y[i] = y[i - 1] + ntl.max(x[i])", (), "one element of `y`"),
        ("y[i] = x[i] + ntl.max(x[i])", ("y[0] = x[1]",), "also stores outside it"),
    ],
)
def test_steps_that_depend_on_something_stay_and_say_why(tmp_path, line, after, reason):
    application = looping(tmp_path, line, before=(), after=after)
    tensors = (pair_of()[0], pair_of()[0])
    report = Pair(along(1), application, tensors, num_warps=1)(
        *(whole_numbers(3, 12) for _ in "xy")
    )

    assert "spread" not in fired(report)
    assert reason in misses(report)


def test_steps_that_write_one_element_stay_in_their_program(tmp_path):
    application = looping(tmp_path, "y[i] = x[i] - ntl.max(x[i])", before=(), after=())
    kernels = Pair(along(1), application, pair_of(), num_warps=1)
    report = explain(kernels.kernel, strided((3, 12)), strided((3, 12), (8, 1)))

    assert "spread" not in fired(report)
    assert "y does not overlap itself" in misses(report)


def test_a_loop_without_steps_stays_a_loop(tmp_path):
    lines = ("for i in range(1, x.shape[0]):", "    y[i] = x[i] - ntl.max(x[i])")
    pair = Pair(along(1), application_of(tmp_path, "x, y", *lines), pair_of(), num_warps=1)

    for width, is_spread in ((4, False), (12, True), (3, False)):
        report = pair(whole_numbers(3, width), strided((3, width)))

        assert report.hit and ("spread" in fired(report)) == is_spread


def test_a_frozen_spread_loop_takes_no_call_without_steps(tmp_path):
    lines = ("for i in range(2, x.shape[0]):", "    y[i] = x[i] - ntl.max(x[i])")
    pair = Pair(along(1), application_of(tmp_path, "x, y", *lines), pair_of(), num_warps=1)
    pair(whole_numbers(3, 20), strided((3, 20)))
    freeze(background=False)

    # One step, none, and a stop before the start.
    for width, is_spread in ((12, True), (8, False), (3, False)):
        assert ("spread" in fired(pair(whole_numbers(3, width), strided((3, width))))) == is_spread
