"""Runs a user's script as Python would, with the library on."""

from __future__ import annotations

import contextlib
import io
import pathlib
import pkgutil
import sys
import traceback
import types
import zipfile
import zipimport
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import ninetoothed_spec
from ninetoothed_spec.compat.pytorch import accelerator
from ninetoothed_spec.operators import OPERATORS
from ninetoothed_spec.workbench.cpu_for_cuda import cpu_for_cuda
from ninetoothed_spec.workbench.ending import ended_as_a_program
from ninetoothed_spec.workbench.errors import CommandError, is_too_large, one_line


def require_script(path: str) -> None:
    if not pathlib.Path(path).is_file():
        hint = f" For the example operator, pass --op {path}." * (path in OPERATORS)

        raise CommandError(f"There is no file {path}.{hint}")


def run_script(path: str, arguments: Sequence[str]) -> tuple[int, str | None]:
    """The script's exit status, and how it failed, once its threads and exit handlers have ended.

    Its traceback goes to standard error.
    """
    folder = str(pathlib.Path(path).resolve().parent)

    with (
        mock.patch.object(sys, "argv", [path, *arguments]),
        mock.patch.object(sys, "path", [folder, *sys.path]),
        _as_main(path) as module,
        contextlib.nullcontext() if accelerator() else cpu_for_cuda(),
        ninetoothed_spec.enable(),
        ended_as_a_program(),
    ):
        try:
            exec(_code_of(path), vars(module))
        except SystemExit as stop:
            if isinstance(stop.code, int | None):
                return stop.code or 0, f"exited with status {stop.code}" if stop.code else None

            return 1, f"exited: {stop.code}"
        except Exception as error:
            return 1, _reported(error, path)

    return 0, None


def _code_of(path: str) -> Any:
    """Like ``python``, it takes source, bytecode, or a zip file with a ``__main__.py``."""
    if zipfile.is_zipfile(path):
        sys.path.insert(0, path)

        return zipimport.zipimporter(path).get_code("__main__")

    content = pathlib.Path(path).read_bytes()

    return pkgutil.read_code(io.BytesIO(content)) or compile(
        content, path, "exec", dont_inherit=True
    )


@contextlib.contextmanager
def _as_main(path: str) -> Iterator[types.ModuleType]:
    """``runpy`` takes the module away before the script's threads and handlers are done with it."""
    own, module = sys.modules["__main__"], types.ModuleType("__main__")
    module.__file__ = path
    sys.modules["__main__"] = module

    try:
        yield module
    finally:
        sys.modules["__main__"] = own


def _reported(error: Exception, path: str) -> str:
    frames = error.__traceback__

    while frames is not None and frames.tb_frame.f_code.co_filename != path:
        frames = frames.tb_next

    # These are no mistakes in the script, so a line says enough.
    if frames is not None and (is_too_large(error) or isinstance(error, BrokenPipeError)):
        lines = [n for frame, n in traceback.walk_tb(frames) if frame.f_code.co_filename == path]

        return f"stopped at line {lines[-1]} ({one_line(error)})"

    with contextlib.suppress(OSError, ValueError):
        traceback.print_exception(type(error), error, frames)

    return f"raised {one_line(error)}"
