"""Times on the host and on the GPU, and the GPU's own ceilings."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from ninetoothed_spec.compat.pytorch import accelerator, device_module

# Few enough that the GPU's queue never makes the host wait.
_HOST_CALLS = 50

_HOST_ROUNDS = 7

_FLUSHED_BYTES, _MAX_FLUSHES = 2**28, 16

_FIRST_SAMPLES = 5

_COPIED_BYTES = 2**29

_MATRIX_SIZE = 4096


def gpu_ms(run: Callable[[], Any], warmup: float = 25, rep: float = 100) -> float:
    """The median between two events, with a cold cache. Both lengths are in milliseconds.

    Emptying the cache also keeps the GPU busy while the host queues the call. If that is not long
    enough, the time would include the host's, so the cache is emptied more often.
    """
    device = device_module()
    cache, flushes = torch.empty(_FLUSHED_BYTES // 4, dtype=torch.int32, device=accelerator()), 1

    def sample() -> tuple[Any, Any]:
        start, end = (device.Event(enable_timing=True) for _ in range(2))

        for _ in range(flushes):
            cache.zero_()

        start.record()
        run()
        end.record()

        return start, end

    run()
    device.synchronize()
    first = [sample() for _ in range(_FIRST_SAMPLES)]
    device.synchronize()
    each_ms = first[0][0].elapsed_time(first[-1][1]) / _FIRST_SAMPLES
    samples: list[tuple[Any, Any]] = []

    for _ in range(max(1, int(warmup / each_ms))):
        sample()

    while len(samples) < max(1, int(rep / each_ms)):
        start, end = sample()

        # A call that itself waits for the GPU never gets ahead of it.
        if start.query() and flushes < _MAX_FLUSHES:
            flushes *= 2
        else:
            samples.append((start, end))

    device.synchronize()

    return float(statistics.median(start.elapsed_time(end) for start, end in samples))


def host_ms(run: Callable[[], Any]) -> float:
    """How long a call keeps Python busy."""

    def one_round() -> float:
        start = time.perf_counter()

        for _ in range(_HOST_CALLS):
            run()

        elapsed = time.perf_counter() - start
        device_module().synchronize()

        return elapsed * 1000 / _HOST_CALLS

    return statistics.median(one_round() for _ in range(_HOST_ROUNDS))


@functools.cache
def launch_floor_ms() -> float:
    """What ``gpu_ms`` gives for a kernel that does next to nothing."""
    return gpu_ms(torch.ones(1, device=accelerator()).neg_)


@functools.cache
def copy_ceiling() -> float:
    """The GB/s of a large device copy, reads and writes together."""
    source = torch.randint(256, (_COPIED_BYTES,), dtype=torch.uint8, device=accelerator())
    target = torch.empty_like(source)

    return 2 * _COPIED_BYTES / gpu_ms(lambda: target.copy_(source)) / 1e6


@functools.cache
def product_ceiling(dtype: torch.dtype) -> float:
    """The TFLOP/s of a large product in PyTorch. Like Triton, it takes tf32 for float32."""
    matrix = torch.randn((_MATRIX_SIZE,) * 2, dtype=dtype, device=accelerator())
    settings = torch.backends.cuda.matmul
    # PyTorch 2.9 brought the first of these, and refuses the second once a script has set it.
    name, value = (
        ("fp32_precision", "tf32") if hasattr(settings, "fp32_precision") else ("allow_tf32", True)
    )
    before = getattr(settings, name)
    setattr(settings, name, value)

    try:
        return 2 * _MATRIX_SIZE**3 / gpu_ms(lambda: matrix @ matrix.T) / 1e9
    finally:
        setattr(settings, name, before)
