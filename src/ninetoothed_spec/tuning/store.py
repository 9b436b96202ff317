"""Tuning results on disk: one JSON file for each kernel, GPU and class of calls."""

from __future__ import annotations

import contextlib
import hashlib
import json
import pathlib
from collections.abc import Mapping, Sequence
from typing import Any

import triton

from ninetoothed_spec.compat.gpu import gpu_name
from ninetoothed_spec.compiler import cache
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.stock.cache import write_whole
from ninetoothed_spec.stock.identity import Identity
from ninetoothed_spec.stock.support import SUPPORTED_VERSION

FORMAT_VERSION = 2
"""Version 1 lacks ``without``. Both name a file alike, so an older result is found."""


def folder() -> pathlib.Path:
    return cache.root() / "tuning"


def results() -> list[pathlib.Path]:
    """Nothing else that the folder may hold."""
    return list(folder().glob(f"*-{'[0-9a-f]' * 32}.json"))


def clear() -> int:
    paths = results()

    for path in paths:
        path.unlink(missing_ok=True)

    return len(paths)


class Record:
    """The place of one result.

    :param kind: The class of calls.
    """

    def __init__(self, name: str, identity: Identity, kind: Sequence[Any]) -> None:
        self._blocks = identity.blocks
        self._key = {
            "kernel": name,
            "digest": identity.digest,
            "gpu": gpu_name(),
            "versions": {"ninetoothed": SUPPORTED_VERSION, "triton": triton.__version__},
            "class": list(kind),
        }
        named = json.dumps({"format_version": 1} | self._key)
        self._path = (
            folder() / f"{name[:48]}-{hashlib.sha256(named.encode()).hexdigest()[:32]}.json"
        )

    def load(self) -> Schedule | None:
        """``None`` if the file is missing or damaged. The caller checks the choices."""
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            document = json.loads(self._path.read_bytes())
            sizes, warps, stages = (document[n] for n in ("block_sizes", "num_warps", "num_stages"))
            is_known = document["format_version"] in (1, FORMAT_VERSION)

            if (
                is_known
                and _matches(document, self._key)
                and all(type(n) is int for n in (*sizes, warps, stages))
            ):
                named = tuple(sorted(zip(self._blocks, sizes, strict=True)))

                return Schedule(
                    named, warps, stages, without=frozenset(document.get("without", ()))
                )

        return None

    def save(self, schedule: Schedule, milliseconds: float) -> None:
        document = {
            "format_version": FORMAT_VERSION,
            **self._key,
            "block_sizes": [dict(schedule.block_sizes)[name] for name in self._blocks],
            "num_warps": schedule.num_warps,
            "num_stages": schedule.num_stages,
            "without": sorted(schedule.without),
            "runtime_ms": milliseconds,
        }

        try:
            write_whole(self._path, json.dumps(document, indent=2).encode() + b"\n")
        except OSError as error:
            cache.warn_of_folder(error)


def _matches(document: Mapping[str, Any], key: Mapping[str, Any]) -> bool:
    return all(document[field] == value for field, value in key.items())
