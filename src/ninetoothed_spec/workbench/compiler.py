"""Compiles a program for the GPU in use, or for an H100 where Triton interprets."""

from __future__ import annotations

import concurrent.futures
import multiprocessing
import os
from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton

from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.source import define
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.stock.cpu import AbsentDevice
from ninetoothed_spec.stock.generate import pasted
from ninetoothed_spec.workbench.errors import one_line


class Assembly(NamedTuple):
    ptx: str = ""
    ttir: str = ""
    error: str | None = None


class _Pointer(NamedTuple):
    """All that Triton compiles a tensor for."""

    dtype: torch.dtype
    misalignment: int


class Compiler:
    """Triton chooses its interpreter on import, so then another process has to compile."""

    def __init__(self) -> None:
        self._pool: concurrent.futures.Executor | None = None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)
            self._pool = None

    def compile(self, probe: Probe, bound: Bound) -> Assembly:
        if bound.grid <= 0:
            return Assembly()

        if not probe.handle.stock.is_interpreted:
            return _assembly(lambda: bound.compile(probe.call))

        stock = probe.handle.stock
        source = bound.program.launches[-1].source or stock.text + pasted(stock.helpers)
        arguments = list(map(_portable, bound.arguments(probe.call)))
        job = (source, stock.entry, arguments, bound.program.schedule)
        context = multiprocessing.get_context("spawn")
        self._pool = self._pool or concurrent.futures.ProcessPoolExecutor(1, context)

        try:
            with mock.patch.dict(os.environ, TRITON_INTERPRET="0"):
                return self._pool.submit(_compile_for_h100, *job).result()
        except Exception as error:
            self.close()

            return Assembly(error=one_line(error))


def _portable(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _Pointer(value.dtype, value.data_ptr() % 16)

    # An enumeration of the script's own is unknown to the other process.
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value


def _compile_for_h100(source: str, name: str, arguments: list[Any], schedule: Schedule) -> Assembly:
    triton.runtime.driver.set_active(AbsentDevice())
    options = {"grid": (1,), "num_warps": schedule.num_warps, "num_stages": schedule.num_stages}
    tensors = (
        torch.empty(16, dtype=a.dtype)[a.misalignment // a.dtype.itemsize :]
        if isinstance(a, _Pointer)
        else a
        for a in arguments
    )

    return _assembly(lambda: define(source, name, {}).run(*tensors, warmup=True, **options))


def _assembly(build: Callable[[], Any]) -> Assembly:
    try:
        compiled = build()
    except Exception as error:
        return Assembly(error=one_line(error))

    # Only NVIDIA's backend has PTX.
    return Assembly(*(compiled.asm.get(stage, "") for stage in ("ptx", "ttir")))
