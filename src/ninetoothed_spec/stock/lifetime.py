"""Lets variants be freed with their kernel, but not while a CUDA graph may run them."""

from __future__ import annotations

import importlib
from collections.abc import Iterable
from typing import Any

import triton

from ninetoothed_spec.compat.pytorch import started_module

# A graph holds only the address of its code, and nothing tells when the graph is gone.
_CAPTURED: set[Any] = set()


def unregister(values: Iterable[Any]) -> None:
    """Take the functions among ``values`` out of the registry that newer Tritons keep for ever."""
    module = importlib.import_module("triton.runtime.jit")
    registry = getattr(module, "_triton_jit_function_registry", {})

    for value in values if registry else ():
        if isinstance(value, triton.runtime.JITFunction):
            registry.pop(f"{value.__module__}:{value.__qualname__}", None)


def is_capturing() -> bool:
    """Whether launches on the current stream are being recorded into a CUDA graph."""
    ask = getattr(started_module(), "is_current_stream_capturing", None)

    return bool(ask and ask())


def unloads(compiled: Any) -> bool:
    """Whether freeing this compiled kernel takes its code off the GPU."""
    return hasattr(compiled, "__del__")


def keep_if_captured(compiled: Any) -> None:
    if is_capturing():
        _CAPTURED.add(compiled)
