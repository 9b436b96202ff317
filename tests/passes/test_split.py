"""Several programs to a row, with partial results that the next launch merges."""

import math
import types

import pytest
import sympy
import torch
from ninetoothed import Tensor
from pass_support import copy_rows, fired, misses
from row_support import (
    FEW_PROGRAMS,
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
from ninetoothed_spec.passes.accumulators import RESCALED_MERGE, RESCALED_STEP


@pytest.fixture(autouse=True)
def _limited():
    with limited(FEW_PROGRAMS):
        yield


def pair(arrangement, application, tensors):
    return Pair(arrangement, application, tensors, num_warps=1)


def launches(report):
    return report.source.count("def launch_")


def executed(template, language, **state):
    """Runs the very lines that go into a kernel, on symbols."""
    names = {"tl": language, "exp": state.pop("exp", sympy.exp), "axis": 0, **state}

    for line in template.strip().splitlines():
        exec(line.strip(), names)

    return names["top"], names["other"]


@pytest.mark.parametrize("sign", [1, 0, -1])
def test_a_lanes_step_keeps_its_sum_of_exponentials(sign):
    """``other * exp(top)`` is the sum of the exponentials of all that the lane has seen."""
    top, other = sympy.symbols("top other", real=True)
    tile = top + sign * sympy.Symbol("gap", positive=True)
    language = types.SimpleNamespace(
        abs=sympy.Abs, maximum=sympy.Max, where=lambda test, yes, no: yes if test else no
    )
    new_top, new_other = executed(RESCALED_STEP, language, top=top, other=other, tile=tile)
    before = other * sympy.exp(top) + sympy.exp(tile)

    assert sympy.simplify(new_other * sympy.exp(new_top) - before) == 0
    assert new_top == (tile if sign > 0 else top)


def test_merging_parts_keeps_the_sum_of_exponentials_and_the_maximum():
    class Lanes(list):
        def __sub__(self, scalar):
            return Lanes(lane - scalar for lane in self)

        def __mul__(self, lanes):
            return Lanes(a * b for a, b in zip(self, lanes))

    tops, sums = (Lanes(sympy.symbols(f"{name}:4", real=True)) for name in ("top", "sum"))
    language = types.SimpleNamespace(
        max=lambda lanes, *_, **__: sympy.Max(*lanes), sum=lambda lanes, *_, **__: sum(lanes)
    )
    top, total = executed(
        RESCALED_MERGE, language, top=tops, other=sums, exp=lambda v: Lanes(map(sympy.exp, v))
    )
    before = sum(part * sympy.exp(peak) for peak, part in zip(tops, sums))

    assert top == sympy.Max(*tops)
    assert sympy.expand(total * sympy.exp(top) - before) == 0


@pytest.mark.parametrize("columns", [64, 75])
def test_a_sum_is_merged_by_a_second_launch(columns):
    x = whole_numbers(2, columns)
    y = reduced(x, 1)
    report = pair(along(1), row_sum, pair_of())(x, y)

    assert torch.equal(y, x.sum(1, keepdim=True))
    assert launches(report) == 2
    assert "atomic" not in report.source


def test_a_softmax_of_few_long_rows_in_place_with_whole_parts_masked():
    values = torch.randn(2, 150) * 20
    values[0, 16:64] = -math.inf
    x = tensor(values)
    kernel = ninetoothed_spec.make(along(1), softmax, below_all(), num_warps=1)
    kernel(x, x)

    assert "split" in fired(explain(kernel, x, x))
    torch.testing.assert_close(x.cpu(), values.softmax(1))


def test_the_first_of_equal_maxima_wins_whichever_part_holds_it():
    x = tensor(torch.zeros(2, 200))
    x[0, [130, 20]] = x[1, [199, 112, 113]] = 1
    y = reduced(x, 1, dtype=torch.int32)

    assert "split" in fired(pair(along(1), first_largest, below_all())(x, y))
    assert y.flatten().tolist() == [20, 112]


def test_a_column_reduction_is_split_and_batched():
    x, y = whole_numbers(40, 3), strided((40, 3))

    assert {"split", "batch"} <= fired(pair(along(0), centred, pair_of())(x, y))
    assert torch.equal(y, x - x.sum(0))


def test_each_loop_is_a_launch_and_a_store_between_them_is_made_once(tmp_path):
    application = application_of(
        tmp_path,
        "x, y, r",
        "total = 0.0",
        "for i in range(x.shape[0]):",
        "    total += ntl.sum(x[i])",
        "r[0] = total",
        "top = 0.0",
        "for i in range(x.shape[0]):",
        "    top = ntl.maximum(top, ntl.max(x[i] * total))",
        "for i in range(x.shape[0]):",
        "    y[i] = x[i] + top",
    )
    x, y = whole_numbers(2, 70), strided((2, 70))
    r = reduced(x, 1)
    report = pair(along(1), application, (*pair_of(), Tensor(2)))(x, y, r)

    assert launches(report) == 3
    assert report.source.count("tl.store(r") == 1
    assert torch.equal(y, x + (x * r).amax(1, keepdim=True).clamp(min=0))


def test_a_result_that_is_added_to_memory_is_not_split(tmp_path):
    application = looping(tmp_path, "total += ntl.sum(x[i])", after=["y[0] = y[0] + total"])
    x, y = whole_numbers(2, 70), whole_numbers(2, 1)
    report = pair(along(1), application, pair_of())(x, y)

    assert "split" not in fired(report)
    assert "cannot move past another access" in misses(report)


def test_the_steps_of_a_loop_that_only_stores_are_programs():
    x, y = whole_numbers(2, 70), strided((2, 70))
    report = pair(along(1), copy_rows, pair_of())(x, y)

    assert "split" in fired(report)
    assert "for " not in body_of(report.source)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize(("shape", "dim"), [((4, 300001), 1), ((20000, 96), 0), ((512, 4096), 1)])
def test_the_error_is_within_twice_stocks_and_every_run_gives_the_same_bits(shape, dim, dtype):
    x = tensor(torch.rand(shape) / 8, dtype=dtype)
    results = [reduced(x, dim) for _ in range(3)]

    with limited({"BUSY_PROGRAMS": 512, "BYTES_PER_THREAD": 32, "HELD_PER_THREAD": 64}):
        kernels = Pair(along(dim, size=256), row_sum, pair_of())

        for kernel, y in zip((kernels.stock, kernels.kernel, kernels.kernel), results):
            kernel(x, y)

        assert "sweep" in fired(explain(kernels.kernel, x, results[1]))

    theirs, ours, _ = ((y - x.double().sum(dim, keepdim=True)).abs().max() for y in results)

    assert ours <= 2 * theirs
    assert torch.equal(results[1], results[2])


@pytest.mark.interpreter
def test_a_row_whose_output_overlaps_its_input_is_not_split():
    memory = whole_numbers(2, 260)
    kernels = pair(along(1), centred, pair_of())

    assert "split" in fired(kernels(whole_numbers(2, 256), strided((2, 256))))
    assert "split" not in fired(kernels(memory[:, :256], memory[:, 4:]))
