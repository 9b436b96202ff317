"""Tuning results on disk: one JSON file for each kernel, GPU and class of calls."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import pathlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import triton
from triton.backends.driver import DriverBase

from ninetoothed_spec.mode import SpecializationWarning
from ninetoothed_spec.stock.cache import stock_folder, write_whole
from ninetoothed_spec.stock.generate import Config
from ninetoothed_spec.stock.support import SUPPORTED_VERSION

FORMAT_VERSION = 1


def folder() -> pathlib.Path:
    given = os.environ.get("NINETOOTHED_SPEC_CACHE_DIR")

    return (pathlib.Path(given).expanduser() if given else stock_folder() / "spec") / "tuning"


def clear() -> int:
    """Delete the results, and nothing else that the folder may hold."""
    paths = list(folder().glob(f"*-{'[0-9a-f]' * 32}.json"))

    for path in paths:
        path.unlink(missing_ok=True)

    return len(paths)


class Record:
    """The place of one result.

    :param blocks: The tuned parameters, in the order in which their sizes are stored.
    """

    def __init__(self, name: str, digest: str, blocks: Sequence[str], call: Sequence[Any]) -> None:
        self._blocks = blocks
        self._key = {
            "format_version": FORMAT_VERSION,
            "kernel": name,
            "digest": digest,
            "gpu": gpu_name(),
            "versions": {"ninetoothed": SUPPORTED_VERSION, "triton": triton.__version__},
            "class": list(call),
        }
        suffix = hashlib.sha256(json.dumps(self._key).encode()).hexdigest()[:32]
        self._path = folder() / f"{name[:48]}-{suffix}.json"

    def load(self) -> Config | None:
        """``None`` if the file is missing or damaged. The caller checks the numbers."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            document = json.loads(self._path.read_bytes())
            numbers = (*document["block_sizes"], document["num_warps"], document["num_stages"])

            if _matches(document, self._key) and all(type(n) is int for n in numbers):
                sizes = sorted(zip(self._blocks, numbers[:-2], strict=True))

                return Config(tuple(sizes), *numbers[-2:])

        return None

    def save(self, config: Config, milliseconds: float) -> None:
        document = self._key | {
            "block_sizes": [dict(config.block_sizes)[name] for name in self._blocks],
            "num_warps": config.num_warps,
            "num_stages": config.num_stages,
            "runtime_ms": milliseconds,
        }

        try:
            write_whole(self._path, json.dumps(document, indent=2).encode() + b"\n")
        except OSError as error:
            warnings.warn(
                f"ninetoothed_spec cannot keep tuning results in {folder()} ({error.strerror}). "
                "Set NINETOOTHED_SPEC_CACHE_DIR to a folder that it may write to.",
                SpecializationWarning,
                stacklevel=1,
            )


def _matches(document: Mapping[str, Any], key: Mapping[str, Any]) -> bool:
    return all(document[field] == value for field, value in key.items())


def gpu_name() -> str:
    driver = triton.runtime.driver.active

    if triton.knobs.runtime.interpret or not isinstance(driver, DriverBase):
        return "none"

    return _device_name(driver.get_current_device())


@functools.cache
def _device_name(index: int) -> str:
    driver = triton.runtime.driver.active
    target = driver.get_current_target()
    model = torch.cuda.get_device_name(index) if torch.cuda.is_available() else target.backend

    return f"{model}, architecture {target.arch}"
