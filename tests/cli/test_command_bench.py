"""``ninetoothed-spec bench``. Its clocks are replaced, so that the arithmetic can be checked."""

import pytest
from support import DEVICE

from ninetoothed_spec.cli import bench
from ninetoothed_spec.workbench import timing

PRODUCT = """
from ninetoothed_spec.operators import matmul

matmul.prepare(new(128, 64).half(), new(64, 128).half()).run(ninetoothed.make)
"""


@pytest.fixture
def fixed_clocks(monkeypatch):
    monkeypatch.setattr(bench, "has_gpu", lambda: True)
    monkeypatch.setattr(timing, "gpu_ms", lambda run: 1e-3)
    monkeypatch.setattr(timing, "host_ms", lambda run: 5e-3)
    monkeypatch.setattr(timing, "copy_ceiling", lambda: 1000.0)
    monkeypatch.setattr(timing, "product_ceiling", lambda dtype: 20.0)


@pytest.mark.usefixtures("fixed_clocks")
def test_bytes_count_each_distinct_element(terminal):
    (row,) = terminal("bench", "--json", "--op", "rms_norm", "--shape", "2x64").rows

    assert list(row["times"]) == ["stock", "specialized", "pytorch"] and row["flops"] is None
    assert row["bytes"] == 2 * (128 + 64 + 128)
    assert row["times"]["specialized"]["of_ceiling"] == pytest.approx(0.64 / 1000)


@pytest.mark.usefixtures("fixed_clocks")
@pytest.mark.parametrize("subject", [["--op", "matmul", "--shape", "128x64x128"], ["script.py"]])
def test_a_product_is_rated_in_flops(terminal, subject):
    terminal.script(PRODUCT)
    (row,) = terminal("bench", "--json", *subject).rows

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
def test_running_out_of_memory_keeps_the_earlier_results(terminal):
    result = terminal("bench", "--json", "--op", "silu", "--shape", "8", "--shape", str(2**60))

    assert result.status == 1 and len(result.rows) == 1 and "`silu` ended the run" in result.err


@pytest.mark.skipif(DEVICE == "cuda", reason="needs a machine without a GPU")
def test_without_a_gpu_it_says_what_works_instead(terminal):
    result = terminal("bench", "--op", "add")

    assert result.status == 2 and "explain --ptx" in result.err
