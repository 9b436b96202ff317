"""The GPU's time for a call leaves out the host's. A made-up GPU runs on a made-up clock."""

import types

import pytest

from ninetoothed_spec.workbench import timing

FLUSH_MS, KERNEL_MS = 0.07, 0.03


class Gpu:
    def __init__(self):
        self.host = self.busy_until = 0.0

    def queue(self, host_ms, gpu_ms):
        self.host += host_ms
        self.busy_until = max(self.busy_until, self.host) + gpu_ms

    def synchronize(self):
        self.host = max(self.host, self.busy_until)

    def Event(self, enable_timing):
        event = types.SimpleNamespace(
            query=lambda: event.time <= self.host,
            elapsed_time=lambda end: end.time - event.time,
        )

        def record():
            self.queue(0.005, 0)
            event.time = self.busy_until

        event.record = record

        return event


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()
    cache = types.SimpleNamespace(zero_=lambda: gpu.queue(0.01, FLUSH_MS))
    monkeypatch.setattr(timing, "device_module", lambda: gpu)
    monkeypatch.setattr(timing.torch, "empty", lambda *args, **kwargs: cache)

    return gpu


@pytest.mark.parametrize("host_ms", [0.01, 0.15, 0.6])
def test_a_slow_host_does_not_lengthen_the_kernel(gpu, host_ms):
    assert timing.gpu_ms(lambda: gpu.queue(host_ms, KERNEL_MS)) == pytest.approx(KERNEL_MS)


def test_a_call_that_waits_for_the_gpu_is_timed_with_its_wait(gpu):
    def run():
        gpu.synchronize()
        gpu.queue(0.1, KERNEL_MS)

    assert timing.gpu_ms(run) == pytest.approx(0.1 + KERNEL_MS)
