"""``ninetoothed-spec verify``."""

import dataclasses
import json
import pathlib
import shlex

import pytest
import torch
from command_support import DOUBLE
from support import drop_masks

from ninetoothed_spec.operators import OPERATORS
from ninetoothed_spec.workbench.comparison import distance

QUICK = ("verify", "--json", "--no-compile", "--dtype", "fp32")

# With masks dropped, only a size that the tile divides keeps the script in its own memory.
WHOLE_TILES = "made(double, 1, 1)(new(128), new(128))"

STORED = pathlib.Path(__file__).parents[1] / "stored" / "verify.json"


def having(result, status):
    return [row for row in result.rows if row["status"] == status]


def test_a_sound_script_passes_every_cell(terminal):
    result = terminal(*QUICK, terminal.script(DOUBLE))

    assert result.status == 0 and len(having(result, "passed")) == len(result.rows) == 16
    assert len({row["variant_name"] for row in result.rows}) > 2
    assert result.document["versions"]["triton"]


def test_an_operator_is_compared_with_pytorch(terminal):
    result = terminal(*QUICK, "--dtype", "fp16", "--op", "softmax", "--shape", "(3, 37)")
    errors = {row["dtype"]: row["errors"]["pytorch"] for row in result.rows}

    assert len(having(result, "passed")) == 10
    assert 0 < errors["float32"]["mare"] < 1e-5 < errors["float16"]["mere"] < 1e-3


def test_a_planted_wrong_operator_fails_and_is_named(terminal, monkeypatch):
    wrong = dataclasses.replace(OPERATORS["swiglu"], prepare=OPERATORS["add"].prepare)
    monkeypatch.setitem(OPERATORS, "swiglu", wrong)
    result = terminal("verify", *QUICK[2:], "--op", "swiglu", "--op", "add", "--shape", "4x9")

    assert result.status == 1 and "5 failed: the result differs from PyTorch's" in result.out
    assert "swiglu at 4x9, float32, contiguous: 36 of 36" in result.out
    assert "--op=swiglu" in result.out and "--op=add" not in result.out


def test_a_planted_wrong_pass_fails_and_its_reproducer_does_too(terminal, monkeypatch):
    drop_masks(monkeypatch)
    result = terminal(
        *QUICK, "--layout", "contiguous", terminal.script(WHOLE_TILES, "my script.py"), "a b"
    )
    first, _ = having(result, "failed")

    assert result.status == 1 and [row["shape"] for row in having(result, "passed")] == ["launched"]
    assert (first["kernel"], first["cause"]) == ("double", "it writes outside its outputs")

    _, command, *rest = shlex.split(first["reproducer"])

    assert terminal(command, "--json", "--no-compile", *rest).rows == [first]


def test_a_variant_that_differs_from_stock_fails(terminal, monkeypatch):
    drop_masks(monkeypatch)
    script = """
    def total(x, y):
        y = x * 0 + ntl.sum(x)


    buffer = torch.ones(256, device="cuda")
    ninetoothed.make(flat, total, [Tensor(1, other=0), Tensor(1)])(buffer[:5], buffer[128:133])
    """
    (row,) = terminal(*QUICK, "--layout", "launched", terminal.script(script)).rows

    assert row["cause"] == "the variant differs from stock" and row["errors"]["stock"]["mare"] > 1


def test_a_kernel_that_assumes_a_layout_fails(terminal):
    script = """
    def numbered(x, y):
        y = x + x.offsets()


    made(numbered, 2, 2)(new(5, 21).masked_fill(new(5, 21) > 0, -3e38), new(5, 21))
    """
    result = terminal(*QUICK, "--shape", "launched", terminal.script(script))
    failed = {row["layout"]: row["cause"] for row in having(result, "failed")}

    assert failed == dict.fromkeys(
        ["transposed", "sliced", "expanded"], "the result depends on the layout"
    )


def test_what_may_rightly_vary_passes(terminal):
    script = """
    def dropout(x, y):
        y = ntl.where(ntl.rand(7, x.offsets()) > 0.5, x, 0)


    def both(x, z, y):
        y = (x & z) > 3


    x, numbers = new(5, 21), torch.arange(105, device="cuda").view(5, 21)
    made(dropout, 2, 2)(x, new(5, 21))
    made(double, 2, 2)(x, x)
    made(both, 2, 2, 2)(numbers, numbers.flip(0), torch.empty_like(x, dtype=torch.bool))
    """
    result = terminal(*QUICK[:3], "--shape", "3x11", "--dtype", "fp16", terminal.script(script))

    assert len(having(result, "passed")) == len(result.rows) == 15


def test_a_raw_store_without_a_mask_fails_at_a_ragged_size(terminal):
    script = """
    def unmasked(x, y):
        ntl.store(y.source.data_ptr() + y.offsets(), x)


    def with_stride(x, stride, y):
        y = ntl.load(x.source.data_ptr() + x.offsets(0) * stride, x.offsets(0) < x.source.shape[0])


    made(unmasked, 1, 1)(new(128), new(128))
    made(with_stride, 1, 0, 1)(new(40)[::4], 4, new(10))
    """
    result = terminal(*QUICK, "--layout", "contiguous", terminal.script(script))
    statuses = [row["status"] for row in result.rows]

    assert statuses == ["passed", "failed", *["skipped"] * 4]
    assert "`stride` may be a size or a stride" in result.rows[3]["cause"]


def test_a_result_without_a_finite_element_does_not_pass(terminal):
    script = terminal.script("made(double, 1, 1)(new(9) * torch.nan, new(9))")

    assert [row["status"] for row in terminal(*QUICK, "--layout=launched", script).rows] == ["ran"]


def test_cells_keep_their_identity_when_a_scalar_changes(terminal, tmp_path):
    script = (
        "def add(x, n, y):\n    y = x + n\n\nmade(add, 1, 0, 1)(new(9), int(sys.argv[1]), new(9))"
    )
    cells = (*QUICK, "--layout", "offset")
    (tmp_path / "old.json").write_text(terminal(*cells, terminal.script(script), "5").out)
    result = terminal(*cells, "--shape", "small", "--compare", "old.json", "script.py", "7")
    gone = result.document["changes"]["no_longer_compared"]

    assert [cell["shape"] for cell in gone] == ["launched", "ragged"]


def test_a_dtype_that_stock_rejects_fails_only_if_it_was_asked_for(terminal):
    script = terminal.script(
        "def exp(x, y):\n    y = ntl.exp(x)\n\nmade(exp, 1, 1)(new(9), new(9))"
    )
    cell = ("verify", "--json", "--shape", "small", "--layout", "contiguous")
    default, asked = terminal(*cell, script), terminal(*cell, "--dtype", "fp16", script)

    assert [row["status"] for row in default.rows] == ["passed", "skipped", "skipped"]
    assert (default.status, asked.status) == (0, 1)
    assert "does not compile, with stock too" in asked.rows[0]["cause"]


@pytest.mark.interpreter
def test_what_the_interpreter_cannot_run_is_compiled_and_kept(terminal, tmp_path):
    cell = ("--json", "--op", "add", "--shape", "64", "--dtype", "bf16", "--layout", "offset")
    (compiled,) = terminal("verify", "--keep", "new/kept", *cell).rows
    (generated,) = terminal("verify", "--no-compile", *cell).rows
    source, ptx = ((tmp_path / "new/kept" / name).read_text() for name in compiled["files"])

    assert (compiled["status"], generated["status"]) == ("compiled", "generated")
    assert "def add_kernel" in source and ".target sm_90" in ptx and not compiled["errors"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_compare_lists_what_changed(terminal, tmp_path, monkeypatch, encoding):
    cells = (*QUICK, "--layout", "offset", "--compare", "old.json", terminal.script(WHOLE_TILES))
    old = tmp_path / "old.json"
    old.write_text(STORED.read_text(), encoding=encoding)

    with monkeypatch.context() as patch:
        drop_masks(patch)
        broken = terminal(*cells)

    old.write_text(broken.out)
    mended = terminal(*cells).document["changes"]

    assert [cell["was"] for cell in broken.document["changes"]["newly_failing"]] == ["passed"] * 2
    assert len(mended["newly_passing"]) == 2 and not mended["newly_failing"]


def test_compare_refuses_a_newer_format(terminal, tmp_path):
    (tmp_path / "old.json").write_text(json.dumps({"format_version": 2}))

    assert "newer release" in terminal("verify", "--compare", "old.json").err


def test_mere_and_mare():
    actual = torch.tensor([1.1, 2.0, 2.0, torch.nan, torch.inf, torch.nan])
    expected = torch.tensor([1.0, 2.0, 4.0, torch.nan, torch.inf, 1.0])

    assert distance(actual, expected, 0.05) == pytest.approx((0.2, 0.5, 2))
