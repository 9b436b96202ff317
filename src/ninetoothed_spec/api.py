"""Turning the library on, and making kernels with it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import ninetoothed

from ninetoothed_spec import archive
from ninetoothed_spec.compiler import cache
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.mode import SpecializationWarning, or_stock
from ninetoothed_spec.runtime import freezing
from ninetoothed_spec.runtime.making import make_handle
from ninetoothed_spec.runtime.runner import RUNNERS
from ninetoothed_spec.stock import hook
from ninetoothed_spec.stock.generate import LOCK, Request, arranged
from ninetoothed_spec.stock.support import prepare
from ninetoothed_spec.tuning import store

if TYPE_CHECKING:
    from ninetoothed_spec.aot.members import Configuration

_patches: contextlib.ExitStack | None = None

_all_are_exact = False


def enable(exact: bool = False) -> contextlib.AbstractContextManager[Any]:
    """Specialize every NineToothed kernel that is made from here on.

    Calling it again takes nothing back. As a context manager, it puts the library back
    as it was on exit. A kernel stays as it was made.

    :param exact: Whether no kernel may regroup an accumulation or skip a step of one,
        until :func:`disable`. It also holds for :func:`make`, :func:`jit` and :func:`build`.
    """
    global _patches

    on_exit = contextlib.ExitStack()

    with LOCK:
        if prepare() and _patches is None:
            _patches = hook.install(lambda request: _create(request, None, _all_are_exact))
            _patches.enter_context(hook.redirected("aot", _aot))
            _patches.enter_context(hook.redirected("build", build))
            on_exit.callback(disable)

        if exact and not _all_are_exact:
            _set_exact(True)
            on_exit.callback(_set_exact, False)

    return on_exit


def disable() -> None:
    """Leave the kernels that are made from here on to NineToothed."""
    global _patches

    with LOCK:
        _set_exact(False)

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
    hint: TilingHint | Sequence[TilingHint] | None = None,
    target: str | None = None,
    exact: bool = False,
) -> Any:
    """Like :func:`ninetoothed.make`, and specialized without :func:`enable`.

    :param hint: For a JIT kernel, the facts to specialize on; ``None`` infers them from
        each call. For an AOT kernel, one or more layouts to add variants for.
    :param target: The architecture that an AOT kernel is built for, such as ``"sm_90"``.
    :param exact: Whether to keep the order of accumulations, as after ``enable(exact=True)``.
    """
    options, exact = (num_warps, num_stages, max_num_configs), _is_exact(exact)

    if caller != "torch":
        annotate = functools.partial(arranged, arrangement, application, tuple(tensors))
        stocks = (application, caller, kernel_name, output_dir, num_warps, num_stages)

        return _entry().aot(*stocks, hint, target, annotate, exact)

    if target is not None:
        raise ValueError('`target` is for AOT kernels, which `caller="cuda"` builds.')

    if not _specializes(hint, is_jit=True):
        return ninetoothed.make(
            arrangement, application, tensors, caller, kernel_name, output_dir, *options
        )

    with arranged(arrangement, application, tensors):
        request = Request(application, kernel_name, *options)

        return _create(request, cast(TilingHint | None, hint), exact)


def build(
    premake: Callable[..., Any],
    configs: Iterable[Configuration],
    *,
    meta_parameters: Iterable[str] | None = None,
    caller: str | None = None,
    kernel_name: str | None = None,
    output_dir: Any = None,
    lazy: bool = False,
    hint: TilingHint | Sequence[TilingHint] | None = None,
    target: str | None = None,
    exact: bool = False,
) -> Any:
    """Like :func:`ninetoothed.build`, and specialized without :func:`enable`.

    :param hint: One or more layouts to add variants for, in every configuration.
    :param target: The architecture to build for, such as ``"sm_90"``.
    :param exact: Whether to keep the order of accumulations, as after ``enable(exact=True)``.
    """
    stocks = (premake, configs, meta_parameters, caller, kernel_name, output_dir, lazy)

    return _entry().build(*stocks, hint, target, _is_exact(exact))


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
    exact: bool = False,
) -> Any:
    """Like :func:`ninetoothed.jit`, and specialized without :func:`enable`.

    :param hint: The facts to specialize on. ``None`` infers them from each call.
    :param exact: Whether to keep the order of accumulations, as after ``enable(exact=True)``.
    """

    def decorate(func: Callable[..., Any]) -> Any:
        request = Request(func, kernel_name, num_warps, num_stages, max_num_configs)

        if _specializes(hint, caller == "torch" and not _prettify):
            return _create(request, hint, _is_exact(exact))

        return ninetoothed.jit(**vars(request), caller=caller, _prettify=_prettify)

    return decorate if func is None else decorate(func)


def freeze(background: bool = True) -> None:
    """After a warm-up, make sure that no call waits for the tuner or the compiler.

    It first compiles programs that take any sizes, strides and alignment, for each set of dtypes
    and ``constexpr`` values that a kernel has seen. A call with others still compiles. That is
    logged and counted, and raises :class:`FrozenError` under ``NINETOOTHED_SPEC=strict``.

    :param background: Whether another process compiles better programs, which are swapped in.
    """
    prepare()
    freezing.freeze(background)


def unfreeze() -> None:
    """Let calls tune and compile again."""
    freezing.unfreeze()


def clear_cache() -> int:
    """Forget all tuning results and programs, on disk and in this process.

    Returns how many tuning results were on disk.
    """
    for runner in list(RUNNERS):
        runner.forget()

    for path in cache.entries():
        path.unlink(missing_ok=True)

    return store.clear()


def save_cache(path: str | os.PathLike[str]) -> dict[str, int]:
    """Write the tuning results, programs and compiled kernels on disk to one file.

    Returns the number of entries of each kind.
    """
    prepare()

    return archive.save(path)


def load_cache(path: str | os.PathLike[str]) -> dict[str, int]:
    """Add a file from :func:`save_cache` to the cache. It holds code, so it must be trusted.

    :raises ValueError: If it is damaged, or was saved for another GPU or version.
    """
    return archive.load(path)


def _entry() -> Any:
    """A process that builds nothing ahead of time does not spend time on importing this."""
    return importlib.import_module("ninetoothed_spec.aot.entry")


def _aot(**keywords: Any) -> Any:
    return _entry().aot(**keywords, exact=_all_are_exact)


def _set_exact(exact: bool) -> None:
    global _all_are_exact

    _all_are_exact = exact


def _is_exact(exact: bool) -> bool:
    return bool(exact) or _all_are_exact


def _specializes(hint: object, is_jit: bool) -> bool:
    if hint is not None and not isinstance(hint, TilingHint):
        raise TypeError(f"`hint` must be a `TilingHint` or `None`, not {type(hint).__name__}.")

    if hint is not None and not is_jit:
        message = "`hint` is ignored: `jit` specializes only plain kernels for PyTorch."
        warnings.warn(message, SpecializationWarning, stacklevel=3)

    return prepare() and is_jit


def _create(request: Request, hint: TilingHint | None, exact: bool) -> Any:
    return or_stock(
        request.name,
        lambda: make_handle(request, hint, exact),
        lambda: hook.stock_kernel(request),
        "runs the stock kernel",
    )
