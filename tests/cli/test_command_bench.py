"""``ninetoothed-spec bench``. Its clocks are replaced, so that the arithmetic can be checked."""

import dataclasses
import itertools
from unittest import mock

import pytest
import torch
from support import DEVICE

from ninetoothed_spec.cli import bench
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.workbench import agreement, capacity, examples, measurement, timing

PRODUCT = """
from ninetoothed_spec.operators import matmul

matmul.prepare(new(128, 64).half(), new(64, 128).half()).run(ninetoothed.make)
"""

GATHERS = """
import triton


def by_rows(ids, table, y):
    table = table.tile((1, 16)).tile((-1, 1)).expand((y.shape[0], -1))
    table.dtype = table.dtype.squeeze(1)

    return ids.tile((1,)).unsqueeze(1), table, y.tile((1, 16))


def gather(ids, table, y):
    row = ids
    y = table[row]


def scatter(ids, table, y):
    row = ids
    table[row] = y


@triton.jit
def fetch(start, row):
    return triton.language.load(start + row * 16 + triton.language.arange(0, 16), row < 500)


def raw(ids, table, y):
    y = fetch(table.source.data_ptr(), ids)[None, :]


def count(ids, table, y):
    ntl.atomic_add(table.source.data_ptr() + ids, 1.0)


def first_rows(ids, table, y):
    y = table[0] + table[1]


ids = torch.tensor([7, 900, 7, 3], device="cuda")

for application in (gather, scatter, raw, count, first_rows):
    made(application, 1, 2, 2, arrangement=by_rows)(ids, new(1000, 16), new(4, 16))
"""

TWO_LAUNCHES = """
kernel = made(double, 1, 1)
kernel(new(128), new(128))

for _ in range(3):
    kernel(new(8), new(8))
"""


@pytest.fixture
def fixed_clocks(monkeypatch):
    monkeypatch.setattr(bench, "has_gpu", lambda: True)
    monkeypatch.setattr(timing, "gpu_ms", lambda run: 1e-3)
    monkeypatch.setattr(timing, "host_ms", lambda run: 5e-3)
    monkeypatch.setattr(timing, "launch_floor_ms", lambda: 1e-4)
    monkeypatch.setattr(timing, "copy_ceiling", lambda: 1000.0)
    monkeypatch.setattr(timing, "product_ceiling", lambda dtype: 20.0)


@pytest.mark.usefixtures("fixed_clocks")
def test_bytes_count_each_distinct_element(terminal):
    (row,) = terminal("bench", "--json", "--op", "rms_norm", "--shape", "2x64").rows

    assert list(row["times"]) == ["stock", "specialized", "pytorch"] and row["flops"] is None
    assert row["bytes"] == 2 * (128 + 64 + 128)
    assert row["times"]["specialized"]["of_ceiling"] == pytest.approx(0.64 / 1000)
    assert row["check"]["status"] == "passed" and list(row["check"]["errors"]) == [
        "stock",
        "pytorch",
    ]


@pytest.mark.usefixtures("fixed_clocks")
def test_bytes_count_only_what_the_indices_reach(terminal):
    rows = terminal("bench", "--json", terminal.script(GATHERS)).rows
    ids, row = 4 * 8, 16 * 4

    assert {each["kernel"]: each["bytes"] for each in rows} == {
        "gather": ids + (3 + 4) * row,
        "scatter": ids + (4 + 3) * row,
        "raw": ids + (2 + 4) * row,
        "count": ids + 2 * 3 * 4,
        "first_rows": (2 + 4) * row,
    }


@pytest.mark.usefixtures("fixed_clocks")
def test_bytes_that_cannot_be_counted_are_whole_tensors(terminal, monkeypatch):
    monkeypatch.setattr(measurement, "bytes_touched", lambda subject: None)
    script = terminal.script("made(double, 1, 1)(new(5), new(5))")

    assert "counts whole tensors" in terminal("bench", script).out
    assert terminal("bench", "--json", script).rows[0]["bytes"] == 2 * 5 * 4


@pytest.mark.usefixtures("fixed_clocks")
def test_a_result_that_differs_from_stocks_fails(terminal, monkeypatch):
    run = Bound.run

    def run_wrongly(bound, call):
        run(bound, call)
        call.arguments[-1][0] += bound.program.hit

    monkeypatch.setattr(Bound, "run", run_wrongly)
    result = terminal("bench", terminal.script(TWO_LAUNCHES))

    assert result.status == 1 and result.out.count("WRONG") == 2
    assert "1 of 128 elements of `y` differ from stock's" in result.out


@pytest.mark.usefixtures("fixed_clocks")
def test_a_result_that_differs_from_pytorchs_fails(terminal, monkeypatch):
    wrong = dataclasses.replace(examples.OPERATORS["add"], reference=torch.sub)
    monkeypatch.setitem(examples.OPERATORS, "add", wrong)
    result = terminal("bench", "--json", "--op", "add", "--shape", "8", "--stock-seconds", "0")

    assert result.status == 1 and "differ from PyTorch's" in result.rows[0]["check"]["detail"]


@pytest.mark.usefixtures("fixed_clocks")
@pytest.mark.parametrize(
    ("name", "verdict"),
    [("distance", "The result matches stock's."), ("Replay", "does not fit in memory.")],
)
def test_a_comparison_without_room_loses_no_other(terminal, monkeypatch, name, verdict):
    monkeypatch.setattr(agreement, name, mock.Mock(side_effect=RuntimeError("CUDA out of memory")))
    result = terminal("bench", "--op", "add", "--shape", "8", "--stock-seconds", "0")

    assert result.status == 0 and verdict in result.out


@pytest.mark.usefixtures("fixed_clocks")
def test_the_table_is_ranked_by_time_or_by_gain(terminal, monkeypatch):
    # The long launch takes most of the time, and is near the ceiling.
    times = itertools.cycle([1e-2, 2e-2, 2e-3, 2e-3])
    monkeypatch.setattr(timing, "gpu_ms", lambda run: next(times))
    monkeypatch.setattr(timing, "copy_ceiling", lambda: 0.125)
    monkeypatch.setenv("COLUMNS", "80")
    script = terminal.script(TWO_LAUNCHES)

    def table(*options):
        lines = terminal("bench", *options, script).out.splitlines()

        return [line.split() for line in lines if line.startswith("double")]

    long = ["double", "128", "1", "10.0", "62%", "11%", "2.00", "ok"]
    short = ["double", "8", "3", "2.0", "38%", "26%", "1.00", "ok"]

    assert table() == [long, short] and table("--rank", "gain") == [short, long]
    assert terminal("bench", "--details", script).out.count("matches stock's") == 2


@pytest.mark.usefixtures("fixed_clocks")
def test_stocks_tuner_is_cut_and_says_so(terminal):
    arguments = ("bench", "--op", "add", "--shape", "8", "--stock-seconds")
    cut = terminal(*arguments, "0")
    tuning = terminal(*arguments, "inf", "--json").rows[0]["stock_tuning"]

    assert cut.status == 0 and f"cut short after 1 of {tuning['configs']} conf" in cut.out
    assert tuning["tried"] == tuning["configs"] > 1 and not tuning["is_cut"]


@pytest.mark.usefixtures("fixed_clocks")
@pytest.mark.parametrize("subject", [["--op", "matmul", "--shape", "128x64x128"], ["script.py"]])
def test_a_product_is_rated_in_flops(terminal, monkeypatch, subject):
    monkeypatch.setattr(measurement, "bytes_touched", lambda subject: None)
    terminal.script(PRODUCT)
    (row,) = terminal("bench", "--json", "--stock-seconds", "0", *subject).rows

    assert row["flops"] == 2 * 128 * 64 * 128
    assert row["times"]["stock"]["of_ceiling"] == pytest.approx(row["flops"] / 1e6 / 20)


@pytest.mark.usefixtures("fixed_clocks")
def test_a_sweep_is_shown_and_drawn(terminal, tmp_path, clock):
    clock(lambda config: 1.0 + abs(config.num_warps - 2))
    result = terminal("bench", "--op", "add", "--shape", "200", "--sweep", "--plot", "a $b$.svg")
    (line,) = (line for line in result.out.splitlines() if line.startswith("│ 1024"))

    assert line.replace("│", "").split() == [
        "1024",
        "2000.0",
        "*1000.0",
        "3000.0",
        "7000.0",
        "15000.0",
    ]
    assert "16 warps" in (tmp_path / "a $b$.svg").read_text()


@pytest.mark.usefixtures("fixed_clocks")
def test_a_shape_that_is_too_large_is_left_out(terminal):
    arguments = ("bench", "--json", "--op", "silu", "--shape", str(2**42))
    alone, result = terminal(*arguments), terminal(*arguments, "--shape", "8")

    assert (alone.status, alone.out) == (2, "") and "GiB free" in alone.err
    assert result.status == 1 and len(result.rows) == 1 and "`silu` is too large" in result.err


@pytest.mark.usefixtures("fixed_clocks")
@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.cuda.OutOfMemoryError("CUDA out of memory."), "`double` is too large"),
        (RuntimeError("an illegal memory access"), "`double` ended the run"),
    ],
)
def test_a_failure_of_the_gpu_keeps_the_earlier_results(terminal, monkeypatch, error, message):
    monkeypatch.setattr(timing, "copy_ceiling", mock.Mock(side_effect=[1000.0, error]))
    monkeypatch.setattr(capacity, "is_gpu_lost", lambda: "illegal" in str(error))
    result = terminal("bench", "--json", terminal.script(TWO_LAUNCHES))

    assert result.status == 1 and len(result.rows) == 1 and message in result.err


@pytest.mark.skipif(DEVICE == "cuda", reason="needs a machine without a GPU")
def test_without_a_gpu_it_says_what_works_instead(terminal):
    result = terminal("bench", "--op", "add")

    assert result.status == 2 and "explain --ptx" in result.err


@pytest.mark.usefixtures("fixed_clocks")
def test_stock_is_not_run_where_its_indices_would_wrap(terminal, monkeypatch):
    def wraps(*shape):
        subject = examples.subject_of("silu", shape, torch.float16, "contiguous", "meta")

        return subject.probe().wraps_in_stock

    assert wraps(2**16, 2**16) and not wraps(2**15, 2**15)

    monkeypatch.setattr(Probe, "wraps_in_stock", True)
    result = terminal("bench", "--json", "--op", "silu", "--shape", "2x64")

    assert result.status == 0 and "would wrap" in result.rows[0]["times"]["stock"]["error"]
    assert result.rows[0]["check"]["status"] == "passed"
