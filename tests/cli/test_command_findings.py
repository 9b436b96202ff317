"""Findings fail `verify`, show in `explain`, and can be accepted."""

import pytest

BIAS = """
def tiles(*tensors):
    return tuple(tensor.tile((1, 16)) for tensor in tensors)

def add(x, bias, y):
    y = x + bias

kernel = made(add, 2, 2, 2, arrangement=tiles)

for rows in (3, 5):
    kernel(new(rows, 20), new(1, 20), new(rows, 20))
"""

MAXIMUM = """
def rows(x, y):
    return x.tile((1, 16)), y.tile((1, 1))

def largest(x, y):
    y = ntl.max(x)

made(largest, 2, 2, arrangement=rows)(new(3, 11).abs(), new(3, 1))
"""

VERIFY = ("verify", "--no-compile", "--layout=launched")


def test_a_sure_finding_fails_verify_although_every_cell_passes(terminal):
    result = terminal(*VERIFY, "--json", terminal.script(BIAS))
    first, _ = result.document["findings"]

    assert result.status == 1
    assert {row["status"] for row in result.rows} == {"passed"}
    assert (first["kernel"], first["kind"], first["argument"]) == ("add", "too-few-tiles", "bias")
    assert (first["status"], first["element"]) == ("failed", "y[1, 0]")


@pytest.mark.parametrize(("command", "status"), [(VERIFY, 1), (("explain",), 0)])
def test_it_is_printed_once_with_the_change_to_make(terminal, command, status):
    result = terminal(*command, terminal.script(BIAS))

    assert result.status == status
    assert result.out.count("failed: too-few-tiles in `bias` of add") == 1
    assert "and in 1 more" in result.out and "y[1, 0]" in result.out
    assert ".expand((y.shape[0], -1))" in result.out
    assert "--accept too-few-tiles:bias" in result.out


@pytest.mark.parametrize(("accepted", "status"), [("too-few-tiles:bias", 0), ("unwritten", 1)])
def test_only_the_finding_that_is_accepted_passes(terminal, accepted, status):
    assert terminal(*VERIFY, f"--accept={accepted}", terminal.script(BIAS)).status == status


def test_a_warning_fails_nothing(terminal):
    result = terminal(*VERIFY, terminal.script(MAXIMUM))

    assert result.status == 0
    assert "warning: reduced-fill in `x`" in result.out and "Findings: 1 warning." in result.out


def test_an_unknown_kind_is_refused_with_the_known_ones(terminal):
    result = terminal(*VERIFY, "--accept=bias", terminal.script(BIAS))

    assert result.status == 2 and "too-few-tiles, outer-shape" in result.err


@pytest.mark.interpreter
def test_a_script_gets_what_the_interpreter_cannot_compute(terminal):
    script = """
    from ninetoothed.language import libdevice

    def rectified(x, y):
        y = max(0.0, x)

    def hyperbolic(x, y):
        y = libdevice.cosh(x)

    for application, reference in ((rectified, torch.relu), (hyperbolic, torch.cosh)):
        x, y = new(5, 21), new(5, 21)
        made(application, 2, 2)(x, y)
        torch.testing.assert_close(y, reference(x))
    """
    result = terminal(
        *VERIFY, "--kernel=rectified", "--reference=torch:relu", terminal.script(script)
    )

    assert result.status == 0 and result.err.count("got a simulated result") == 2
