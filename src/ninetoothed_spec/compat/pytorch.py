"""PyTorch's accelerator under any name, and what older releases keep elsewhere.

It does not import Triton, so that a command can still choose the interpreter afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch

is_compiling: Callable[[], bool] = getattr(
    torch.compiler, "is_compiling", torch._utils.is_compiling
)


def _nested_tensor() -> Any:
    try:
        from torch.nested._internal.nested_tensor import NestedTensor
    except ImportError:
        return None

    return NestedTensor


NESTED_TENSOR = _nested_tensor()
"""The class of jagged tensors, from PyTorch 2.2."""


def accelerator() -> str | None:
    """Its device type. ROCm and several other vendors use ``cuda``, and the rest their own."""
    return next((kind for kind, module in _modules() if module.is_available()), None)


def device_module() -> Any:
    """``torch.cuda`` or its like."""
    return getattr(torch, accelerator() or "cuda")


def started_module() -> Any:
    """That of the accelerator in use, or ``None``. Asking starts none, so a fork stays possible."""
    return next((m for _, m in _modules() if getattr(m, "is_initialized", m.is_available)()), None)


def _modules() -> Iterator[tuple[str, Any]]:
    yield "cuda", torch.cuda

    for kind in ("xpu", torch._C._get_privateuse1_backend_name()):
        if hasattr(module := getattr(torch, kind, None), "is_available"):
            yield kind, module
