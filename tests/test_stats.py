"""What `stats()`, the logger and a profiler say of a kernel."""

import logging

import ninetoothed
import pytest
import torch
from kernels import copy, tensors
from ninetoothed import block_size
from support import DEVICE, counting, strided, tiled

import ninetoothed_spec
from ninetoothed_spec import TilingHint, make, stats


def counted(x, y):
    y = x


def logged(x, y):
    y = x


def test_a_kernel_that_is_made_at_each_step_shows():
    hint = TilingHint(contiguous_dims={("x", 0)})
    # It keeps the others' results.
    _first = make(tiled(block_size(16, 32)), counted, tensors(1, 1), num_warps=1, hint=hint)

    for x in (counting(40), counting(40), counting(80)[::2]):
        make(tiled(block_size(16, 32)), counted, tensors(1, 1), num_warps=1, hint=hint)(
            x, x.clone()
        )

    found = stats()["test_stats_counted"]
    expected = {"makes": 4, "launches": 3, "hits": 2, "fallbacks": 1, "tunings": 2, "unserved": 0}

    assert found.items() >= expected.items()
    assert found["compilations"] >= 2 and found["seconds_waited"] > 0


def test_each_compilation_tuning_and_fallback_is_logged_with_its_cause(caplog):
    caplog.set_level(logging.INFO, "ninetoothed_spec")
    hint = TilingHint(contiguous_dims={("x", 0)})
    kernel = make(tiled(block_size(16, 32)), logged, tensors(1, 1), num_warps=1, hint=hint)

    for x in (counting(40), counting(80)[::2]) * 2:
        kernel(x, strided((40,)))

    def lines(start):
        return [line for line in caplog.messages if line.startswith(f"test_stats_logged: {start}")]

    assert len(lines("compiles")) == stats()["test_stats_logged"]["compilations"]
    # On a GPU the search of so short a call ends with its first candidate.
    assert len(lines(f"times {1 if DEVICE == 'cuda' else 2} configurations")) == 2
    assert lines("compiles `")[0].endswith("for a call of (x: float32[40], y: float32[40])")
    assert ["breaks the guard" in line for line in lines("falls back")] == [True]
    assert "x: float32[40] with strides (2,)" in lines("falls back")[0]


def test_a_name_that_the_user_gave_stays():
    def application(x, y):
        y = x

    with ninetoothed_spec.enable():
        for name in (None, "application"):
            ninetoothed.make(tiled(16), application, tensors(1, 1), kernel_name=name)

    assert {"test_stats_application", "application"} <= stats().keys()


@pytest.mark.parametrize("hint", [None, TilingHint()], ids=["variant", "stock"])
def test_triton_gets_the_kernel_under_its_module_and_application(hint):
    kernel, x = make(tiled(16), copy, tensors(1, 1), hint=hint), counting(40)
    (launch,) = kernel.runner.preview((x, x.clone()), {})[0].program.launches

    assert kernel.runner.planner.loader.function(launch).fn.__name__ == "kernels_copy"


@pytest.mark.gpu
def test_a_profiler_shows_that_name():
    def profiled(x, y):
        y = x

    kernel, x, y = make(tiled(16), profiled, tensors(1, 1)), counting(40), strided((40,))
    kernel(x, y)

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        kernel(x, y)
        torch.cuda.synchronize()

    assert "test_stats_profiled" in [event.name for event in profile.events()]
    assert stats()["test_stats_profiled"]["hits"] == 2
