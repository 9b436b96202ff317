"""Names the current GPU, so that what was made for another is not taken for its own."""

from __future__ import annotations

import functools

from triton.backends.driver import DriverBase

from ninetoothed_spec.compat.driver import active_driver, current_target
from ninetoothed_spec.compat.pytorch import accelerator, device_module
from ninetoothed_spec.compat.settings import is_interpreting


def gpu_name() -> str:
    driver = active_driver()

    if is_interpreting() or not isinstance(driver, DriverBase):
        return "none"

    return _device_name(driver.get_current_device())


@functools.cache
def _device_name(index: int) -> str:
    target = current_target()
    model = device_module().get_device_name(index) if accelerator() else target.backend

    return f"{model}, architecture {target.arch}"
