"""What the commands share, and ``run``, ``doctor`` and ``demo``."""

import argparse
import contextlib
import os
import py_compile
import shlex
import subprocess
import sys
import zipapp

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
        ("new(2**30, 2**30)", "script.py stopped at line"),
        ("new(2**40, 2**40)", "script.py stopped at line"),
        ("new(2**70)", "script.py stopped at line"),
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
        (["explain", "--shape", f"{2**32}x{2**31}"], "more elements than int64 can count"),
        (["explain", "--op", "matmul", "--shape", f"{2**31}x1x{2**31}"], "no machine has memory"),
        (["verify", "--op", "add", "--shape", f"{2**21}x{2**21}"], "GiB free"),
        (["verify", "--shape", f"{2**21}x{2**21}", "script.py"], "GiB free"),
        (["bench", "--stock-seconds", "nan"], "not a number of seconds"),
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


LATE_LAUNCHES = """
import atexit
import concurrent.futures
import threading


def launch(size, word):
    made(double, 1, 1)(new(size), new(size))
    print(word, sys.modules["__main__"].launch is launch)


def after_the_main_thread():
    threading.main_thread().join()
    thread = threading.Thread(target=launch, args=(2, "thread"))
    thread.start()


pool = concurrent.futures.ThreadPoolExecutor()
pool.submit(launch, 1, "pool").result()
threading.Thread(target=after_the_main_thread).start()
atexit.register(launch, 3, "handler")
atexit.register(lambda: 1 / 0)
atexit.unregister(atexit.register(sys.stdout.close))
"""


def test_run_ends_after_the_scripts_threads_and_exit_handlers(terminal):
    result = terminal("run", terminal.script(f"{LATE_LAUNCHES}\nsys.exit(5)"))

    assert (result.status, result.out) == (5, "pool True\nthread True\nhandler True\n")
    assert "ZeroDivisionError" in result.err and "3 hits" in result.err.splitlines()[-1]


def test_the_launches_of_threads_and_exit_handlers_are_taken(terminal):
    result = terminal("explain", "--json", terminal.script(LATE_LAUNCHES))

    assert [row["shapes"]["x"] for row in result.rows] == [[1], [2], [3]]


@pytest.fixture(params=["pipe", "disk"])
def broken_stream(request):
    if request.param == "pipe":
        reader, target = os.pipe()
        os.close(reader)
    else:
        target = "/dev/full"

    # Closing it fails if the command has left something to write, as Python's exit would.
    with open(target, "w") as stream:
        yield stream


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["cache", "list"], ["cache", "list", "--json"], ["run", "script.py"]],
)
def test_an_output_that_takes_nothing_is_named(terminal, broken_stream, arguments):
    terminal.script("print('mine')")

    with contextlib.redirect_stdout(broken_stream):
        result = terminal(*arguments)

    assert result.status == 2 and "Cannot write to standard output" in result.err


def test_lost_messages_cost_no_result(terminal, broken_stream):
    with contextlib.redirect_stderr(broken_stream):
        result = terminal("run", "--json", terminal.script("print('mine')\nraise ValueError"))

    assert result.status == result.document["status"] == 1


def test_a_script_may_close_its_output(terminal):
    script = terminal.script("sys.stdout.close()")

    with open(os.devnull, "w") as stream, contextlib.redirect_stderr(stream):
        assert terminal("run", "--json", script).document["status"] == 0


@pytest.mark.parametrize(
    ("rest", "message"),
    [("doctor >&-", "Cannot write to standard output: it is closed"), ("bad >&- 2>&-", "")],
)
def test_streams_that_are_closed_from_the_start(rest, message):
    command = f"{shlex.quote(sys.executable)} -m ninetoothed_spec {rest}"
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, shell=True, env=variables, capture_output=True, text=True)

    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr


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


def test_a_script_may_be_bytecode_or_a_zip_file(terminal, tmp_path):
    (tmp_path / "app").mkdir()
    (source := tmp_path / "app" / "__main__.py").write_text("raise SystemExit(7)")
    py_compile.compile(source, tmp_path / "app.pyc")
    zipapp.create_archive(tmp_path / "app")

    assert [terminal("run", name).status for name in ("app.pyc", "app.pyz")] == [7, 7]
