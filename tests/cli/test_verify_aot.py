"""``verify`` on kernels that are built ahead of time. Without a GPU, none is compiled here."""

import shutil

import pytest
import torch
from support import DEVICE, drop_masks

from ninetoothed_spec.aot import entry
from ninetoothed_spec.aot.manifest import Generated
from ninetoothed_spec.workbench.aot.recorder import AotRecorder
from ninetoothed_spec.workbench.script import run_script

pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not shutil.which("nvcc"), reason="needs nvcc")

QUICK = ("verify", "--json", "--no-compile")

GOOD = "passed" if DEVICE == "cuda" else "interpreted"

HEAD = """
def built(application, *ranks, arrangement=flat, dtype=ninetoothed.float32):
    tensors = [Tensor(rank, dtype=dtype) for rank in ranks]
    options = {"kernel_name": application.__name__, "output_dir": "out", "num_warps": 2}

    return ninetoothed.make(arrangement, application, tensors, caller="cuda", **options)
"""

CALLED = f"""{HEAD}
x, y = new(128), new(128)
built(double, 1, 1)(x, y)
assert torch.equal(y, x * 2)
"""

FAMILY = """
def shift(x, n, k, unused, y):
    y = x * n + k


def premake(dtype, k):
    scalars = Tensor(0, dtype=ninetoothed.float32), Tensor(0, constexpr=True, value=k)
    x, unused, y = (Tensor(1, dtype=dtype) for _ in range(3))

    return flat, shift, (x, *scalars, unused, y)


configs = [((ninetoothed.float32, k), {}, {}) for k in (3, 4)]
family = ninetoothed.build(premake, configs, kernel_name="shift", output_dir="out", lazy=True)
x, y = new(70), new(70)
family(x, 2, None, None, y, ninetoothed.float32, 4)
torch.testing.assert_close(y, x * 2 + 4)
"""


def test_a_called_kernel_runs_the_variants_that_its_dispatcher_takes(terminal):
    result = terminal(*QUICK, terminal.script(CALLED))
    ran = {row["variant_name"] for row in result.rows}
    unreached = result.document["unreached_variants"]["double"]

    assert result.status == 0 and {row["status"] for row in result.rows} == {GOOD}
    assert {row["dtype"] for row in result.rows} == {"float32"} and result.rows[0][
        "aot"
    ] == "double"
    assert {"contiguous_divisible", "stock"} < ran and ran.isdisjoint(unreached)
    assert "stock_int64" in unreached


def test_a_planted_fault_in_a_variant_fails(terminal, monkeypatch):
    drop_masks(monkeypatch)
    cells = ("--shape", "launched", "--shape", "ragged", "--layout", "contiguous")
    result = terminal(*QUICK, *cells, terminal.script(CALLED))
    whole, ragged = result.rows

    assert (result.status, whole["status"]) == (1, GOOD)
    assert ragged["cause"] == "it writes outside its outputs"


def test_a_configuration_of_a_family_gets_its_declared_values(terminal):
    script = terminal.script(f"{FAMILY}\n\ndef expected(x, n, k):\n    return x * n + k")
    cells = ("--shape", "small", "--layout", "offset", "--dtype", "fp32,fp16")
    result = terminal(*QUICK, *cells, "--reference", "script:expected", script)
    own, other = result.rows

    assert (own["kernel"], own["status"]) == ("shift", GOOD) and "k: 4" in own["launch"]
    assert own["errors"]["reference"]["mare"] < 1e-4 and "1 of the 2 configurations" in result.err
    assert (other["status"], other["cause"]) == ("skipped", "the kernel was built for float32")


def test_a_kernel_that_is_never_called_gets_a_call_if_that_is_safe(terminal):
    script = """
def shifted(x, n, y):
    y = x + n


def total(x, y):
    y = ntl.sum(x, 1)[:, None]


def raw(x, y):
    ntl.store(y.source.data_ptr() + y.offsets(), x)


built(double, 1, 1)
built(shifted, 1, 0, 1, dtype=ninetoothed.int32)
built(total, 2, 2, arrangement=lambda x, y: (x.tile((1, 64)), y.tile((1, 1))))
built(raw, 1, 1)
"""
    result = terminal(*QUICK, "--layout", "launched", terminal.script(HEAD + script))

    assert [(row["kernel"], row["status"]) for row in result.rows] == [("double", GOOD)]
    assert "`double`, so it gets made-up arguments" in result.err

    for cause in ("the integer `n`", "do not fit each other", "handles pointers", "(x, n, y)"):
        assert cause in result.err


@pytest.mark.interpreter
def test_a_bad_call_fails_in_the_script_as_it_would_on_a_gpu(terminal):
    result = terminal(
        *QUICK, terminal.script(f"{HEAD}\nbuilt(double, 1, 1)(new(9).half(), new(9))")
    )

    assert result.status == 2 and "was built for torch.float32, but is torch.float16" in result.err


@pytest.mark.interpreter
def test_without_nvcc_the_variants_are_compiled_and_the_folder_is_left_alone(
    terminal, monkeypatch, tmp_path
):
    compiled = Generated({"double.cpp": ""}, {"double": ["stock"]})
    monkeypatch.setattr("ninetoothed_spec.aot.kernel.generate_files", lambda _: compiled)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    result = terminal("verify", "--json", "--layout", "launched", terminal.script(CALLED))

    assert [(row["status"], row["variant_name"]) for row in result.rows] == [(GOOD, "stock")]
    assert "`nvcc` is not on PATH" in result.err and not (tmp_path / "out").exists()


def test_the_twin_has_the_kernels_own_configuration(terminal):
    recorder, build_kernel = AotRecorder("", 8, compiles=False), entry.build_kernel

    with recorder.recording():
        run_script(terminal.script(CALLED), [])

    (subject,) = recorder.subjects
    probe = subject.probe()

    assert [schedule.num_warps for schedule in probe.schedules] == [2]
    assert probe.tensors(probe.effects.writes)["y"].dtype is torch.float32
    assert entry.build_kernel is build_kernel
