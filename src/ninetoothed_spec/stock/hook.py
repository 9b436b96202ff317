"""Intercepts kernel creation below ``make`` and ``jit``, which users import by name."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from typing import Any
from unittest import mock

from ninetoothed_spec.stock.generate import Request


class _Default(int):
    """Marks a value that NineToothed chose because the user did not."""


def install(create: Callable[[Request], Any]) -> contextlib.ExitStack:
    """Hand every JIT kernel to ``create`` until the result is closed."""
    # The attribute `ninetoothed.jit` is a function that shadows this module.
    module = importlib.import_module("ninetoothed.jit")
    stock_call = module.JIT.__call__
    stock_defaults = module.calculate_default_configs

    def defaults() -> tuple[int, ...]:
        return tuple(map(_Default, stock_defaults()))

    def given(value: Any) -> Any:
        return None if isinstance(value, _Default) else value

    def call(jit: Any) -> Any:
        if jit._caller != "torch" or jit._prettify:
            return stock_call(jit)

        return create(
            Request(
                jit.func,
                jit._kernel_name,
                given(jit._num_warps),
                given(jit._num_stages),
                jit._max_num_configs,
            )
        )

    patches = contextlib.ExitStack()
    patches.enter_context(mock.patch.object(module.JIT, "__call__", call))
    patches.enter_context(mock.patch.object(module, "calculate_default_configs", defaults))

    return patches
