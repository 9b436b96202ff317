"""Guarded fast paths for NineToothed kernels."""

import importlib
from typing import TYPE_CHECKING, Any

from ninetoothed_spec import metrics
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.mode import BuildError, FrozenError, SpecializationWarning, VerificationError
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.tally import stats

if TYPE_CHECKING:
    from ninetoothed_spec.api import (
        build,
        clear_cache,
        disable,
        enable,
        freeze,
        jit,
        load_cache,
        make,
        save_cache,
        unfreeze,
    )
    from ninetoothed_spec.report import Report, explain

__all__ = [
    "BuildError",
    "FrozenError",
    "Remark",
    "Report",
    "SpecializationWarning",
    "TilingHint",
    "VerificationError",
    "build",
    "clear_cache",
    "disable",
    "enable",
    "explain",
    "freeze",
    "jit",
    "load_cache",
    "make",
    "metrics",
    "save_cache",
    "stats",
    "unfreeze",
]


def __getattr__(name: str) -> Any:
    # Triton chooses its interpreter when it is imported, so importing this package must not.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    module = "report" if name in ("Report", "explain") else "api"

    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
