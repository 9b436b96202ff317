"""What the commands share, and ``run``, ``doctor`` and ``demo``."""

import argparse
import os
import subprocess
import sys

import pytest
from command_support import DOUBLE

from ninetoothed_spec.workbench.notation import parse_dtypes, parse_shape


@pytest.mark.parametrize(
    "text",
    [
        *("8x2048", "8,2048", "(8, 2048)", "[8, 2048]", "8 X 2048", "8 2048", "8*2048"),
        *("8\N{MULTIPLICATION SIGN}2048", "torch.Size([8, 2048])", "(8, 2048,)"),
    ],
)
def test_shapes_as_people_type_them(text):
    assert parse_shape(text) == (8, 2048)


@pytest.mark.parametrize("text", ["", "8x", "8x-1", "0x8", "8.5", "8,2,048", "8xx2", "big"])
def test_what_is_no_shape(text):
    with pytest.raises(argparse.ArgumentTypeError, match="such as 8x2048"):
        parse_shape(text)


def test_dtypes_as_people_type_them():
    assert parse_dtypes("fp16, float16,torch.float16,FP16,half") == ["float16"] * 5
    assert parse_dtypes("bf16,torch.long") == ["bfloat16", "int64"]


@pytest.mark.parametrize("command", ["explain", "verify"])
@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("raise ValueError('[red]no data')", "script.py raised ValueError: [red]no data"),
        ("def broken(:", "script.py raised SyntaxError"),
        ("sys.exit(3)", "script.py exited with status 3"),
        ("made(double, 2, 2)", "launched no NineToothed JIT kernel"),
    ],
)
def test_a_script_without_launches(terminal, command, script, message):
    result = terminal(command, "--json", terminal.script(script))

    assert (result.status, result.out) == (2, "") and message in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(([c, "absent.py"], "no file absent.py") for c in ("run", "explain", "verify", "bench")),
        *(([c, "--op", "ad"], "Choose from add, silu") for c in ("explain", "verify", "bench")),
        (["explain", "add"], "pass --op add"),
        (["explain", "--op", "add", "script.py"], "not both"),
        (["explain", "--shape", "8", "script.py"], "are for operators"),
        (["explain", "--kernel", "triple", "script.py"], "script.py launched double"),
        (["explain", "--op", "conv2d", "--shape", "8x8"], "of the form NxCxHxW"),
        (["explain", "--op", "rope", "--shape", "1x2x3x5"], "half as wide as a head"),
        (["verify", "--op", "add", "--dtype", "fp12"], "'fp12' is not one of"),
        (["verify", "--op", "add", "--dtype", "int8"], "takes floats"),
        (["verify", "--shape", "small"], "needs a script"),
        (["verify", "--compare", "script.py"], "no output of `verify --json`"),
        (["verify", "--keep", "script.py"], "File exists"),
        (["bench", "--plot", "script.py"], "ending in .png"),
        (["bench", "--plot", "absent/a.png"], "no folder"),
    ],
)
def test_bad_input_is_named(terminal, arguments, message):
    terminal.script(DOUBLE)
    result = terminal(*arguments)

    assert result.status == 2 and message in result.err and "Traceback" not in result.err


@pytest.mark.parametrize(("mode", "message"), [("off", "is off"), ("yes", "the valid values are")])
def test_the_mode_must_allow_work(terminal, monkeypatch, mode, message):
    monkeypatch.setenv("NINETOOTHED_SPEC", mode)
    result = terminal("explain", "--op", "add")

    assert result.status == 2 and message in result.err


def test_launches_before_a_failure_are_covered(terminal):
    result = terminal("explain", "--json", terminal.script(f"{DOUBLE}\nassert False, 'late'"))

    assert result.status == 1 and [row["kernel"] for row in result.rows] == ["double"]
    assert result.document["failure"] == "script.py raised AssertionError: late"
    assert "line" in result.err and "runpy" not in result.err


def test_a_script_runs_as_python_would_run_it(terminal, tmp_path):
    (tmp_path / "sub dir").mkdir()
    (tmp_path / "sub dir" / "sibling_of_script.py").write_text("WORD = 'sibling'")
    script = f"import sibling_of_script as s\n{DOUBLE}\nprint(__name__, s.WORD, sys.argv[1:])"
    name = terminal.script(f"{script}\nsys.exit(7)", "sub dir/a [b].py")
    result = terminal("run", name, "--json", "-x", "a b")

    assert (result.status, result.out) == (7, "__main__ sibling ['--json', '-x', 'a b']\n")
    assert "1 launches, 1 hits" in result.err and "the script gets it" in result.err


def test_a_scripts_output_stays_out_of_the_json(terminal):
    script = terminal.script(f"import os\n{DOUBLE}\nprint('mine')\nos.system('echo child')")
    result = terminal("run", "--json", script)

    assert result.document["hits"] == 1 and "mine" in result.err and "child" in result.err


def test_each_layout_is_taken_once_up_to_the_limit(terminal):
    calls = "for n in (3, 3, 4, 5):\n    made(double, 1, 1)(new(n), new(n))"
    result = terminal("explain", "--json", "--limit", "2", terminal.script(calls))

    assert [row["calls"] for row in result.rows] == [2, 1] and "--limit" in result.err


def test_doctor_runs_a_kernel(terminal):
    result = terminal("doctor", "--json")
    rows = {row["name"]: row for row in result.rows}

    assert result.status == 0 and "matches PyTorch" in rows["kernel"]["found"]
    assert all((row["status"] == "ok") == (row["remedy"] is None) for row in result.rows)


def test_doctor_names_a_cache_that_cannot_be_written(terminal, monkeypatch):
    monkeypatch.setenv("NINETOOTHED_SPEC_CACHE_DIR", terminal.script(""))
    result = terminal("doctor")

    assert result.status == 1 and "script.py/tuning" in result.out and "writable" in result.out


def test_doctor_survives_a_broken_import(tmp_path):
    (tmp_path / "triton.py").write_text("raise OSError('libtriton is damaged')")
    variables = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path]), "COLUMNS": "200"}
    command = [sys.executable, "-m", "ninetoothed_spec", "doctor"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "libtriton is damaged" in result.stdout and "pip install" in result.stdout


def test_the_demo_checks_results_and_shows_both_sources(terminal):
    status, output, _ = terminal("demo")

    assert status == 0 and output.count("matches PyTorch") == 3 and "42 → 0" in output
    assert "triton.language.store" in output and "offsets = pid *" in output
