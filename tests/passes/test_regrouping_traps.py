"""Applications on which new tiles, merged programs or unrolled steps could change the result."""

import json
import math

import pytest
import torch
from ninetoothed import Tensor
from pass_support import fired, misses
from row_support import along, limited, reduced, whole_numbers
from support import Pair, application_of, meta, run_script, strided, tensor

import ninetoothed_spec
from ninetoothed_spec import explain

LOOP, STATIC = "for i in range(x.shape[0]):", "for i in ntl.static_range(4):"

INTEGERS = "total = ntl.zeros((4,), ntl.int32)"


@pytest.fixture(autouse=True)
def _limited():
    with limited():
        yield


def one_tile(*arguments):
    rows = [t.tile((1,) * (t.ndim - 1) + (4,)) for t in arguments]

    for row in rows:
        row.dtype = row.dtype.squeeze(tuple(range(row.ndim - 1)))

    return tuple(rows)


def one_element(*arguments):
    """Each step of the loop takes one row of a tile of columns."""
    columns = [t.tile((1, 4)).tile((-1, 1)) for t in arguments]

    for column in columns:
        column.dtype = column.dtype.squeeze(1)

    return tuple(columns)


def parts(folder, lines, count=2, arrangement=None, other=0, ndim=2):
    application = application_of(folder, ", ".join("xyz"[:count]), *lines)
    tensors = tuple(Tensor(ndim, other=other) for _ in range(count))

    return arrangement or along(1), application, tensors


def run(folder, lines, *args, **options):
    """Also compares with stock."""
    return Pair(*parts(folder, lines, len(args), ndim=args[0].ndim, **options), num_warps=1)(*args)


def test_lanes_past_the_row_do_not_subtract_one_infinite_fill_from_another(tmp_path):
    lines = ["total = 0.0", LOOP, "    total += ntl.sum(ntl.exp2(x[i] - z[i]))", "y[0] = total"]
    x, y = tensor([[3] * 12]), strided((1, 1))

    assert "sweep" in fired(run(tmp_path, lines, x, y, tensor([[2] * 12]), other=-math.inf))
    assert y.item() == 24


FOLDS = {
    "counts wrap without a sign": (
        ["total = ntl.cast(0, ntl.int64)", LOOP],
        "total += ntl.sum(x[i] > 9) - ntl.sum(x[i] == 1.5)",
        4 * (2**32 - 4),
    ),
    "a cast truncates the sum and not the term": (
        ["total = ntl.full((4,), 9, ntl.int32)", LOOP],
        "total = ntl.cast(total - x[i], ntl.int32)",
        4,
    ),
    "a static loop makes floats of integers": ([INTEGERS, STATIC], "total += x[i]", 24),
    "a static loop widens a half": (
        ["total = ntl.zeros((4,), ntl.float16)", STATIC],
        "total += x[i] * 4099",
        24 * 4099,
    ),
    "a step reads the type of a maximum": (
        ["total = ntl.full((4,), float('-inf'), ntl.float32)", LOOP],
        "total = ntl.maximum(total, ntl.cast(x[i], total.dtype))",
        1.5,
    ),
}


@pytest.mark.parametrize("name", FOLDS)
def test_a_fold_keeps_the_types_that_its_steps_compute_in(tmp_path, name):
    before, update, expected = FOLDS[name]
    result = f"ntl.{'max' if 'maximum' in update else 'sum'}(total)"
    result = result if "(4,)" in before[0] else "total"
    x, y = tensor([[1.5] * 16]), strided((1, 1), dtype=torch.float64)
    run(tmp_path, [*before, f"    {update}", f"y[0] = {result}"], x, y)

    assert y.item() == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["top = x[i]", "top = ntl.maximum(old, ntl.max(top))"],
        ["top = ntl.maximum(old, ntl.max(ntl.cast(ntl.cast(x[i], old.dtype), ntl.float32)))"],
    ],
)
def test_a_running_maximum_may_go_by_another_name_within_a_step(tmp_path, lines):
    loop = [LOOP, *(f"    {line}" for line in ["old = top", *lines])]
    x, y = tensor([range(40)]), strided((1, 1))
    run(tmp_path, ["top = 2.0", *loop, "y[0] = top"], x, y)

    assert y.item() == 39


def test_a_position_counts_from_the_tile_if_the_author_says_so(tmp_path):
    lines = [
        *("top = float('-inf')", "place = 0", "for i in range(1, x.shape[0]):"),
        "    best = ntl.max(x[i])",
        "    place = ntl.where(best > top, ntl.argmax(x[i], 0) + -1, place)",
        *("    top = ntl.maximum(top, best)", "y[0] = place"),
    ]
    x, y = tensor([range(16)]), strided((1, 1))
    run(tmp_path, lines, x, y)

    assert y.item() == 2


def test_a_running_maximum_that_starts_as_a_nan_stays_one(tmp_path):
    """Only a GPU's ``maximum`` would drop it."""
    lines = ["top = x[0]", LOOP, "    top = ntl.where(x[i] > top, x[i], top)", "y[0] = top"]
    x = tensor([[math.nan], [1], [2], [3]])
    y = reduced(x, 0)

    assert "sweep" not in fired(run(tmp_path, lines, x, y, arrangement=one_element))
    assert y.isnan().all()


@pytest.mark.parametrize("work", ["x[i]", "ntl.flip(ntl.sort(x[i]), 0)"])
@pytest.mark.parametrize(
    ("factor", "factors"), [("2**i", [1, 2, 4, 8]), ("((i - 3) // 2)", [-2, -1, -1, 0])]
)
def test_a_static_loops_variable_stays_a_constant(tmp_path, work, factor, factors):
    x, y = tensor([[1] * 16]), strided((1, 16))
    run(tmp_path, [STATIC, f"    y[i] = ({work}) * {factor}"], x, y)

    assert y[0, ::4].tolist() == factors


@pytest.mark.interpreter
@pytest.mark.parametrize("work", ["x[i]", "ntl.sort(x[i])", "x[i] + ntl.cast(y[0], ntl.int8) * 0"])
def test_an_interpreted_loops_variable_takes_the_type_of_a_narrow_tile(tmp_path, work):
    x, y = tensor([[100] * 32], dtype=torch.int8), strided((1, 32))
    run(tmp_path, [LOOP, f"    y[i] = ({work}) * i"], x, y)

    assert y[0, 8].item() == 200 - 256


@pytest.mark.parametrize("name", ["float", "range"])
def test_a_local_may_have_the_name_of_a_builtin(tmp_path, name):
    lines = ["top = -99.0", "for i in ntl.static_range(8):"]
    lines += ["    top = ntl.maximum(top, ntl.max(x[i]))", f"{name} = top", f"y[0] = {name}"]
    x, y = tensor([range(32)]), strided((1, 1))
    run(tmp_path, lines, x, y)

    assert y.item() == 31


def test_a_batch_lines_a_scalar_with_a_new_axis_up_with_its_own_row(tmp_path):
    x, y = whole_numbers(4, 4), strided((4, 4))
    report = run(tmp_path, ["y = x - ntl.max(x, 0)[:, None]"], x, y, arrangement=one_tile)

    assert "batch" in fired(report)
    assert torch.equal(y, x - x.amax(1, keepdim=True))


def test_a_batch_widens_a_number_from_a_tuple(tmp_path):
    lines = ["a, b = 0.0, 1.0", "for j in range(2):", "    a = a * 2 + ntl.max(x)", "y = x + a + b"]
    x, y = whole_numbers(4, 4), strided((4, 4))

    assert "batch" in fired(run(tmp_path, lines, x, y, arrangement=one_tile))
    assert torch.equal(y, x + 3 * x.amax(1, keepdim=True) + 1)


def test_a_choice_that_a_batch_shares_is_a_miss(tmp_path):
    def arrangement(x, y, z):
        x, y = one_tile(x, y)
        flags = z.tile((1, 1, 1)).expand((-1, *x.shape[1:]))
        flags.dtype = flags.dtype.squeeze((0, 1, 2))

        return x, y, flags

    lines = ["flag = z > 0", "top = ntl.max(x)", "y = x - (top if flag else 0.0)"]
    x, y, z = whole_numbers(2, 8, 4), strided((2, 8, 4)), tensor([[[1]], [[0]]])

    assert "conditional" in misses(run(tmp_path, lines, x, y, z, arrangement=arrangement))
    assert torch.equal(y, x - x.amax(2, keepdim=True) * z)


@pytest.mark.parametrize(
    "lines", [["q = 0", "if n != 0:", "    q = 60 // n"], ["q = 60 % n if n != 0 else 0"]]
)
def test_a_batch_does_not_divide_by_the_zero_that_a_branch_avoids(tmp_path, lines):
    lines = ["n = ntl.max(x)", *lines, "y = x + q"]
    kernel = ninetoothed_spec.make(*parts(tmp_path, lines, arrangement=one_tile), num_warps=1)

    assert "by zero" in misses(explain(kernel, *(meta(8, 4, dtype=torch.int32) for _ in "xy")))


def test_an_exact_pooling_passes_over_a_nan(tmp_path):
    def arrangement(x, y):
        windows = x.tile((2, 2)).ravel().flatten(end_dim=2).flatten(start_dim=1)

        return windows.tile((4, -1)), y.flatten().tile((4,))

    made = parts(tmp_path, ["y = ntl.max(x, 1)"], arrangement=arrangement)
    x, y = tensor([[math.nan, 1, 2, 3], [4, 5, 6, 7]]), strided((1, 2))
    ninetoothed_spec.make(*made, exact=True)(x, y)

    assert y.tolist() == [[5, 7]]


SUM = ["total = 0.0", LOOP, "    v = x[i]", "    total += ntl.sum(v * i)"]

SCOPES = {
    "a tile's name is used again": (
        [*SUM, LOOP, "    v = x[i]", "    y[i] = ntl.cumsum(v, 0) + total + i"],
        (1, 32),
        {"sweep", "unroll"},
    ),
    "a tile's name is bound before the loop": (
        ["v = x[0]", "first = ntl.sum(v)", LOOP, "    v = x[i]", "    y[i] = v + first"],
        (1, 64),
        {"sweep"},
    ),
    "a number's name is used for a batch": (
        ["s = 0.0", LOOP, "    s = ntl.max(x[i])", "    y[i] = x[i] - s + y[0]"],
        (2, 8),
        {"batch"},
    ),
    "a branch changes a local for itself": (
        [
            *("s = 1.0", "y[0] = x[0] + s", "if x.source.shape[1] > 5:"),
            *("    s = s + ntl.max(x[1])", "    y[1] = x[1] + s"),
        ],
        (2, 8),
        {"batch"},
    ),
    "a branch gives a number the batch's axis": (
        [
            *("s = 1.0", "t = 2.0", "if x.source.shape[1] > 5:", "    s = s + ntl.max(x[0])"),
            *("    if x.source.shape[0] > 5:", "        t = ntl.min(x[0])", "y[0] = x[0] * t - s"),
        ],
        (2, 8),
        {"batch"},
    ),
    "both sides of a branch give a number the row's axis": (
        [
            *(LOOP, "    s = 0", "    if x.source.shape[0] > 1:", "        s = i"),
            *("    else:", "        s = i * 2", "    y[i] = x[i] * s"),
        ],
        (2, 8),
        {"sweep"},
    ),
    "each side of a branch has a local of one name": (
        [
            *("if x.source.shape[1] > 5:", "    s = ntl.max(x[0])", "    y[0] = x[0] - s"),
            *("else:", "    s = 2.0", "    y[0] = x[0] * s"),
        ],
        (2, 8),
        {"batch"},
    ),
    "an earlier loop leaves its variable behind": (
        [
            *("total = 0.0", LOOP, "    total = total / 2 + ntl.sum(x[i])"),
            *(LOOP, "    y[i] = x[i] * i + total"),
        ],
        (1, 40),
        {"sweep"},
    ),
    "each step declares a constant": (
        [
            *("total = 0.0", LOOP, "    c: ntl.constexpr = 3"),
            *("    total = total / 2 + ntl.sum(x[i]) * c", "y[0] = total"),
        ],
        (1, 16),
        {"unroll"},
    ),
    "two loops declare a constant": (
        [
            *("total = 0.0", LOOP, "    c: ntl.constexpr = 3", "    total += ntl.sum(x[i] * c)"),
            *(LOOP, "    c: ntl.constexpr = 4", "    y[i] = x[i] * c + total"),
        ],
        (1, 32),
        {"sweep"},
    ),
    "one side of a branch has the step's number": (
        [
            *("total = 0.0", LOOP, "    s = 1", "    if x.source.shape[0] > 1:", "        s = i"),
            *("    total += ntl.sum(x[i] * s)", "y[0] = total"),
        ],
        (2, 8),
        set(),
    ),
}

COMPILING = """
import json
import pathlib
import sys

import ninetoothed_spec
import offline
import torch
from row_support import limited
from support import meta

sys.path.append({folder!r})
from test_regrouping_traps import SCOPES, parts

with limited():
    for name, (lines, shape, _) in SCOPES.items():
        made = parts(pathlib.Path(__file__).parent, lines)
        x = meta(*shape, dtype=torch.float32)
        offline.compiled(ninetoothed_spec.make(*made, num_warps=1), x, torch.empty_like(x))
        print(json.dumps(name))
"""


@pytest.mark.parametrize("name", SCOPES)
def test_a_renamed_local_keeps_its_value(tmp_path, name):
    lines, shape, passes = SCOPES[name]

    assert passes <= fired(run(tmp_path, lines, whole_numbers(*shape), strided(shape)))


def test_triton_takes_the_locals_of_a_loop_that_is_opened(tmp_path, request):
    """The interpreter lets a local change its type anywhere."""
    script = COMPILING.format(folder=str(request.path.parent))
    output = run_script(tmp_path, script, TRITON_INTERPRET="0", CUDA_VISIBLE_DEVICES="")

    assert list(map(json.loads, output.splitlines())) == list(SCOPES)
