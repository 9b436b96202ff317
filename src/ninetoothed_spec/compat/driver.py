"""Triton's driver for the current backend."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import triton

NVIDIA_WARP_SIZE = 32


def active_driver() -> Any:
    """Itself, and not the proxy that Triton puts before it up to 3.4."""
    driver = triton.runtime.driver.active

    if hasattr(type(driver), "_initialize_obj"):
        driver._initialize_obj()

        return driver._obj

    return driver


def current_target() -> Any:
    return triton.runtime.driver.active.get_current_target()


def is_nvidia(target: Any) -> bool:
    """Some other vendors call their backends ``cuda`` too."""
    return bool(target.backend == "cuda" and target.warp_size == NVIDIA_WARP_SIZE)


def benchmarker() -> Callable[..., Any]:
    """What Triton's own tuner times with. A driver has none before 3.2."""
    find = getattr(active_driver(), "get_benchmarker", None)
    benchmark: Callable[..., Any] = find() if find else triton.testing.do_bench

    return benchmark


def active_torch_device() -> Any:
    """``None`` before Triton 3.3, whose drivers do not say."""
    find = getattr(triton.runtime.driver.active, "get_active_torch_device", None)

    return find and find()
