"""The demo, the benchmarks and the examples in the docs."""

import json
import pathlib
import re
import sys

import bench_specialization
import bench_suite
import harness
import pytest
from support import run_script

from ninetoothed_spec.cli import main

ROOT = pathlib.Path(__file__).parent.parent


def test_the_demo_checks_results_and_shows_both_sources(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "160")

    assert main(["demo"]) == 0

    output = capsys.readouterr().out

    assert output.count("matches PyTorch") == 3 and "42 → 0" in output
    assert "triton.language.store" in output and "offsets = pid *" in output


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("module", "hits"),
    [(bench_specialization, [True, True, True, False, True, False]), (bench_suite, [True] * 18)],
)
def test_without_a_gpu_a_benchmark_gives_counts_and_no_times(tmp_path, monkeypatch, module, hits):
    path = tmp_path / "new" / "results.json"
    monkeypatch.setattr(sys, "argv", ["bench", "--output", str(path)])
    harness.main("Test", module.cases)
    document = json.loads(path.read_text())

    assert document["format_version"] == 1 and document["hardware"]["gpu"] is None
    assert [result["specialization_hit"] for result in document["results"]] == hits

    for result in document["results"]:
        before, after = result["baseline_counts"], result["submitted_counts"]

        assert (
            result["baseline_runtime_ms"]
            is result["submitted_runtime_ms"]
            is result["speedup"]
            is None
        )
        assert (after["mask_complexity"] < before["mask_complexity"]) == result[
            "specialization_hit"
        ]


def test_the_readmes_example_runs_and_hits(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)

    assert "variant: contiguous_divisible (hit)" in run_script(tmp_path, example)
