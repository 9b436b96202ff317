"""A loop's tiles move to aligned addresses only where nothing can tell."""

import ninetoothed.language as ntl
import pytest
from kernels import tensors
from pass_support import along_rows, centre, copy_rows, fired, misses, with_own_loops
from support import counting, strided


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("columns", [16, 17, 31, 33, 50])
def test_unaligned_rows_are_stored_from_aligned_addresses(columns):
    pair = with_own_loops(along_rows, centre, tensors(2, 2, other=0))
    report = pair(counting(5, 51)[:, :columns], strided((5, columns), (51, 1)))

    assert {"realign", "prefetch"} <= fired(report)


@pytest.mark.usefixtures("large")
def test_only_a_row_that_was_just_read_is_walked_backwards():
    args = (counting(5, 83), strided((5, 83)))
    twice, once = (
        with_own_loops(along_rows, f, tensors(2, 2, other=0))(*args) for f in (centre, copy_rows)
    )

    assert "realign" in fired(twice) & fired(once)
    assert "evict_first" in twice.source and "evict_first" not in once.source


@pytest.mark.usefixtures("large")
def test_a_row_shorter_than_an_alignment_keeps_its_tiles():
    pair = with_own_loops(along_rows, centre, tensors(2, 2, other=0))

    assert "realign" not in fired(pair(counting(5, 7), strided((5, 7))))


def running(x, y):
    total = x[0] * 0

    for i in range(x.shape[0]):
        total += x[i]
        y[i] = total


def first_tile(x, y):
    first = x[0]

    for i in range(x.shape[0]):
        y[i] = x[i] + first


def numbered(x, y):
    for i in range(x.shape[0]):
        y[i] = x[i] + i


def last_tile(x, y):
    value = x[0]

    for i in range(x.shape[0]):
        value = x[i]
        y[i] = value

    y[0] = value


def repeated(x, y):
    for i in range(x.shape[0]):
        y[i] = x[i] + x[0]


def reduced_along_one_axis(x, y):
    peaks = ntl.max(x[0], 0)

    for i in range(x.shape[0]):
        y[i] = x[i] - peaks


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize(
    "application", [reduced_along_one_axis, running, first_tile, numbered, last_tile, repeated]
)
def test_a_loop_that_sees_its_tiles_keeps_them(application):
    report = with_own_loops(along_rows, application, tensors(2, 2, other=0))(
        counting(3, 37), strided((3, 37))
    )

    assert "realign" not in fired(report) and "keeps its unaligned tiles" in misses(report)


def bound_within_a_sum(x, y):
    total = ntl.sum(first := x[0])

    for i in range(x.shape[0]):
        y[i] = first + total


def summed_along_an_unpacked_axis(x, y):
    totals = ntl.sum(*(x[0], 0))

    for i in range(x.shape[0]):
        y[i] = x[i] - totals


def kept_in_a_list(x, y):
    box = [0]
    box[0] = x[0]
    (first,) = box

    for i in range(x.shape[0]):
        y[i] = x[i] - first


def declared_again(x, y):
    first = x[0]

    for i in range(x.shape[0]):
        first: ntl.tensor
        y[i] = x[i] + first


@pytest.mark.interpreter
@pytest.mark.usefixtures("large")
@pytest.mark.parametrize(
    "application",
    [bound_within_a_sum, summed_along_an_unpacked_axis, kept_in_a_list, declared_again],
)
def test_a_tile_that_enters_a_loop_indirectly_is_no_scalar(application):
    pair = with_own_loops(along_rows, application, tensors(2, 2, other=0))

    assert "realign" not in fired(pair(counting(3, 37), strided((3, 37))))
