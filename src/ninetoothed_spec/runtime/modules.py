"""Loads compiled code onto the current GPU."""

from __future__ import annotations

import functools
import hashlib
from typing import Any, NamedTuple

import triton

from ninetoothed_spec.compiler.binary import Binary

# A CUDA graph holds only the address of its code, so none is unloaded. Equal code loads once.
_MODULES: dict[tuple[int, bytes], tuple[Any, ...]] = {}


class Loaded(NamedTuple):
    """:param function: The driver's handle."""

    binary: Binary
    function: int


def onto_device(binary: Binary) -> Loaded | None:
    driver = triton.runtime.driver.active
    device = driver.get_current_device()
    key = (device, hashlib.sha256(binary.image).digest())

    if key not in _MODULES:
        if binary.shared_bytes > shared_bytes_of(device):
            return None

        _MODULES[key] = driver.utils.load_binary(
            binary.entry, binary.image, binary.shared_bytes, device
        )

    _, function, _, _, max_threads = _MODULES[key]

    return Loaded(binary, function) if binary.threads <= max_threads else None


@functools.cache
def shared_bytes_of(device: int) -> int:
    return int(triton.runtime.driver.active.utils.get_device_properties(device)["max_shared_mem"])
