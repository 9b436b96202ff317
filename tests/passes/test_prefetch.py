"""A loop loads one step ahead only what it may."""

import ninetoothed.language as ntl
import pytest
from kernels import tensors
from pass_support import along_rows, centre, copy_rows, fired, misses, with_own_loops
from support import counting, strided

from ninetoothed_spec import explain
from ninetoothed_spec.passes import prefetch


def single_rows(*arguments):
    arranged = along_rows(*arguments)

    for rows in arranged:
        rows.dtype.dtype = rows.dtype.dtype.squeeze(0)

    return arranged


def shrinking_rows(x, y):
    for i in range(x.shape[0] - x[0].offsets(0)):
        y[i] = x[i]


def growing_rows(x, y):
    for i in range(x[0].offsets(0) % x.shape[0] + 1):
        y[i] = x[i]


@pytest.mark.interpreter
@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("application", [shrinking_rows, growing_rows])
@pytest.mark.parametrize("columns", [48, 45])
def test_a_loop_may_have_another_length_in_each_program(application, columns):
    pair = with_own_loops(single_rows, application, tensors(2, 2))

    assert pair(counting(5, columns), strided((5, columns), (51, 1))).hit


@pytest.mark.interpreter
@pytest.mark.usefixtures("large")
@pytest.mark.parametrize(("columns", "shift"), [(64, 16), (37, 3), (37, 16)])
def test_a_loop_that_writes_what_it_will_read_keeps_its_order(columns, shift):
    pair, buffer = with_own_loops(along_rows, copy_rows, tensors(2, 2)), counting(512)
    x, apart, y = (buffer[n : n + 2 * columns].view(2, -1) for n in (0, 256, shift))

    assert "prefetch" in fired(pair(x, apart))
    assert not {"prefetch", "realign"} & fired(pair(x, y))


@pytest.mark.usefixtures("large")
def test_realigning_alone_needs_tensors_that_are_apart(monkeypatch):
    monkeypatch.setattr(prefetch, "_MAX_ELEMENTS_PER_THREAD", 0)
    pair, buffer = with_own_loops(along_rows, copy_rows, tensors(2, 2)), counting(512)
    x, apart, y = (buffer[n : n + 74].view(2, -1) for n in (0, 256, 3))

    assert "realign" in fired(pair(x, apart))
    assert "realign" not in fired(explain(pair.kernel, x, y))


def each_other_tile(x, y):
    for i in range(x.shape[0]):
        if i % 2 == 0:
            y[i] = x[i]


def raw_store(x, y):
    for i in range(x.shape[0]):
        y[i] = x[i]
        ntl.store(x.source.data_ptr() + 16, 0.0)


def chained_comparison(x, y):
    for i in range(x.shape[0]):
        y[i] = i < 0 < x[i]


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize(
    "application",
    [each_other_tile, raw_store, pytest.param(chained_comparison, marks=pytest.mark.interpreter)],
)
def test_a_load_that_may_not_move_stays(application):
    report = with_own_loops(along_rows, application, tensors(2, 2))(
        counting(1, 64), strided((1, 64))
    )

    assert "prefetch" not in fired(report) and "waits for each load" in misses(report)


@pytest.mark.usefixtures("large")
def test_prefetching_adds_no_mask_to_whole_tiles():
    report = with_own_loops(along_rows, centre, tensors(2, 2))(counting(2, 48), strided((2, 48)))

    assert "prefetch" in fired(report) and "mask" not in report.source
