"""The benchmarks, as far as they go without a GPU."""

import json
import sys

import bench_specialization
import bench_suite
import harness
import pytest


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
