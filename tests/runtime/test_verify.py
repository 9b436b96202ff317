"""``NINETOOTHED_SPEC=verify`` and the pytest option."""

import collections
import subprocess
import sys

import pytest
from kernels import copy, tensors
from support import counting, drop_masks, strided, tensor, tiled

from ninetoothed_spec import VerificationError, make
from ninetoothed_spec.tally import TALLY


@pytest.fixture(autouse=True)
def _verifying(monkeypatch):
    monkeypatch.setenv("NINETOOTHED_SPEC", "verify")


def increment(x, y):
    y = x + 1


def test_each_distinct_launch_is_verified_and_runs_once():
    kernel, x = make(tiled(4), increment, tensors(1, 1)), tensor([0] * 6)
    before = collections.Counter(TALLY)

    for view in (x, x, x[:3]):
        kernel(view, view)

    assert x.tolist() == [3, 3, 3, 2, 2, 2]
    assert collections.Counter(TALLY) - before == {"hits": 3, "verified": 2, "compilations": 2}


@pytest.mark.parametrize(
    ("size", "place"), [(6, "in the memory around"), (8, "in 2 of the elements of")]
)
def test_a_planted_fault_is_named(monkeypatch, size, place):
    drop_masks(monkeypatch)
    kernel = make(tiled(4), copy, tensors(1, 1, other=0))

    with pytest.raises(VerificationError, match=f"`copy`.*{place} `y`"):
        kernel(counting(8)[:6], strided((size,)))


SUITE = """
import ninetoothed
import pytest
import torch


def arrangement(x, y):
    return x.tile((4,)), y.tile((4,))


def application(x, y):
    y = x


@pytest.mark.parametrize("size", [8, 7, 0])
def test_copy(size):
    x = torch.rand(size, device="cuda" if torch.cuda.is_available() else "cpu")
    y = torch.empty_like(x)
    ninetoothed.make(arrangement, application, [ninetoothed.Tensor(1) for _ in "xy"])(x, y)
    assert torch.equal(x, y)
"""


@pytest.mark.parametrize(
    ("options", "ending"),
    [(["--ninetoothed-spec"], "\n"), (["-n1", "--ninetoothed-spec=verify"], ", 2 verified\n")],
)
def test_the_pytest_option_counts_launches(tmp_path, monkeypatch, options, ending):
    monkeypatch.delenv("NINETOOTHED_SPEC")
    (tmp_path / "test_theirs.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", *options, "test_theirs.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    assert f"ninetoothed-spec: 3 launches, 2 hits, 1 fallbacks{ending}" in result.stdout
