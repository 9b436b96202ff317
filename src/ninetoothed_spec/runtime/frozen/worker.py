"""The process that compiles for a frozen one. It sees no GPU and none of the user's data."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import sys
from collections.abc import Hashable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from ninetoothed_spec.compat.settings import code_settings
from ninetoothed_spec.compiler.codec import encode
from ninetoothed_spec.compiler.device import Device
from ninetoothed_spec.pool import Pool
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.frozen.builder import Builder
from ninetoothed_spec.runtime.frozen.process import Job, Reply
from ninetoothed_spec.runtime.runner import Runner
from ninetoothed_spec.stock.cpu import AbsentDevice
from ninetoothed_spec.tally import TALLY
from ninetoothed_spec.tuning.timing import UNUSABLE

_builders: Recent[Hashable, Builder] = Recent(64)


@functools.cache
class _Described(AbsentDevice):
    def __init__(self, device: Device) -> None:
        self._device = device

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", self._device.architecture, self._device.warp_size)

    def get_device_properties(self, device: int) -> dict[str, int]:
        _, multiprocessors, shared_bytes, _ = self._device
        own = {"multiprocessor_count": multiprocessors, "max_shared_mem": shared_bytes}

        return super().get_device_properties(device) | own


def _replies(job: Job) -> Iterator[Reply]:
    triton.runtime.driver.set_active(_Described(job.device))
    recipe = job.kernel
    key = (recipe.stock.text, recipe.stock.label, recipe.identity, recipe.without, job.device)

    if key not in _builders:
        runner = Runner(**recipe._asdict())
        _builders[key] = Builder(runner.planner, runner.binder)

    with Pool() as pool:
        pending = _builders[key].start(pool, job.task, job.is_kept)

    for compiled, jobs in () if job.is_kept else pending:
        with contextlib.suppress(*UNUSABLE):
            for each in jobs:
                each.result()

            binaries = tuple(code.binary for code in compiled.codes if code.binary)
            fits = all(binary.shared_bytes <= job.device.shared_bytes for binary in binaries)

            if fits and len(binaries) == len(compiled.codes):
                yield compiled.program, compiled.point, binaries


def _serve(connection: Connection) -> None:
    """Until the other process ends."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            wanted, job = connection.recv()

            try:
                if wanted != repr(code_settings()):
                    raise RuntimeError("Triton's settings differ from those in the environment.")

                before, text = TALLY["compilations"], encode(tuple(_replies(job)))
                reply: tuple[int | None, str] = TALLY["compilations"] - before, text
            except Exception as error:
                reply = None, f"{type(error).__name__}: {error}"

            connection.send(reply)


if __name__ == "__main__":
    os.nice(int(sys.argv[2]))
    # A fault is reported to the other process.
    os.environ["NINETOOTHED_SPEC"] = "strict"
    gc.freeze()
    _serve(Connection(int(sys.argv[1])))
