"""Writes NineToothed's cache so that a file appears whole or not at all."""

from __future__ import annotations

import hashlib
import importlib
import pathlib
import uuid


def stock_folder() -> pathlib.Path:
    folder: pathlib.Path = importlib.import_module("ninetoothed.generation").CACHE_DIR

    return folder


def cache_source(source: str) -> pathlib.Path:
    """The path that stock gives ``source``. A missing or damaged file is written anew."""
    content = source.encode("utf-8")
    path = stock_folder() / f"{hashlib.sha256(content).hexdigest()}.py"

    if not path.exists() or path.read_bytes() != content:
        write_whole(path, content)

    return path


def write_whole(path: pathlib.Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    partial.write_bytes(content)
    partial.replace(path)
