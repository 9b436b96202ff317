"""``verify --reference``."""

import re
import shlex

import pytest
from command_support import DOUBLE

from ninetoothed_spec.workbench.reference.passing import Roles, ways_to_call

QUICK = ("verify", "--json", "--no-compile", "--dtype", "fp32")

ONE = (*QUICK, "--layout", "launched")

TWO_OUTPUTS = """
def both(x, total, y):
    total = total + x
    y = -x


made(both, 1, 1, 1)(new(9), new(9), new(9))
"""


def verified(terminal, script, function, *options):
    script = terminal.script(f"expected = {function}\n\n\n{script}")

    return terminal(*(options or ONE), "--reference", "script:expected", script)


def test_every_cell_is_compared_in_float64(terminal):
    function = "lambda x: x * 2 * (x.dtype is torch.float64)"
    result = verified(terminal, DOUBLE, function, *QUICK, "--dtype", "fp16", "--shape", "small")

    assert [row["status"] for row in result.rows] == ["passed"] * 10
    assert all(row["errors"]["reference"]["mare"] < 1e-3 for row in result.rows)


def test_a_mismatch_names_an_element_and_is_reproduced(terminal):
    script = "made(double, 2, 2)(torch.ones(5, 21, device='cuda'), new(5, 21))"
    function = "lambda x: (x * 2).index_put([torch.tensor(3), torch.tensor(7)], x[0, 0] * 2.5)"
    result = verified(terminal, script, function)
    (row,) = result.rows
    _, command, *rest = shlex.split(row["reproducer"])

    assert result.status == 1 and row["cause"] == "the result differs from the reference"
    assert row["detail"] == "1 of 105 elements of `y`; y[3, 7] is 2, and the reference gives 2.5"
    assert terminal(command, "--json", "--no-compile", *rest).rows == [row]


@pytest.mark.parametrize(
    ("parameters", "call"),
    [
        ("a, b, c", "(x, w, eps)"),
        ("a, b", "(x, w)"),
        ("a, b, c, d", "(x, w, eps, y)"),
        ("a, b, c, d, e", "(x, w, eps, y, BLOCK)"),
        ("a, y", "(x, w)"),
        ("x, y", "(x, w)"),
        ("w, x", "(w=w, x=x)"),
        ("w, x, scale=1", "(w=w, x=x)"),
        ("x, eps=0", "(x=x, eps=eps)"),
        ("x, w, scale=1", "(x, w, eps)"),
        ("a, b, *, eps", "(x, w, eps=eps)"),
        ("a, b, c, dim=-1", "(x, w, eps)"),
        ("x, w, eps, BLOCK", "(x=x, w=w, eps=eps, BLOCK=BLOCK)"),
        ("*all", "(x, w, eps)"),
    ],
)
def test_which_arguments_a_function_gets(parameters, call):
    roles = Roles(("x", "w", "eps", "y"), ("x", "w", "eps"), ("y",), ("eps",), ("BLOCK",))

    assert str(ways_to_call(eval(f"lambda {parameters}: 0"), roles)[0]) == call


@pytest.mark.parametrize(
    "function",
    [
        "lambda x, total: (total + x, -x)",
        "lambda x, total: {'total': (total + x)[None]}",
        "lambda x: [None, -x]",
        "lambda x, total, y: [total.add_(x), y.copy_(-x)] and None",
        "lambda x, total: (total + x @ torch.eye(9, device='cuda'), -x)",
    ],
)
def test_ways_to_give_two_outputs_of_which_one_is_updated_in_place(terminal, function):
    (row,) = verified(terminal, TWO_OUTPUTS, function).rows

    assert row["status"] == "passed" and "reference" in row["errors"]


def test_pytorchs_own_functions_and_the_choice_of_a_kernel(terminal):
    script = terminal.script("""
    def add(x, other, alpha, y):
        y = x + alpha * other


    def add_silu(x, y):
        y = x * ntl.sigmoid(x)


    x = new(9)
    made(add, 1, 1, 0, 1)(x, new(9), 3.0, x)
    made(add_silu, 1, 1)(new(9), new(9))
    """)
    add = terminal(*ONE, "--kernel", "add", "--reference", "torch:add", script)
    silu = terminal(*ONE, "--kernel", "silu", "--reference", "torch.nn.functional:silu", script)
    both = terminal(*ONE, "--reference", "torch:add", script)

    assert [row["status"] for row in add.rows + silu.rows] == ["passed"] * 2
    assert "torch:add(x, other, alpha=alpha)" in add.err
    assert both.status == 2 and "--kernel among add, add_silu" in both.err


@pytest.mark.parametrize(
    "module", ["__main__", "sub/run.py", "sub.run", "beside_run", "in_current", "far/a b.py"]
)
def test_where_the_function_may_be(terminal, tmp_path, module):
    for name in ("sub/beside_run.py", "in_current.py", "far/a b.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("from run import twice\nprint('imported')")

    text = f"print('main part')\n{DOUBLE}\ntwice = lambda x: x * 2\nsys.exit()"
    result = terminal(*ONE, "--reference", f"{module}:twice", terminal.script(text, "sub/run.py"))

    assert result.rows[0]["status"] == "passed" and result.err.count("main part") == 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("lambda x: x.T", "returns shape 21x5 for `y`, which has shape 5x21"),
        ("lambda x: (x, x)", "returns 2 values, but the kernel writes `y`"),
        ("lambda x: {'z': x}", "returns `z`, but the kernel writes `y`"),
        ("lambda x: None", "returns nothing"),
        ("lambda x: 'text'", "returns a str for `y`"),
        ("lambda x: 1 // 0", r"raises ZeroDivisionError.*when called with \(x\)"),
        ("lambda a, b, c: a", r"takes \(a, b, c\), but the kernel's inputs are \(x\)"),
        ("5", "`expected` of script is no function"),
    ],
)
def test_a_function_that_does_not_fit_is_named(terminal, function, message):
    result = verified(terminal, DOUBLE, function)

    assert result.status == 2 and re.search(message, result.err) and "Traceback" not in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["torch.add", "script.py"], "takes MODULE:FUNCTION"),
        (["absent.py:f", "script.py"], "absent.py, which is missing"),
        (["absent:f", "script.py"], "cannot import absent (ModuleNotFoundError"),
        (["torch:ad", "script.py"], "torch has no `ad`"),
        (["torch:add", "--op", "add"], "is for a script"),
    ],
)
def test_a_function_that_cannot_be_found_is_named(terminal, arguments, message):
    terminal.script(DOUBLE)
    result = terminal(*ONE, "--reference", *arguments)

    assert result.status == 2 and message in result.err


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ("lambda x: x / len(x)", "`n` may be a size"),
        ("lambda x, n: x.view(9) / n", "does not fit this variation"),
    ],
)
def test_a_variation_that_the_function_cannot_judge_does_not_fail(terminal, function, cause):
    script = "def mean(x, n, y):\n    y = x / n\n\nmade(mean, 1, 0, 1)(new(9), 9, new(9))"
    result = verified(terminal, script, function, *QUICK, "--shape=ragged", "--layout=offset")

    assert result.rows[0]["status"] == "ran" and cause in result.rows[0]["cause"]
