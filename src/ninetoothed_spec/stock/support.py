"""Checks that the installed NineToothed is the compiler that this library extends."""

from __future__ import annotations

import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import warnings

from ninetoothed_spec.mode import Mode, SpecializationWarning, current_mode
from ninetoothed_spec.stock import cpu

SUPPORTED_VERSION = "0.26.0"

_GENERATOR_PARAMETERS = (
    *("self", "func", "caller", "kernel_name"),
    *("num_warps", "num_stages", "max_num_configs", "prettify"),
)


def prepare() -> bool:
    """Whether to specialize. Running without a GPU works with the library off too."""
    mode = current_mode()
    cpu.prepare()

    return mode is not Mode.OFF and is_supported()


@functools.cache
def is_supported() -> bool:
    """Warns once if not."""
    mismatch = find_mismatch()

    if mismatch is not None:
        warnings.warn(
            f"ninetoothed_spec does nothing, since {mismatch}. "
            f"It needs the released ninetoothed=={SUPPORTED_VERSION}.",
            SpecializationWarning,
            stacklevel=3,
        )

    return mismatch is None


def find_mismatch() -> str | None:
    version = importlib.metadata.version("ninetoothed")

    if version != SUPPORTED_VERSION:
        return f"NineToothed {version} is installed"

    # NineToothed's development branch is another compiler under the same version.
    if importlib.util.find_spec("ninetoothed.compiler") is not None:
        return "this NineToothed has a different compiler (`ninetoothed.compiler`)"

    generator = importlib.import_module("ninetoothed.generation").CodeGenerator

    if tuple(inspect.signature(generator.__call__).parameters) != _GENERATOR_PARAMETERS:
        return "this NineToothed's `CodeGenerator` takes other arguments"

    return None
