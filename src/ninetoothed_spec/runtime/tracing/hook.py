"""Extends Dynamo once it is imported, which takes seconds that an eager program should not pay."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ninetoothed_spec.mode import SpecializationWarning, current_mode

_DYNAMO = "torch._dynamo"


def install() -> None:
    if _DYNAMO in sys.modules:
        _extend()
    else:
        sys.meta_path.insert(0, _Finder())


@contextlib.contextmanager
def tolerate() -> Iterator[None]:
    """Around a use of Dynamo's internals, which another release may have changed."""
    try:
        yield
    except (ImportError, AttributeError, TypeError) as error:
        if current_mode().raises_faults:
            raise

        warnings.warn(
            "With this PyTorch, `torch.compile` may break the graph at a kernel that is made "
            f"behind `functools.cache` ({type(error).__name__}: {error}).",
            SpecializationWarning,
            stacklevel=1,
        )


class _Finder:
    """Leaves the finding to the other finders, and adds a step to the loading."""

    def __init__(self) -> None:
        self._is_asking = False

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != _DYNAMO or self._is_asking:
            return None

        self._is_asking = True

        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking = False

        if spec is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]

        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _extend()


def _extend() -> None:
    with tolerate():
        importlib.import_module("ninetoothed_spec.runtime.tracing.dynamo").extend()
