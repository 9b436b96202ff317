"""One file that carries tuning results, programs and compiled code to another machine."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import json
import os
import pathlib
import re
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import triton

from ninetoothed_spec.compat.features import C_LAUNCHER
from ninetoothed_spec.compat.gpu import gpu_name
from ninetoothed_spec.compat.pytorch import accelerator, device_module
from ninetoothed_spec.compat.settings import is_interpreting, triton_cache_folder
from ninetoothed_spec.compiler import cache
from ninetoothed_spec.runtime.direct import launcher
from ninetoothed_spec.runtime.frozen.seen import add_saved, saved_among
from ninetoothed_spec.runtime.making import note_loaded
from ninetoothed_spec.stock.cache import write_whole
from ninetoothed_spec.tuning import store

FORMAT_VERSION = 1

_MANIFEST = "manifest.json"

_NAMES = {
    "tuning": r"\w+-[0-9a-f]{32}\.json",
    "programs": rf"({'|'.join(cache.KINDS)})-[0-9a-f]{{40}}\.json",
    "host": r"[A-Za-z0-9_-]+/(ninetoothed_spec_launcher|cuda_utils)\.[\w.-]*so",
}
"""The files that an archive may hold, by its top folder."""


class CacheFileError(ValueError):
    """A file cannot be loaded into the cache, which is left as it was."""


def save(path: str | os.PathLike[str]) -> dict[str, int]:
    """The file appears whole or not at all. Gives the number of entries of each kind."""
    target, contents = pathlib.Path(path), dict(_current_files())
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    manifest = {"format_version": FORMAT_VERSION, "made_for": _machine(), "files": hashes}
    target.parent.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        with zipfile.ZipFile(
            partial := pathlib.Path(folder, "cache"), "w", zipfile.ZIP_DEFLATED
        ) as file:
            for name, content in {
                _MANIFEST: json.dumps(manifest, indent=2).encode(),
                **contents,
            }.items():
                file.writestr(name, content)

        partial.replace(target)

    return counted(contents)


def load(path: str | os.PathLike[str]) -> dict[str, int]:
    """:raises CacheFileError: Before anything is written."""
    manifest, contents = read(path)
    ours, theirs = _machine(), manifest["made_for"]

    if differences := [
        f"{k} {theirs.get(k)}, not {v}" for k, v in ours.items() if theirs.get(k) != v
    ]:
        raise CacheFileError(
            f"{path} was saved for {'; '.join(differences)}. Warm up here, and save a new one."
        )

    entries = [name.partition("/")[2] for name in contents]
    calls = saved_among(entries)

    for name, content in contents.items():
        top, _, rest = name.partition("/")
        write_whole(_folders()[top] / rest, content)

    for name, earlier in calls.items():
        add_saved(name, earlier)

    cache.prune()
    note_loaded(entries)

    return counted(contents)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Its manifest, and its files by name, all checked."""

    def refuse(cause: str) -> CacheFileError:
        return CacheFileError(f"{path} {cause}.")

    with open(path, "rb") as stream:
        try:
            file = zipfile.ZipFile(stream)
            manifest = json.loads(file.read(_MANIFEST))

            if (version := manifest["format_version"]) != FORMAT_VERSION:
                raise refuse(
                    f"has format version {version}, and this library reads {FORMAT_VERSION}"
                )

            hashes, manifest["made_for"] = dict(manifest["files"]), dict(manifest["made_for"])

            for name in sorted({*hashes, *file.namelist()} - {_MANIFEST}):
                top, _, rest = name.partition("/")

                if top not in _NAMES or not re.fullmatch(_NAMES[top], rest):
                    raise refuse(f"holds {name!r}, which is no place in the cache")

            contents = {name: file.read(name) for name in hashes}
        except CacheFileError:
            raise
        except Exception as error:
            raise refuse(f"is damaged, or not from `save_cache` ({error})") from error

    for name, content in contents.items():
        if hashlib.sha256(content).hexdigest() != hashes[name]:
            raise refuse(f"is damaged: {name!r} has changed")

    return manifest, contents


def counted(names: Iterable[str]) -> dict[str, int]:
    """:param names: As in an archive."""
    parts = (name.split("/") for name in names)
    kinds = (rest[0].partition("-")[0] if top == "programs" else top for top, *rest in parts)

    return dict.fromkeys(("tuning", *cache.KINDS, "host"), 0) | collections.Counter(kinds)


def _folders() -> dict[str, pathlib.Path]:
    return {
        "tuning": store.folder(),
        "programs": cache.folder(),
        "host": triton_cache_folder(),
    }


def _has_gpu() -> bool:
    return accelerator() is not None and not is_interpreting()


def _machine() -> dict[str, str]:
    """Asking Triton for the GPU would build a module that the archive may hold."""
    return {"GPU": device_module().get_device_name() if _has_gpu() else "none", **cache.versions()}


def _current_files() -> Iterator[tuple[str, bytes]]:
    """A shared folder may also hold other versions' entries, and lose any while this reads."""
    gpu = gpu_name()

    for path in store.results():
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            result = json.loads(content := path.read_bytes())

            if (result["gpu"], result["versions"]["triton"]) == (gpu, triton.__version__):
                yield f"tuning/{path.name}", content

    for path in cache.entries():
        with contextlib.suppress(OSError):
            if cache.is_current(path.name, content := path.read_bytes()):
                yield f"programs/{path.name}", content

    if not (_has_gpu() and C_LAUNCHER.is_on):
        return

    # Building these two would take a fresh machine longer than all the rest.
    modules = launcher(), triton.runtime.driver.active.utils.load_binary.__self__

    for path in (pathlib.Path(module.__file__) for module in modules):
        if path.parent.parent == _folders()["host"]:
            yield f"host/{path.parent.name}/{path.name}", path.read_bytes()
