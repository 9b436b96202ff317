"""A `constexpr` size that only indices and masks use becomes a run-time value once it varies."""

import ninetoothed.language as ntl
import pytest
from kernels import copy
from ninetoothed import Tensor
from pass_support import fired, misses
from support import Pair, counting, strided, tiled

CONSTEXPR = {"constexpr": True, "upper_bound": 64}


def declared(*ranks, other=0):
    return [Tensor(rank, shape_options=CONSTEXPR, other=other) for rank in ranks]


def test_lengths_share_one_source_once_they_vary():
    pair = Pair(tiled(16), copy, declared(1, 1))
    first, *others = (pair(counting(n), strided((n,))) for n in (21, 37, 5, 59))

    assert "constexpr" not in fired(first) and "< 21" in first.source
    assert all("constexpr" in fired(report) for report in others)
    assert len({report.source for report in others}) == 1


def test_a_size_that_stays_is_still_a_constant():
    pair = Pair(tiled(1, 16), copy, declared(2, 2))
    reports = [pair(counting(rows, 21), strided((rows, 21))) for rows in (2, 3, 5)]

    assert reports[1].source == reports[2].source and "< 21" in reports[2].source


def test_a_whole_row_compiles_once_for_each_power_of_two():
    def centred(x, y):
        y = x - ntl.max(x)

    pair = Pair(tiled(1, -1), centred, declared(2, 2, other=float("-inf")))
    sources = {n: pair(-counting(3, n), strided((3, n))).source for n in (9, 11, 13, 16, 19, 23)}

    assert sources[11] == sources[13] != sources[19] == sources[23]
    assert "mask" not in sources[16]


def by_its_length(x, y):
    y = x * x.source.shape[0]


def by_its_tiles(x, y):
    total = 0

    for i in ntl.static_range((x.source.shape[0] + 15) // 16):
        total += i

    y = x + total


def in_a_branch(x, y):
    if x.source.shape[0] > 30:
        y = x


@pytest.mark.parametrize("application", [by_its_length, by_its_tiles, in_a_branch])
def test_a_size_that_the_application_sees_stays_and_is_explained(application):
    pair = Pair(tiled(16), application, declared(1, 1))
    *_, report = (pair(counting(n), strided((n,))) for n in (21, 37, 59))

    assert "each value of `x.size(0)` compiles" in misses(report)


def test_a_negative_quotient_is_still_rounded_down():
    def arrangement(y, x):
        return y.tile((1,)), x.tile((4,), strides=(2,), floor_mode=True).tile((-1,))

    def application(y, x):
        total = 0

        for _ in range(x.shape[0]):
            total += 1

        y = total

    pair, found = Pair(arrangement, application, declared(1, 1)), []

    for length in (8, 10, 12, 3):
        report = pair(y := strided((1,)), counting(length))
        found.append((y.item(), "constexpr" in fired(report)))

    assert found == [(3, False), (4, True), (5, True), (0, False)]
    assert report.hit
