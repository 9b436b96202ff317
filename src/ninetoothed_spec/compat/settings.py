"""Triton's settings, which are ``triton.knobs`` from 3.4 and only variables before."""

from __future__ import annotations

import os
import pathlib
from typing import Any

import triton
from triton._C import libtriton

KNOBS: Any = getattr(triton, "knobs", None)

_CODE_VARIABLES = ("TRITON_DEBUG", "TRITON_DEFAULT_FP_FUSION", "TRITON_F32_DEFAULT")


def is_interpreting() -> bool:
    return bool(KNOBS.runtime.interpret) if KNOBS else os.environ.get("TRITON_INTERPRET") == "1"


def is_debugging() -> bool:
    return bool(KNOBS.runtime.debug) if KNOBS else os.environ.get("TRITON_DEBUG") == "1"


def default_dot_precision() -> str:
    given = KNOBS.language.fp32_default if KNOBS else os.environ.get("TRITON_F32_DEFAULT")

    return given or "tf32"


def triton_cache_folder() -> pathlib.Path:
    if KNOBS:
        return pathlib.Path(KNOBS.cache.dir)

    given = os.environ.get("TRITON_CACHE_DIR", "").strip()

    return pathlib.Path(given or triton.runtime.cache.default_cache_dir())


def code_settings() -> tuple[Any, ...]:
    """Those that change the code which Triton compiles."""
    variables = sorted(libtriton.get_cache_invalidating_env_vars().items())

    if not KNOBS:
        return *variables, *map(os.environ.get, _CODE_VARIABLES)

    # Reading a tool's setting runs that tool, and the driver lies elsewhere in each container.
    plain = (
        (name, getattr(group, name))
        for group in (KNOBS.language, KNOBS.compilation, KNOBS.nvidia)
        for name, knob in sorted(group.knob_descriptors.items())
        if not isinstance(knob, KNOBS.env_nvidia_tool) and name != "libcuda_path"
    )

    return KNOBS.runtime.override_arch, *variables, *plain
