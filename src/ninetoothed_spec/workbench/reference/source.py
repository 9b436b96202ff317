"""Finds the function that ``MODULE:FUNCTION`` names."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import pathlib
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch

from ninetoothed_spec.compat.pytorch import accelerator
from ninetoothed_spec.workbench.cpu_for_cuda import cpu_for_cuda
from ninetoothed_spec.workbench.errors import CommandError, one_line


class Source:
    """Made before the script runs, which may change the current folder."""

    def __init__(self, text: str, script: str) -> None:
        self.text = text
        self._module, _, self._function = text.rpartition(":")
        self._script = pathlib.Path(script).resolve()
        self._folders = [self._script.parent, pathlib.Path.cwd()]
        self._file: pathlib.Path | None = None

        if not self._module or not all(map(str.isidentifier, self._function.split("."))):
            raise CommandError(
                f"--reference takes MODULE:FUNCTION, such as torch:add or checks.py:expected, "
                f"not {text!r}."
            )

        if self._module.endswith(".py"):
            paths = (folder / self._module for folder in reversed(self._folders))
            self._file = next((path.resolve() for path in paths if path.is_file()), None)

            if self._file is None:
                raise CommandError(f"--reference names the file {self._module}, which is missing.")

            self._folders.insert(0, self._file.parent)

    def load(self, script_globals: Mapping[str, Any]) -> Callable[..., Any]:
        """After the script: a module that both import must make its kernels with the library on."""
        script = types.ModuleType(self._script.stem)
        vars(script).update(script_globals)

        try:
            with self._as_in_script(), _importable(self._script.stem, script):
                module = script if self._names_script() else self._import()
        except (Exception, SystemExit) as error:
            raise CommandError(
                f"--reference cannot import {self._module} ({one_line(error)})."
            ) from None

        try:
            function = functools.reduce(getattr, self._function.split("."), module)
        except AttributeError:
            raise CommandError(f"--reference: {self._module} has no `{self._function}`.") from None

        if not callable(function):
            raise CommandError(f"--reference: `{self._function}` of {self._module} is no function.")

        @functools.wraps(function, updated=())
        def in_context(*args: Any, **kwargs: Any) -> Any:
            with self._as_in_script(), torch.no_grad():
                return function(*args, **kwargs)

        return in_context

    def _names_script(self) -> bool:
        if self._file is not None or self._module in ("__main__", self._script.stem):
            return self._file in (None, self._script)

        paths = (f.joinpath(*self._module.split(".")).with_suffix(".py") for f in self._folders)

        return self._script in paths

    def _import(self) -> types.ModuleType:
        if self._file is None:
            return importlib.import_module(self._module)

        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get("__file__") == str(self._file):
                return module

        spec = importlib.util.spec_from_file_location(self._file.stem, self._file)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)

        with _importable(spec.name, module):
            spec.loader.exec_module(module)

        return module

    @contextlib.contextmanager
    def _as_in_script(self) -> Iterator[None]:
        """What it prints must stay out of the JSON."""
        with (
            mock.patch.object(sys, "path", [*map(str, self._folders), *sys.path]),
            contextlib.redirect_stdout(sys.stderr),
            contextlib.nullcontext() if accelerator() else cpu_for_cuda(),
        ):
            yield


@contextlib.contextmanager
def _importable(name: str, module: types.ModuleType) -> Iterator[None]:
    """An import of ``name`` gives ``module``, and does not run its file a second time."""
    is_free = sys.modules.setdefault(name, module) is module

    try:
        yield
    finally:
        if is_free:
            sys.modules.pop(name, None)
