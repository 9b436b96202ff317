"""What AOT builds share with stock's: the common header, numbers for values, and the error."""

from __future__ import annotations

import importlib
import numbers
import pathlib
from typing import Any

from ninetoothed_spec.mode import RequestError
from ninetoothed_spec.stock.cache import write_whole


def _stock() -> Any:
    return importlib.import_module("ninetoothed.aot")


def header_path() -> pathlib.Path:
    return pathlib.Path(_stock()._HEADER_PATH)


def write_header() -> None:
    path, content = header_path(), _stock()._HEADER_CONTENT.encode()

    if not path.exists() or path.read_bytes() != content:
        write_whole(path, content)


def launch_error(code: int) -> RuntimeError:
    error: RuntimeError = _stock()._KernelLaunchError(code)

    return error


def as_integer(name: str, value: Any) -> int:
    """The ``int`` that stands for a configuration's value in C."""
    number = importlib.import_module("ninetoothed.build")._arg_to_int(value)

    if not (isinstance(number, numbers.Integral) and -(2**31) <= int(number) < 2**31):
        raise RequestError(
            f"`{name.removesuffix('_')}` is {value!r}, but a configuration is chosen by values "
            "that fit a C `int`: integers, booleans, `None`, dtypes and enumerations."
        )

    return int(number)
