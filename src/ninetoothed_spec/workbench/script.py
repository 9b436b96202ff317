"""Runs a user's script as Python would, with the library on."""

from __future__ import annotations

import contextlib
import pathlib
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

import ninetoothed_spec
from ninetoothed_spec.operators import OPERATORS
from ninetoothed_spec.workbench.errors import CommandError, one_line


def require_script(path: str) -> None:
    if not pathlib.Path(path).is_file():
        hint = f" For the example operator, pass --op {path}." * (path in OPERATORS)

        raise CommandError(f"There is no file {path}.{hint}")


def run_script(path: str, arguments: Sequence[str]) -> tuple[int, str | None]:
    """The script's exit status, and how it failed. Its traceback goes to standard error."""
    folder = str(pathlib.Path(path).resolve().parent)

    with (
        mock.patch.object(sys, "argv", [path, *arguments]),
        mock.patch.object(sys, "path", [folder, *sys.path]),
        contextlib.nullcontext() if torch.cuda.is_available() else _cpu_for_cuda(),
        ninetoothed_spec.enable(),
    ):
        try:
            runpy.run_path(path, run_name="__main__")
        except SystemExit as stop:
            if isinstance(stop.code, int | None):
                return stop.code or 0, f"exited with status {stop.code}" if stop.code else None

            return 1, f"exited: {stop.code}"
        except Exception as error:
            _print_traceback(error, path)

            return 1, f"raised {one_line(error)}"

    return 0, None


def _print_traceback(error: Exception, path: str) -> None:
    frames = error.__traceback__

    while frames is not None and frames.tb_frame.f_code.co_filename != path:
        frames = frames.tb_next

    traceback.print_exception(type(error), error, frames)


@contextlib.contextmanager
def _cpu_for_cuda() -> Iterator[None]:
    """Lets a script that names the GPU run on a machine without one."""
    set_default = torch.set_default_device

    with (
        _CpuForCuda(),
        mock.patch.object(torch.cuda, "synchronize", lambda device=None: None),
        mock.patch.object(torch, "set_default_device", lambda device: set_default(_on_cpu(device))),
    ):
        yield


class _CpuForCuda(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is torch.Tensor.cuda:
            return args[0]

        if func.__name__ in ("to", "_parse_to"):
            args = [_on_cpu(value) for value in args]

        return func(
            *args, **{k: _on_cpu(v) if k == "device" else v for k, v in (kwargs or {}).items()}
        )


def _on_cpu(value: Any) -> Any:
    is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")

    return "cpu" if is_cuda else value
