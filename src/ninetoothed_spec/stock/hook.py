"""Intercepts kernel creation in ways that also reach functions imported by name."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

from ninetoothed_spec.stock.generate import LOCK, Request


class _Default(int):
    """Marks a value that NineToothed chose because the user did not."""


def install(create: Callable[[Request], Any]) -> contextlib.ExitStack:
    """Hand every JIT kernel to ``create`` until the result is closed."""
    # The attribute `ninetoothed.jit` is a function that shadows this module.
    module = importlib.import_module("ninetoothed.jit")
    stock_call = _stock_call()
    stock_initialize, stock_defaults = module.JIT.__init__, module.calculate_default_configs

    def defaults() -> tuple[int, ...]:
        return tuple(map(_Default, stock_defaults()))

    def given(value: Any) -> Any:
        return None if isinstance(value, _Default) else value

    # Stock puts the application's name in the place of a missing one.
    def initialize(jit: Any, func: Any, caller: str, kernel_name: Any, *a: Any, **k: Any) -> None:
        stock_initialize(jit, func, caller, kernel_name, *a, **k)
        jit._given_name = kernel_name

    def call(jit: Any) -> Any:
        if jit._caller != "torch" or jit._prettify:
            return stock_call(jit)

        return create(
            Request(
                jit.func,
                getattr(jit, "_given_name", jit._kernel_name),
                given(jit._num_warps),
                given(jit._num_stages),
                jit._max_num_configs,
            )
        )

    patches = contextlib.ExitStack()
    patches.enter_context(mock.patch.object(module.JIT, "__init__", initialize))
    patches.enter_context(mock.patch.object(module.JIT, "__call__", call))
    patches.enter_context(mock.patch.object(module, "calculate_default_configs", defaults))

    return patches


def stock_kernel(request: Request) -> Any:
    """What ``ninetoothed.jit`` gives without the hook."""
    defaults = importlib.import_module("ninetoothed.utils").calculate_default_configs()
    given = (request.num_warps, request.num_stages)
    options = (default if value is None else value for value, default in zip(given, defaults))
    jit = importlib.import_module("ninetoothed.jit").JIT(
        request.func, "torch", request.kernel_name, *options, request.max_num_configs
    )

    with LOCK:
        return _stock_call()(jit)


@functools.cache
def _stock_call() -> Any:
    return importlib.import_module("ninetoothed.jit").JIT.__call__


@contextlib.contextmanager
def redirected(name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Make NineToothed's ``aot`` or ``build`` call ``replacement``, with keywords alone.

    Nothing below these two sees all of their arguments, so the function's code is swapped.
    """
    function = _function(name)
    original = stock_function(name)
    signature = inspect.signature(function)
    keywords = ", ".join(f"{parameter}={parameter}" for parameter in signature.parameters)
    namespace: dict[str, Any] = {}
    exec(f"def {name}{signature}: return _ninetoothed_spec({keywords})", namespace)

    function.__globals__["_ninetoothed_spec"] = replacement
    function.__code__ = namespace[name].__code__

    try:
        yield
    finally:
        function.__code__ = original.__code__


@functools.cache
def stock_function(name: str) -> Any:
    """NineToothed's ``aot`` or ``build`` as it was written, whatever is redirected."""
    function = _function(name)
    copy = types.FunctionType(function.__code__, function.__globals__, name, function.__defaults__)
    copy.__kwdefaults__ = function.__kwdefaults__

    return copy


def _function(name: str) -> Any:
    return getattr(importlib.import_module(f"ninetoothed.{name}"), name)
