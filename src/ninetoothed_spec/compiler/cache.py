"""Keeps what took time to make on disk, one checksummed JSON file an entry.

It is only a cache: an entry that is missing, damaged or from other code is made again.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import pathlib
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import triton

from ninetoothed_spec.compiler.codec import decode, encode
from ninetoothed_spec.mode import RequestError, SpecializationWarning
from ninetoothed_spec.stock.cache import stock_folder, write_whole
from ninetoothed_spec.stock.support import SUPPORTED_VERSION

FORMAT_VERSION = 1

KINDS = ("kernel", "layout", "class", "program", "binary")

DEFAULT_MEBIBYTES = 1024

_DISK_BLOCK = 4096

# A process looks at the folder's size when it has added this share of the limit.
_PRUNE_AFTER = 1 / 16

_added: dict[pathlib.Path, int] = {}


def root() -> pathlib.Path:
    given = os.environ.get("NINETOOTHED_SPEC_CACHE_DIR")

    return pathlib.Path(given).expanduser() if given else stock_folder() / "spec"


def folder() -> pathlib.Path:
    return root() / "programs"


def limit() -> int:
    """In bytes."""
    given = os.environ.get("NINETOOTHED_SPEC_CACHE_MIB", "").strip() or str(DEFAULT_MEBIBYTES)

    if not given.isdecimal():
        raise RequestError(f"NINETOOTHED_SPEC_CACHE_MIB must be a whole number, not {given!r}.")

    return int(given) << 20


@functools.cache
def library_digest() -> str:
    package = pathlib.Path(__file__).parents[1]
    paths = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".h", ".c"))

    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def versions() -> dict[str, str]:
    """The code that every entry depends on."""
    return {
        "ninetoothed-spec source": library_digest()[:16],
        "NineToothed": SUPPORTED_VERSION,
        "Triton": triton.__version__,
        "Python": "{}.{}".format(*sys.version_info),
    }


def name_for(kind: str, *key: Any) -> str:
    """:param key: Values with a ``repr`` that is the same in every process."""
    digest = hashlib.sha256(repr((FORMAT_VERSION, versions(), key)).encode()).hexdigest()

    return f"{kind}-{digest[:40]}.json"


def load(name: str, records: Iterable[type] = ()) -> Any:
    """``None`` unless the entry is whole, and was saved under this name."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        path = folder() / name

        if is_current(name, content := path.read_bytes()):
            # Pruning goes by this time. A folder that is read-only still serves.
            with contextlib.suppress(OSError):
                os.utime(path)

            return decode(content.partition(b"\n")[2], records)

    return None


def save(name: str, value: Any) -> None:
    body, place = encode(value).encode(), folder()

    if not (allowed := limit()):
        return

    try:
        write_whole(place / name, _header(name, body) + b"\n" + body)
    except OSError as error:
        return warn_of_folder(error)

    added = _added.get(place, allowed) + _rounded(len(body))
    _added[place] = added if added < allowed * _PRUNE_AFTER else 0

    if not _added[place]:
        prune()


def keep(name: str, value: Any) -> None:
    """Save an entry again if it has been deleted."""
    if not os.path.exists(folder() / name):
        save(name, value)


def is_current(name: str, content: bytes) -> bool:
    """Whether this code wrote the entry under this name, and it is whole."""
    header, _, body = content.partition(b"\n")

    return header == _header(name, body)


def entries() -> list[pathlib.Path]:
    """Nothing else that the folder may hold."""
    return [path for kind in KINDS for path in folder().glob(f"{kind}-{'[0-9a-f]' * 40}.json")]


def prune() -> None:
    """Delete the entries that were used longest ago, leaving room until the next look."""
    found, room = [], limit() * (1 - _PRUNE_AFTER)

    for path in entries():
        # Another process may be pruning too.
        with contextlib.suppress(OSError):
            found.append((path.stat(), path))

    for status, path in sorted(found, key=lambda pair: -pair[0].st_mtime_ns):
        if (room := room - _rounded(status.st_size)) < 0:
            with contextlib.suppress(OSError):
                path.unlink()


def warn_of_folder(error: OSError) -> None:
    warnings.warn(
        f"ninetoothed_spec cannot keep tuning results and programs in {root()} "
        f"({error.strerror}). Set NINETOOTHED_SPEC_CACHE_DIR to a folder that it may write to.",
        SpecializationWarning,
        stacklevel=1,
    )


def _header(name: str, body: bytes) -> bytes:
    fields = {"name": name, "versions": versions(), "sha256": hashlib.sha256(body).hexdigest()}

    return json.dumps({"format_version": FORMAT_VERSION, **fields}).encode()


def _rounded(size: int) -> int:
    return size + -size % _DISK_BLOCK
