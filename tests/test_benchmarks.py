"""The benchmarks, as far as they go without a GPU."""

import json
import math
import sys

import bench_ntops
import bench_specialization
import bench_suite
import harness
import pytest
import torch
from memory_bound import accuracy, summary
from memory_bound.cases import CASES
from memory_bound.job import Job
from memory_bound.workers import WorkerError, Workers
from mortal_server import MortalServer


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


def test_a_rehearsal_checks_times_and_ablates_the_chosen_cases(tmp_path, monkeypatch, capsys):
    path, labels = tmp_path / "results.json", ["flip", "roll", "embedding", "groups"]
    options = "--rehearse --dtypes fp32 --columns stock eager copy --ablate contiguous padding"
    monkeypatch.setattr(
        sys, "argv", ["bench", "--cases", *labels, *options.split(), "--output", str(path)]
    )

    assert bench_ntops.main() == 0

    rows, printed = json.loads(path.read_text())["results"], capsys.readouterr().out

    assert [row["label"] for row in rows] == labels
    assert all(row["equals_stock"] and row["speedup"] and row["first_call_ms"] for row in rows)
    assert not any(row["compiled_runtime_ms"] for row in rows)
    assert "Without `contiguous`" in printed and "padding" not in printed

    monkeypatch.setattr(sys, "argv", ["bench", "--show", str(path)])

    assert bench_ntops.main() == 0 and capsys.readouterr().out == printed


def test_a_job_that_ends_its_worker_loses_no_other():
    jobs = ["first", "dies in prepare", "second", "raises in finish", "third"]
    workers = Workers(MortalServer, 1)

    try:
        outcomes = dict(workers.run(jobs, math.inf))
        late = dict(workers.run(["late"], 0))
    finally:
        workers.close()

    assert [isinstance(outcomes[job], WorkerError) for job in jobs] == [0, 1, 0, 1, 0]
    assert [outcomes[job] for job in jobs[::2]] == ["FIRST", "SECOND", "THIRD"]
    assert isinstance(late["late"], WorkerError)


@pytest.mark.parametrize("label", CASES)
def test_the_check_passes_pytorch_and_fails_zeros(label):
    job = Job(label, "main", "fp32", is_tiny=True)
    operator, inputs = job.operator, job.inputs("cpu")
    expected, right = accuracy.expected_of(operator, inputs), operator.reference(*inputs)
    zeros = tuple(map(torch.zeros_like, right)) if type(right) is tuple else right * 0
    good, bad = (accuracy.check(r, right, operator, inputs, expected) for r in (right, zeros))

    assert good.largest < 1e-5 and good.repeats
    assert bad.relative > summary.WRONG and not bad.repeats


def test_the_summary_takes_the_faster_peer_and_names_what_is_amiss():
    def row(label, library, eager, compiled, error):
        return Job(label, "main", "fp16").blank_row() | {
            "submitted_runtime_ms": library,
            "eager_runtime_ms": eager,
            "compiled_runtime_ms": compiled,
            "max_errors": {"baseline": 1e-3, "submitted": error},
            "relative_errors": {"submitted": 1e-3},
            "same_bits": {"submitted": True},
        }

    *_, mean, problem = summary.lines([row("R1", 8, 2, 4, 2e-3), row("R2", 1, 3, 1, 3e-3)])

    assert mean.startswith("all: 2.00 times") and mean.endswith("4.00 (R1 main fp16)")
    assert problem == "R2 main fp16: submitted has the error 0.003, over twice stock's 0.001"
