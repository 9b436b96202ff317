"""What a schedule needs to know of a GPU."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import triton

from ninetoothed_spec.compat.driver import NVIDIA_WARP_SIZE, is_nvidia


class Device(NamedTuple):
    """A number that is not known is 0.

    :param architecture: Such as 90 for sm_90, and 0 for another vendor's.
    :param shared_bytes: The most that a program may have.
    """

    architecture: int
    multiprocessors: int
    shared_bytes: int
    warp_size: int = NVIDIA_WARP_SIZE

    @property
    def has_descriptors(self) -> bool:
        return self.architecture >= 90

    @property
    def has_warp_groups(self) -> bool:
        """Whether four warps multiply together, and go on while the product runs."""
        return 90 <= self.architecture < 100


UNKNOWN_DEVICE = Device(0, 0, 0)


def current_device() -> Device:
    driver = triton.runtime.driver.active

    return _described(driver, driver.get_current_device())


@functools.cache
def _described(driver: Any, index: int) -> Device:
    target, properties = driver.get_current_target(), driver.utils.get_device_properties(index)

    return Device(
        target.arch if is_nvidia(target) else 0,
        properties.get("multiprocessor_count", 0),
        properties["max_shared_mem"],
        target.warp_size,
    )
