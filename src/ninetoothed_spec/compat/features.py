"""The parts of the library that need more than Triton 3.0, and whether each is on."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
import triton

from ninetoothed_spec.compat import dialect
from ninetoothed_spec.compat.driver import current_target, is_nvidia
from ninetoothed_spec.compat.settings import KNOBS, is_interpreting
from ninetoothed_spec.stock.cpu import has_device


class Feature(NamedTuple):
    """:param lack: What the installed releases lack for it. Knowing that touches no device.
    :param unfit: Says what the current device lacks for it.
    :param instead: What happens while it is off.
    """

    name: str
    lack: str | None
    unfit: Callable[[], str | None]
    instead: str

    @property
    def is_supported(self) -> bool:
        return self.lack is None

    @property
    def obstacle(self) -> str | None:
        return self.lack or self.unfit()

    @property
    def is_on(self) -> bool:
        return self.obstacle is None


def _needs_triton(oldest: str, is_met: bool) -> str | None:
    return None if is_met else f"it needs Triton {oldest}, and this is {triton.__version__}"


def _any_device() -> None:
    return None


def _nvidia_target() -> str | None:
    target = current_target()

    if is_nvidia(target):
        return None

    return f"it needs an NVIDIA GPU, and the target is {target.backend} {target.arch}"


def _nvidia_gpu() -> str | None:
    if is_interpreting() or not has_device():
        return "no kernel runs on a GPU"

    return _nvidia_target()


def _hopper() -> str | None:
    if obstacle := _nvidia_target():
        return obstacle

    architecture = current_target().arch

    return None if architecture >= 90 else f"it needs sm_90, and the GPU is sm_{architecture}"


# The last of the hooks that the C launcher watches came with the calling convention that it uses.
_RECENT_TRITON = _needs_triton(
    "3.6", KNOBS is not None and hasattr(KNOBS.runtime, "add_stages_inspection_hook")
)

# Dynamo's internals change without a sign that could be looked for before it is imported.
_RECENT_TORCH = (
    None
    if tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 10)
    else f"it needs PyTorch 2.10, and this is {torch.__version__}"
)

SCREENS_COMPILATIONS = _RECENT_TRITON is not None
"""Whether a kernel is first compiled in a process that may crash."""

C_LAUNCHER = Feature("C launcher", _RECENT_TRITON, _nvidia_gpu, "Triton launches each call.")

STORED_CODE = Feature(
    "stored code",
    _RECENT_TRITON,
    _nvidia_target,
    "Compiled code stays in Triton's cache, and `save_cache` leaves it out.",
)

BACKGROUND = Feature(
    "background compiling",
    _RECENT_TRITON,
    _nvidia_gpu,
    "`freeze()` compiles in the calling process, and no program is added later.",
)

PARALLEL_COMPILING = Feature(
    "parallel compiling", _RECENT_TRITON, _any_device, "Kernels compile one after another."
)

DESCRIPTORS = Feature(
    "tensor descriptors",
    _RECENT_TRITON,
    _hopper,
    "Products load through pointers, and `persist` is off.",
)

PIPELINING = Feature(
    "pipelining passes",
    _RECENT_TRITON,
    _any_device,
    "`delay` and `stages` are off, and a kernel with a barrier in a loop has one stage.",
)

FLIPS = Feature(
    "flips",
    _needs_triton("3.3", dialect.FLIP_MOVES_BITS),
    _any_device,
    "`mirror` is off, and an application's `flip` stays as it is.",
)

AOT = Feature(
    "AOT builds", _RECENT_TRITON, _nvidia_target, "NineToothed builds its own, unspecialized."
)

TORCH_COMPILE = Feature(
    "torch.compile", _RECENT_TORCH, _any_device, "The graph breaks at each call of a kernel."
)

FEATURES = (
    *(C_LAUNCHER, STORED_CODE, BACKGROUND, PARALLEL_COMPILING),
    *(DESCRIPTORS, PIPELINING, FLIPS, AOT, TORCH_COMPILE),
)
