"""Lets NineToothed generate kernels without a GPU."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

from triton.backends.compiler import GPUTarget

from ninetoothed_spec.compat.driver import NVIDIA_WARP_SIZE, active_driver
from ninetoothed_spec.compat.settings import is_interpreting
from ninetoothed_spec.stock import interpreter


class AbsentDevice:
    """A Triton driver that describes an H100 and can launch nothing."""

    @property
    def utils(self) -> AbsentDevice:
        return self

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> Any:
        return GPUTarget("cuda", 90, NVIDIA_WARP_SIZE)

    def get_device_properties(self, device: int) -> dict[str, int]:
        return {"max_num_regs": 65536, "max_shared_mem": 232448, "multiprocessor_count": 132}

    def get_benchmarker(self) -> Callable[..., list[float]]:
        return _time_nothing


def _time_nothing(run: Callable[[], Any], quantiles: Sequence[float]) -> list[float]:
    """The interpreter's speed means nothing. With equal times the first candidate wins."""
    return [0.0] * len(quantiles)


def has_device() -> bool:
    return not isinstance(active_driver(), AbsentDevice)


def prepare() -> None:
    """Touches no device: the driver is chosen when something first asks Triton for it."""
    _offer_absent_device()

    if is_interpreting():
        interpreter.mend()


@functools.cache
def _offer_absent_device() -> None:
    # The attribute `triton.runtime.driver` is an object that shadows this module.
    module: Any = importlib.import_module("triton.runtime.driver")
    create_driver = module._create_driver

    def create_or_stand_in() -> Any:
        try:
            return create_driver()
        except RuntimeError:
            has_gpu = any(backend.driver.is_active() for backend in module.backends.values())

            # Triton's message says what the GPU lacks, such as a C compiler.
            if has_gpu and not is_interpreting():
                raise

            return AbsentDevice()

    module._create_driver = create_or_stand_in

    # Up to Triton 3.4, a proxy already holds the function.
    if hasattr(proxy := vars(module.driver).get("default"), "_init_fn"):
        proxy._init_fn = create_or_stand_in
