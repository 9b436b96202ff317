"""Calls a built library from Python."""

from __future__ import annotations

import ctypes
import functools
import pathlib
import shutil
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ninetoothed_spec.aot.blueprint import TORCH_DTYPES, Blueprint
from ninetoothed_spec.memory import last_offset
from ninetoothed_spec.stock.aot import launch_error

_NO_CONTEXT = 201


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_uint64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
    )


_Convert = Callable[[Any], _Tensor]


class Library:
    """Without a GPU there is no driver to load it with, and calls are refused."""

    def __init__(self, path: pathlib.Path) -> None:
        self._handle = None

        # The loader would answer a path that it has seen with the code that it saw there.
        if torch.cuda.is_available():
            with tempfile.TemporaryDirectory() as folder:
                self._handle = ctypes.CDLL(shutil.copy(path, folder))

    def launcher(
        self, blueprint: Blueprint, used: frozenset[str], indexed: frozenset[str]
    ) -> Callable[..., None]:
        """:param used: The arguments that the kernel or its guards read.
        :param indexed: Those that NineToothed's own accesses go through.
        """
        name, labels = blueprint.name, [argument.name for argument in blueprint.arguments]
        converters = [
            _converter(blueprint, label, label in used, label in indexed) for label in labels
        ]
        function = None if self._handle is None else self._handle[f"launch_{name}"]

        def launch(*args: Any) -> None:
            check_count(blueprint, args)

            if function is None:
                raise RuntimeError(f"`{name}` was built, but cannot run: there is no GPU.")

            tensors = [convert(value) for convert, value in zip(converters, args)]
            stream = ctypes.c_void_p(torch._C._cuda_getCurrentRawStream(torch._C._cuda_getDevice()))
            result = function(stream, *tensors)

            # A new thread has no context until it has used CUDA's runtime.
            if result == _NO_CONTEXT:
                torch.cuda.current_stream().query()
                result = function(stream, *tensors)

            if result != 0:
                raise launch_error(result)

        return launch


def check_count(blueprint: Blueprint, args: Sequence[Any]) -> None:
    if len(args) != (count := len(blueprint.arguments)):
        usage = f"{blueprint.name}({', '.join(argument.name for argument in blueprint.arguments)})"

        raise TypeError(f"`{usage}` takes {count} arguments, not {len(args)}.")


def check_tensor(blueprint: Blueprint, label: str, value: Any, is_indexed: bool) -> None:
    (argument,) = (argument for argument in blueprint.arguments if argument.name == label)
    subject, rank = f"`{label}` of `{blueprint.name}`", len(argument.sizes)

    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{subject} must be a tensor, not {type(value).__name__}.")

    has_more_dims = any(size != 1 for size in value.shape[rank:])

    if value.ndim < rank or (is_indexed and has_more_dims):
        raise ValueError(f"{subject} must have {rank} dims, but its shape is {tuple(value.shape)}.")

    if has_more_dims and last_offset(value) >= 2**31:
        raise OverflowError(
            f"{subject} needs 64-bit indices, which the dispatcher cannot tell from the {rank} "
            f"dims that it was built for. Declare all {value.ndim}."
        )

    built = TORCH_DTYPES.get(blueprint.dtypes[label], value.dtype)
    are_floats = built.is_floating_point and value.is_floating_point()

    # Integers of the same width may stand for any bits.
    if built.itemsize != value.itemsize or (are_floats and built != value.dtype):
        raise TypeError(f"{subject} was built for {built}, but is {value.dtype}.")


def _converter(blueprint: Blueprint, label: str, is_used: bool, is_indexed: bool) -> _Convert:
    (argument,) = (argument for argument in blueprint.arguments if argument.name == label)

    if label in blueprint.constants or (argument.sizes and not is_used):
        unused = _Tensor(None, *_dims([0] * len(argument.sizes), [0] * len(argument.sizes)))

        return lambda value: unused

    if not argument.sizes:
        return functools.partial(_scalar, TORCH_DTYPES[blueprint.dtypes[label]])

    checked: dict[Any, tuple[Any, Any]] = {}

    def convert(value: Any) -> _Tensor:
        layout = isinstance(value, torch.Tensor) and (value.shape, value.stride(), value.dtype)

        if (dims := checked.get(layout)) is None:
            check_tensor(blueprint, label, value, is_indexed)

            if len(checked) >= 1024:
                checked.clear()

            dims = checked[layout] = _dims(value.shape, value.stride())

        if value.is_cpu and value.numel() and not value.is_pinned():
            raise ValueError(f"`{label}` of `{blueprint.name}` is a CPU tensor.")

        return _Tensor(value.data_ptr(), *dims)

    return convert


def _dims(shape: Sequence[int], strides: Sequence[int]) -> tuple[Any, Any]:
    return (ctypes.c_uint64 * len(shape))(*shape), (ctypes.c_int64 * len(strides))(*strides)


def _scalar(dtype: torch.dtype, value: Any) -> _Tensor:
    """Stock passes the bytes of whatever it is given. These are of the declared type."""
    number: Any = value.item() if isinstance(value, torch.Tensor) else value
    buffer: Any

    if dtype is torch.float64:
        buffer = ctypes.c_double(number)
    elif dtype.is_floating_point:
        buffer = ctypes.c_int64(int(torch.tensor(number, dtype=dtype).view(torch.int16)))
    else:
        buffer = ctypes.c_int64(number)

    tensor = _Tensor(ctypes.addressof(buffer))
    vars(tensor)["buffer"] = buffer

    return tensor
