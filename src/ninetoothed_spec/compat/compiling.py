"""Triton's compiler, for a caller that states the types of a kernel's arguments itself."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import triton
from triton.compiler import ASTSource
from triton.compiler.compiler import make_backend
from triton.runtime import errors
from triton.runtime.jit import mangle_type

from ninetoothed_spec.compat.driver import current_target
from ninetoothed_spec.compat.features import PARALLEL_COMPILING, SCREENS_COMPILATIONS
from ninetoothed_spec.compat.screening import screen
from ninetoothed_spec.compat.settings import is_debugging

ASSEMBLER_ERRORS = (errors.PTXASError,) if hasattr(errors, "PTXASError") else ()
"""Before 3.3 a failure of ``ptxas`` has no class of its own."""

_DIVISOR = 16

# Before 3.3, neither a signature nor a launch has the constants.
_LISTS_CONSTANTS = "constexprs" in inspect.signature(ASTSource).parameters

_turn = contextlib.nullcontext() if PARALLEL_COMPILING.is_supported else threading.Lock()


def type_of(value: Any) -> Any:
    """As a signature spells it.

    :raises TypeError, OverflowError: If Triton has none for it.
    """
    try:
        return "constexpr" if value is None else mangle_type(value)
    except (AttributeError, KeyError):
        raise TypeError(f"Triton takes no {type(value).__name__} at run time.") from None


def source_of(
    function: Any, types: Sequence[str], constants: Mapping[int, Any], aligned: Collection[int]
) -> Any:
    """What ``triton.compile`` takes.

    :param constants: By position, the arguments whose type is ``constexpr``.
    :param aligned: The positions of those that 16 divides. Nothing else is assumed.
    """
    names = function.arg_names
    signature = dict(zip(names, types, strict=True))

    if _LISTS_CONSTANTS:
        attributes = {(position,): [["tt.divisibility", _DIVISOR]] for position in aligned}

        return ASTSource(function, signature, {(i,): v for i, v in constants.items()}, attributes)

    # Each backend has its own class for the attributes, which it fills from example values.
    examples = [_DIVISOR + (position not in aligned) for position in range(len(names))]
    described = (
        function._get_config(*examples)
        if hasattr(function, "_get_config")
        else make_backend(current_target()).get_attrs_descriptor(function.params, examples)
    )
    passed = {name: kind for name, kind in signature.items() if kind != "constexpr"}

    return ASTSource(function, passed, {names[i]: v for i, v in constants.items()}, described)


def compile_source(source: Any, target: Any, options: Mapping[str, Any]) -> Any:
    """Any thread may call it."""
    compile = functools.partial(
        triton.compile, source, target, {**options, "debug": is_debugging()}
    )

    with _turn:
        if SCREENS_COMPILATIONS:
            screen(compile)

        return compile()


def launch_compiled(
    compiled: Any, grid: int, arguments: Sequence[Any], types: Sequence[str]
) -> None:
    if not _LISTS_CONSTANTS:
        arguments = [value for value, kind in zip(arguments, types) if kind != "constexpr"]

    compiled[grid, 1, 1](*arguments)


def descriptor(base: Any, shape: list[int], strides: list[int], box: list[int]) -> Any:
    """Only a program that was built where descriptors are on has one."""
    from triton.tools.tensor_descriptor import TensorDescriptor

    return TensorDescriptor(base, shape, strides, box)
