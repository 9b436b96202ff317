"""The decoder's benchmarks, with a tiny model."""

import dataclasses
import json
import pathlib
import sys

import bench_model
import pytest
import serve
import torch
from serving import processes, requests
from serving.job import Job
from serving.log import Reader, Writer
from serving.model import TINY, Decoder, Size, Weights, decode, prefill
from serving.operator_sets import CONTENDERS, EAGER, Contender
from serving.record import Record

from ninetoothed_spec import operators

JOB = Job("eager", [], 2, 4, 1, 60, background=False, is_rehearsal=True)


@pytest.fixture(autouse=True)
def _one_thread_and_cudnn_as_it_was(monkeypatch):
    """On busy cores, threads cost a tiny model most of its time."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads, has_cudnn = torch.get_num_threads(), torch.backends.cuda.cudnn_sdp_enabled()
    torch.set_num_threads(1)

    yield

    torch.set_num_threads(threads)
    torch.backends.cuda.enable_cudnn_sdp(has_cudnn)


@pytest.fixture
def render(monkeypatch, tmp_path):
    """Gives a table of the report from the JSON in ``tmp_path``."""
    monkeypatch.syspath_prepend(pathlib.Path(__file__).parents[1] / "report" / "render")
    monkeypatch.setattr("data.FOLDER", tmp_path)

    return lambda name: __import__("tables").TABLES[name]()


def recorded(path, job):
    """The job's rows and whether any failed, without a new process."""
    record, log = Record("Test", path), path.with_suffix(".log")
    reader = Reader(log)
    serve.work(job, Writer(log))

    for row in reader.new_rows():
        record.add(job, row)

    return json.loads(path.read_text())["results"], record.has_failures


def test_a_stream_has_only_new_shapes_within_the_limits():
    stream = requests.stream(Size(), 500, 0)
    kinds = [request.kind for request in requests.sample(stream, 12)]

    assert len({*stream, *requests.warm_up(Size()).values()}) == 504
    assert sum(request.kind == "decode" for request in stream) == 250
    assert all(17 <= r.context <= 2048 and r.batch * r.length <= 4096 for r in stream)
    assert stream == requests.stream(Size(), 500, 0) != requests.stream(Size(), 500, 1)
    assert kinds == ["prefill"] * 6 + ["decode"] * 6


def test_a_decode_step_continues_its_prompt():
    decoder = Decoder(Weights(dataclasses.replace(TINY, layers=2)))
    expected = decoder.forward(EAGER, prefill(1, 7))
    decoder.reset()

    assert decoder.forward(EAGER, decode(1, 7)).error(expected) > 0.1

    decoder.forward(EAGER, prefill(1, 6))

    assert decoder.forward(EAGER, decode(1, 7)).error(expected) < 1e-5


def test_eagers_rotation_is_the_examples():
    inputs = [torch.randn(shape) for shape in operators.rope.sample_shapes]

    torch.testing.assert_close(EAGER.rope(*inputs), operators.rope.reference(*inputs))


def test_a_rehearsal_goes_through_every_phase(tmp_path, monkeypatch, render):
    path = tmp_path / "model.json"
    options = f"--rehearse --contenders eager --lengths 6 --output {path}"
    monkeypatch.setattr(sys, "argv", ["bench", *options.split()])
    # An empty prefix is none, so the process finds the bytecode that the tests use.
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", sys.pycache_prefix or "")

    assert bench_model.main() == 0

    rows = {row["name"]: row for row in json.loads(path.read_text())["results"]}

    assert {"first token", "warm-up", "GPU time", "step, batch 8, graph"} <= set(rows)
    assert rows["stream"]["served"] == 6 and rows["stream"]["speedup"] is None
    assert "| Served | 6 |" in render("model")


def test_a_process_that_is_out_of_time_says_how_far_it_came(tmp_path):
    rows = []
    processes.run([JOB], tmp_path / "home", 0, lambda job, row: rows.append(row))

    assert [(row["name"], row["reached"]) for row in rows] == [("stopped", "start-up")]


def test_a_phase_that_fails_loses_no_later_one(tmp_path):
    job = dataclasses.replace(JOB, steps=["stream", "steady"], requests=1000)
    (failed, *later), has_failures = recorded(tmp_path / "model.json", job)

    assert has_failures and "at most" in failed["failures"]["eager"]
    assert len(later) == 6 and not any(row["failures"] for row in later)


@pytest.mark.parametrize("factor", [1, 1.1, float("nan")])
@pytest.mark.parametrize("check", ["threads", "processes", "shapes"])
def test_a_load_check_fails_on_a_wrong_result(tmp_path, monkeypatch, render, check, factor):
    ops = EAGER._replace(softmax=lambda x: factor * EAGER.softmax(x))
    monkeypatch.setitem(CONTENDERS, "eager", Contender("eager", lambda: ops))
    # A collection of the test process takes a quarter of a second.
    monkeypatch.setattr("gc.collect", lambda: 0)
    monkeypatch.setattr("gc.get_objects", list)
    _, has_failures = recorded(tmp_path / "load.json", dataclasses.replace(JOB, steps=[check]))

    assert has_failures == (factor != 1) == ("off by" in render("load"))
