"""Loads for several steps at once, in a loop whose tiles must stay."""

import pytest
import torch
from pass_support import fired
from row_support import along, looping, pair_of, whole_numbers
from support import Pair, strided

pytestmark = pytest.mark.usefixtures("large")


def running_sum(folder, without=()):
    lines = ["y[i] = ntl.cumsum(x[i], 0) + total + i", "total += ntl.sum(x[i])"]

    return Pair(
        along(1), looping(folder, *lines, after=()), pair_of(), without=without, num_warps=1
    )


@pytest.mark.parametrize("columns", [20, 32, 75])
def test_whole_rounds_and_then_the_rest(tmp_path, columns):
    x, y = whole_numbers(2, columns), strided((2, columns))
    report = running_sum(tmp_path)(x, y)

    assert "unroll" in fired(report)
    assert torch.equal(y, x.cumsum(1) + torch.arange(columns, device=x.device) // 4)


def test_all_of_a_rounds_loads_come_before_its_first_store(tmp_path):
    kernels = running_sum(tmp_path, without=["prefetch"])
    source = kernels(whole_numbers(2, 64), strided((2, 64))).source

    assert source.partition("tl.store")[0].count("tl.load") >= 8


def test_no_load_moves_ahead_of_a_store_to_its_tensor(tmp_path):
    x = whole_numbers(2, 64)

    assert "unroll" not in fired(running_sum(tmp_path)(x, x))


def test_no_load_moves_ahead_of_a_store_to_a_tensor_that_it_overlaps(tmp_path):
    memory = whole_numbers(1, 68)

    assert "unroll" not in fired(running_sum(tmp_path)(memory[:, :64], memory[:, 4:]))
