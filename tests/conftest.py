"""Tests run on the GPU if there is one, and on Triton's interpreter otherwise."""

import gc
import os

import hypothesis
import pytest
import torch

if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

os.environ["NINETOOTHED_SPEC"] = "strict"

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="go on where the quick run stops")


@pytest.fixture(scope="session")
def is_thorough(request):
    return request.config.getoption("--thorough")


def pytest_collection_finish():
    # Otherwise the collector spends a quarter of the time on the imported modules.
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_runtest_setup(item):
    from support import DEVICE

    if item.get_closest_marker("gpu") and DEVICE != "cuda":
        pytest.skip("needs a CUDA GPU")

    if item.get_closest_marker("interpreter") and DEVICE != "cpu":
        pytest.skip("needs Triton's interpreter")


@pytest.fixture(autouse=True)
def _seeded_and_disabled(monkeypatch, tmp_path):
    import ninetoothed_spec

    monkeypatch.setenv("NINETOOTHED_SPEC_CACHE_DIR", str(tmp_path / "cache"))
    torch.manual_seed(0)

    yield

    ninetoothed_spec.unfreeze()
    ninetoothed_spec.disable()


@pytest.fixture
def clock(monkeypatch):
    """``clock(duration)`` times each candidate by its configuration, and lists those timed."""
    import support  # noqa: F401

    from ninetoothed_spec.compat.driver import active_driver
    from ninetoothed_spec.runtime.launch import Bound

    run, launched, timed = Bound.run, [], []

    def record(bound, call):
        launched.append(bound.program.schedule.as_tuned())
        run(bound, call)

    def install(duration):
        def benchmark(launch, quantiles):
            launch()
            launch()
            timed.append(launched[-1])

            return [duration(launched[-1])] * len(quantiles)

        monkeypatch.setattr(Bound, "run", record)
        monkeypatch.setattr(active_driver(), "get_benchmarker", lambda: benchmark, raising=False)

        return timed

    return install


@pytest.fixture
def terminal(tmp_path, monkeypatch, capfd):
    """Calls ``ninetoothed-spec`` in a folder of its own."""
    from command_support import Terminal

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    return Terminal(tmp_path, capfd)


@pytest.fixture
def large():
    """Small calls get the rewrites that wait for a large one."""
    from fuzz.compare import treated_as

    with treated_as("large"):
        yield


@pytest.fixture
def regrouping():
    """Kernels that the test makes may regroup an accumulation, also on the interpreter."""
    from support import regrouped

    with regrouped():
        yield
