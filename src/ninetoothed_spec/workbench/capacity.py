"""Whether a device can take more work."""

from __future__ import annotations

import contextlib
import math
import pathlib
import re

from ninetoothed_spec.compat.pytorch import device_module
from ninetoothed_spec.workbench.document import has_gpu

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require(size: int, device: str) -> None:
    """Linux grants more memory than it has, and kills the process that then uses it.

    :raises MemoryError: If ``size`` bytes do not fit.
    """
    if device == "meta":
        return

    place, free = ("machine", _free_on_host()) if device == "cpu" else ("GPU", _free_on_gpu())

    if size > free:
        needed, left = (f"{count / 2**30:,.1f} GiB" for count in (size, free))

        raise MemoryError(f"it needs {needed} or more, and the {place} has {left} free")


def is_gpu_lost() -> bool:
    """After a fault such as an illegal address, every later call fails."""
    with contextlib.suppress(RuntimeError):
        if has_gpu():
            device_module().synchronize()

        return False

    return True


def _free_on_gpu() -> float:
    cached = device_module().memory_reserved() - device_module().memory_allocated()

    return float(device_module().mem_get_info()[0] + cached)


def _free_on_host() -> float:
    limits = [math.inf]

    with contextlib.suppress(OSError):
        text = pathlib.Path("/proc/meminfo").read_text()
        limits += [int(kib) * 1024 for kib in re.findall(r"MemAvailable:\s*(\d+)", text)]

    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(pathlib.Path(path).read_text()))

    return min(limits)
