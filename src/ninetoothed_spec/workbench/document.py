"""The fields that begin every JSON document of a command or a benchmark."""

from __future__ import annotations

import datetime
import importlib.metadata
import platform
from typing import Any

import torch
import triton

from ninetoothed_spec.compat.pytorch import accelerator, device_module
from ninetoothed_spec.compat.settings import is_interpreting
from ninetoothed_spec.workbench import FORMAT_VERSION

_PACKAGES = ("ninetoothed", "ninetoothed-spec")


def has_gpu() -> bool:
    """Whether kernels run on one."""
    return accelerator() is not None and not is_interpreting()


def header(**title: str) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        **title,
        "date": datetime.date.today().isoformat(),
        "hardware": {
            "gpu": device_module().get_device_name() if has_gpu() else None,
            "machine": platform.machine(),
        },
        "versions": {"python": platform.python_version(), "cuda": torch.version.cuda}
        | {name: importlib.metadata.version(name) for name in _PACKAGES}
        # A vendor's Triton has another name to pip.
        | {"torch": str(torch.__version__), "triton": triton.__version__},
    }
