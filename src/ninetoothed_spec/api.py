"""Turning the library on, and making kernels with it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import ninetoothed

from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.mode import Mode, SpecializationWarning, current_mode
from ninetoothed_spec.runtime.handle import HANDLES, Handle
from ninetoothed_spec.runtime.tuning import store
from ninetoothed_spec.stock import cpu, hook
from ninetoothed_spec.stock.generate import LOCK, Request, generate
from ninetoothed_spec.stock.support import is_supported

_patches: contextlib.ExitStack | None = None


def enable() -> contextlib.AbstractContextManager[Any]:
    """Specialize every NineToothed kernel that is made from here on.

    Calling it again changes nothing. As a context manager, it puts the library back
    as it was on exit. A kernel stays as it was made.
    """
    global _patches

    on_exit = contextlib.ExitStack()

    with LOCK:
        if _prepare() and _patches is None:
            _patches = hook.install(functools.partial(_create, hint=None))
            on_exit.callback(disable)

    return on_exit


def disable() -> None:
    """Leave the kernels that are made from here on to NineToothed."""
    global _patches

    with LOCK:
        if _patches is not None:
            _patches.close()
            _patches = None


def make(
    arrangement: Callable[..., Any],
    application: Callable[..., Any],
    tensors: Iterable[Any],
    caller: str = "torch",
    kernel_name: str | None = None,
    output_dir: Any = None,
    num_warps: int | Iterable[int] | None = None,
    num_stages: int | Iterable[int] | None = None,
    max_num_configs: int | None = None,
    *,
    hint: TilingHint | None = None,
) -> Any:
    """Like :func:`ninetoothed.make`, and specialized without :func:`enable`.

    :param hint: The facts to specialize on. ``None`` infers them from each call.
    """
    options = (num_warps, num_stages, max_num_configs)

    if not _specializes(hint, caller == "torch"):
        return ninetoothed.make(
            arrangement, application, tensors, caller, kernel_name, output_dir, *options
        )

    with LOCK:
        arranged = arrangement(*tensors)
        arranged = arranged if isinstance(arranged, tuple) else (arranged,)
        application.__annotations__ = dict(zip(inspect.signature(application).parameters, arranged))

        return _create(Request(application, kernel_name, *options), hint)


def jit(
    func: Callable[..., Any] | None = None,
    *,
    caller: str = "torch",
    kernel_name: str | None = None,
    num_warps: int | Iterable[int] | None = None,
    num_stages: int | Iterable[int] | None = None,
    max_num_configs: int | None = None,
    _prettify: bool = False,
    hint: TilingHint | None = None,
) -> Any:
    """Like :func:`ninetoothed.jit`, and specialized without :func:`enable`.

    :param hint: The facts to specialize on. ``None`` infers them from each call.
    """

    def decorate(func: Callable[..., Any]) -> Any:
        request = Request(func, kernel_name, num_warps, num_stages, max_num_configs)

        if _specializes(hint, caller == "torch" and not _prettify):
            return _create(request, hint)

        return ninetoothed.jit(**vars(request), caller=caller, _prettify=_prettify)

    return decorate if func is None else decorate(func)


def clear_cache() -> int:
    """Forget all tuning results, on disk and in this process. Returns how many were on disk."""
    for handle in list(HANDLES):
        handle.forget_tuning()

    return store.clear()


def _prepare() -> bool:
    """Whether to specialize. Running without a GPU works with the library off too."""
    mode = current_mode()
    cpu.prepare()

    return mode is not Mode.OFF and is_supported()


def _specializes(hint: TilingHint | None, is_jit: bool) -> bool:
    if hint is not None and not isinstance(hint, TilingHint):
        raise TypeError(f"`hint` must be a `TilingHint` or `None`, not {type(hint).__name__}.")

    if hint is not None and not is_jit:
        message = "`hint` is ignored: AOT and prettified kernels are not specialized."
        warnings.warn(message, SpecializationWarning, stacklevel=3)

    return _prepare() and is_jit


def _create(request: Request, hint: TilingHint | None) -> Handle:
    return Handle(generate(request), hint)
