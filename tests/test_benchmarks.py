"""The benchmarks, as far as they go without a GPU."""

import functools
import itertools
import json
import math
import sys

import bench_ablation
import bench_ntops
import bench_readback
import bench_specialization
import bench_suite
import bench_tuning
import harness
import ninetoothed
import pytest
import torch
from comparison import accuracy, command, routing, summary
from comparison.cases import CASES, SERIES
from comparison.job import Job
from comparison.turns import interleaved
from comparison.workers import WorkerError, Workers
from mortal_server import MortalServer

import ninetoothed_spec
from ninetoothed_spec import operators
from ninetoothed_spec.workbench.cpu_for_cuda import cpu_for_cuda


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


@pytest.mark.parametrize("labels", [["O3", "O7"], ["P5", "P12"]], ids=["examples", "ntops"])
def test_a_rehearsal_of_products_has_five_rounds_and_no_copy(
    tmp_path, monkeypatch, capsys, labels, is_thorough
):
    labels = labels if is_thorough else labels[:1]

    if labels[0] in SERIES["P"]:
        pytest.importorskip("ntops")

    path = tmp_path / "results.json"
    options = "--rehearse --dtypes fp32 --columns stock library eager copy"
    monkeypatch.setattr(
        sys, "argv", ["bench", "--cases", *labels, *options.split(), "--output", str(path)]
    )

    assert bench_ntops.main() == 0

    rows = json.loads(path.read_text())["results"]

    assert [row["label"] for row in rows] == labels
    assert f"main, {labels[0][0]} cases, fp32" in capsys.readouterr().out

    for row in rows:
        rounds = {name: len(times) for name, times in row["rounds_ms"].items()}

        assert rounds == {"baseline": 5, "submitted": 5, "eager": 5}
        assert row["config"] and row["fired"] and row["first_call_cores"]


@pytest.mark.parametrize(
    ("options", "sets", "labels"),
    [
        ("--sets main", ["main"], [c for c in CASES if c not in SERIES["P"] + SERIES["O"]]),
        ("--cases P", ["main"], [f"P{n}" for n in range(1, 13)]),
        ("--cases O2 R --sets other", ["other"], [*(f"R{n}" for n in range(1, 16)), "O2"]),
    ],
)
def test_a_letter_names_a_series_and_products_run_only_when_named(
    monkeypatch, options, sets, labels
):
    runs = []
    monkeypatch.setattr(command, "run", lambda _, *chosen: runs.append(chosen[:2]))
    monkeypatch.setattr(sys, "argv", ["bench", *options.split()])
    bench_ntops.main()

    assert runs == [(sets, labels)]


def test_stock_gets_the_bounded_block_sizes_and_stages(monkeypatch):
    def make(arrangement, **options):
        return lambda: (arrangement(), options)

    monkeypatch.setattr(routing, "STOCK_MAKE", make)
    arrangement, options = functools.partial(dict, block_size=None), {"num_stages": None}
    bounded, unchanged = routing.stock_make({"block_size": 64}), routing.stock_make({})

    assert bounded(arrangement, **options)() == ({"block_size": 64}, {"num_stages": 3})
    assert unchanged(arrangement, **options)() == ({"block_size": None}, options)


def test_each_contender_takes_each_place_and_follows_each_other():
    order = list(interleaved("abcd", 4))
    rounds = [order[start : start + 4] for start in range(0, 16, 4)]
    neighbours = [pair for round in rounds for pair in itertools.pairwise(round)]

    assert all(sorted(line) == list("abcd") for line in (*rounds, *zip(*rounds)))
    assert sorted(neighbours) == list(itertools.permutations("abcd", 2))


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

    assert good.largest < 1e-5 * max(1, expected.abs().max() / 10) and good.repeats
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


def test_the_summary_gives_the_products_a_mean_of_their_own():
    def row(label, library, speedup):
        times = {"submitted_runtime_ms": library, "eager_runtime_ms": 1, "speedup": speedup}

        return Job(label, "main", "fp16").blank_row() | times

    lines = list(summary.lines([row("R1", 7, 1), row("P1", 1, 2), row("P12", 4, 8)]))
    peer, stock = (line for line in lines if line.startswith("main, P cases: "))

    assert "4.00 - 8.00" in " ".join(next(line for line in lines if line[:3] == "P12").split())
    assert "2.00 times the faster peer" in peer and "4.00 times stock's speed" in stock


@pytest.mark.interpreter
class TestWithoutAClock:
    """These reach into the tuner and the passes, and otherwise run only on a GPU."""

    @pytest.fixture(autouse=True)
    def on_the_host(self, monkeypatch):
        for module in (bench_ablation, bench_readback, bench_tuning):
            monkeypatch.setattr(module, "gpu_ms", lambda run, **lengths: 1.0)

        with cpu_for_cuda():
            yield

    def test_the_exhaustive_search_takes_the_tuners_place(self, monkeypatch):
        monkeypatch.setattr(bench_tuning, "SIDE", 32)
        row = bench_tuning.against_exhaustive()

        assert row["exhaustive_candidates"] > 100
        assert row["configs"]["exhaustive"]["num_warps"] in (4, 8)

    def test_the_ablation_times_only_sources_that_differ(self):
        inputs = bench_suite.shapes((3, 32), (3, 32))
        rows = list(bench_ablation.measure(harness.Case(1, "add", operators.add, inputs)))
        off = [row["without"] for row in rows]

        assert off[0] == [] and ["contiguous"] in off and ["padding"] not in off

    def test_the_read_back_is_checked(self, monkeypatch):
        monkeypatch.setattr(torch, "compile", lambda function, dynamic: function)
        makers = {"baseline": ninetoothed.make, "submitted": ninetoothed_spec.make}
        kernels = {name: bench_readback.launcher(make) for name, make in makers.items()}
        row = bench_readback.measure((2, 40), kernels)

        assert 0 < row["relative_errors"]["submitted"] < harness.MAX_ERROR
