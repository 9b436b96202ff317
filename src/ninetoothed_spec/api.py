"""Turning the library on, and making kernels with it."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import ninetoothed
import triton

from ninetoothed_spec.aot.blueprint import check_name, draw_up
from ninetoothed_spec.aot.family import Family, LazyFamily
from ninetoothed_spec.aot.kernel import build_kernel
from ninetoothed_spec.aot.members import Configuration, make_members
from ninetoothed_spec.aot.output import Output
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.signature import UnsupportedKernelError
from ninetoothed_spec.mode import Mode, SpecializationWarning, current_mode
from ninetoothed_spec.runtime.handle import HANDLES, Handle
from ninetoothed_spec.runtime.tuning import store
from ninetoothed_spec.stock import cpu, hook
from ninetoothed_spec.stock.generate import LOCK, Request, arranged, generate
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
            _patches.enter_context(hook.redirected("aot", _aot))
            _patches.enter_context(hook.redirected("build", build))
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
    hint: TilingHint | Sequence[TilingHint] | None = None,
    target: str | None = None,
) -> Any:
    """Like :func:`ninetoothed.make`, and specialized without :func:`enable`.

    :param hint: For a JIT kernel, the facts to specialize on; ``None`` infers them from
        each call. For an AOT kernel, one or more layouts to add variants for.
    :param target: The architecture that an AOT kernel is built for, such as ``"sm_90"``.
    """
    options = (num_warps, num_stages, max_num_configs)

    if caller != "torch":
        annotate = functools.partial(arranged, arrangement, application, tuple(tensors))

        return _aot(
            application, caller, kernel_name, output_dir, *options[:2], hint, target, annotate
        )

    if target is not None:
        raise ValueError('`target` is for AOT kernels, which `caller="cuda"` builds.')

    if not _specializes(hint, is_jit=True):
        return ninetoothed.make(
            arrangement, application, tensors, caller, kernel_name, output_dir, *options
        )

    with arranged(arrangement, application, tensors):
        return _create(Request(application, kernel_name, *options), cast(TilingHint | None, hint))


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
) -> Any:
    """Like :func:`ninetoothed.build`, and specialized without :func:`enable`.

    :param hint: One or more layouts to add variants for, in every configuration.
    :param target: The architecture to build for, such as ``"sm_90"``.
    """
    configs, hints = tuple(configs), _as_hints(hint)
    metas = None if meta_parameters is None else tuple(meta_parameters)
    names = {"caller": caller, "kernel_name": kernel_name, "output_dir": output_dir}
    by_stock = functools.partial(
        hook.stock_function("build"), premake, configs, meta_parameters=metas, **names
    )

    if not _builds(caller or "cuda", target):
        return by_stock(lazy=lazy)

    name = check_name(kernel_name)
    output = Output(name, output_dir)

    def create() -> Any:
        return _or_stock(
            name,
            lambda: Family(output, make_members(name, premake, configs, metas, hints, target)),
            by_stock,
        )

    return LazyFamily(create) if lazy else create()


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


def _aot(
    func: Callable[..., Any],
    caller: str,
    kernel_name: str | None,
    output_dir: Any,
    num_warps: Any,
    num_stages: Any,
    hint: Any = None,
    target: str | None = None,
    annotate: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> Any:
    hints = _as_hints(hint)

    def by_stock() -> Any:
        with annotate():
            stock = hook.stock_function("aot")

            return stock(func, caller, kernel_name, output_dir, num_warps, num_stages)

    if not _builds(caller, target):
        return by_stock()

    with annotate():
        blueprint = draw_up(Request(func, kernel_name, num_warps, num_stages), hints, target)

    return _or_stock(blueprint.name, lambda: build_kernel(blueprint, output_dir), by_stock)


def _builds(caller: str, target: str | None) -> bool:
    """Whether this library makes an AOT build. Other vendors' Tritons are left to stock."""
    if not _prepare() or caller != "cuda":
        return False

    return target is not None or triton.runtime.driver.active.get_current_target().backend == "cuda"


def _or_stock(name: str, create: Callable[[], Any], by_stock: Callable[[], Any]) -> Any:
    try:
        return create()
    except UnsupportedKernelError as error:
        message = f"ninetoothed_spec leaves the build of `{name}` to stock, since {error}."
        warnings.warn(message, SpecializationWarning, stacklevel=2)

    return by_stock()


def _as_hints(hint: Any) -> tuple[TilingHint, ...]:
    hints = tuple(hint) if isinstance(hint, list | tuple) else () if hint is None else (hint,)

    for item in hints:
        if not isinstance(item, TilingHint):
            raise TypeError(f"`hint` must hold `TilingHint`s, not {type(item).__name__}.")

    return hints


def _specializes(hint: object, is_jit: bool) -> bool:
    if hint is not None and not isinstance(hint, TilingHint):
        raise TypeError(f"`hint` must be a `TilingHint` or `None`, not {type(hint).__name__}.")

    if hint is not None and not is_jit:
        message = "`hint` is ignored: `jit` specializes only plain kernels for PyTorch."
        warnings.warn(message, SpecializationWarning, stacklevel=3)

    return _prepare() and is_jit


def _create(request: Request, hint: TilingHint | None) -> Handle:
    return Handle(generate(request), hint)
