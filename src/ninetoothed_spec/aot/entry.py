"""``aot`` and ``build`` with stock's arguments, and the cases that are left to stock."""

from __future__ import annotations

import contextlib
import functools
import pathlib
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from ninetoothed_spec.aot.blueprint import check_name, draw_up
from ninetoothed_spec.aot.family import Family, LazyFamily
from ninetoothed_spec.aot.kernel import build_kernel
from ninetoothed_spec.aot.members import Configuration, make_members
from ninetoothed_spec.aot.output import Output
from ninetoothed_spec.compat.features import AOT
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.signature import UnsupportedKernelError
from ninetoothed_spec.mode import SpecializationWarning, no_fault, or_stock
from ninetoothed_spec.stock import hook
from ninetoothed_spec.stock.generate import Request
from ninetoothed_spec.stock.support import prepare


def build(
    premake: Callable[..., Any],
    configs: Iterable[Configuration],
    meta_parameters: Iterable[str] | None,
    caller: str | None,
    kernel_name: str | None,
    output_dir: Any,
    lazy: bool,
    hint: Any,
    target: str | None,
    exact: bool,
) -> Any:
    configs, hints = tuple(configs), _as_hints(hint)
    metas = None if meta_parameters is None else tuple(meta_parameters)
    names = {"caller": caller, "kernel_name": kernel_name, "output_dir": output_dir}
    by_stock = functools.partial(
        hook.stock_function("build"), premake, configs, meta_parameters=metas, **names
    )

    if not _builds(caller or "cuda", hints, target):
        return by_stock(lazy=lazy)

    name = check_name(kernel_name)
    output = Output(name, output_dir)

    def create() -> Any:
        return _or_stock(
            name,
            output_dir,
            lambda: Family(
                output, make_members(name, premake, configs, metas, hints, target, exact)
            ),
            by_stock,
        )

    return LazyFamily(create) if lazy else create()


def aot(
    func: Callable[..., Any],
    caller: str,
    kernel_name: str | None,
    output_dir: Any,
    num_warps: Any,
    num_stages: Any,
    hint: Any = None,
    target: str | None = None,
    annotate: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
    exact: bool = False,
) -> Any:
    hints = _as_hints(hint)

    def by_stock() -> Any:
        with annotate():
            stock = hook.stock_function("aot")

            return stock(func, caller, kernel_name, output_dir, num_warps, num_stages)

    if not _builds(caller, hints, target):
        return by_stock()

    request = Request(func, kernel_name, num_warps, num_stages)

    def create() -> Any:
        with annotate():
            blueprint = draw_up(request, hints, target, exact)

        return build_kernel(blueprint, output_dir)

    return _or_stock(request.name, output_dir, create, by_stock)


def _builds(caller: str, hints: tuple[TilingHint, ...], target: str | None) -> bool:
    """Whether this library makes an AOT build. With a target it needs no GPU."""
    if not prepare() or caller != "cuda":
        return False

    obstacle = AOT.obstacle if target is None else AOT.lack

    if obstacle and (hints or target):
        message = f"ninetoothed_spec leaves AOT builds to stock, since {obstacle}."
        message += " `hint` and `target` have no effect."
        warnings.warn(message, SpecializationWarning, stacklevel=4)

    return obstacle is None


def _or_stock(name: str, folder: Any, create: Callable[[], Any], build: Callable[[], Any]) -> Any:
    def by_stock() -> Any:
        # Unlike this library, stock needs the folder to exist.
        if folder is not None:
            pathlib.Path(folder).mkdir(parents=True, exist_ok=True)

        return build()

    def if_supported() -> Any:
        try:
            with no_fault(OSError):
                return create()
        except UnsupportedKernelError as error:
            message = f"ninetoothed_spec leaves the build of `{name}` to stock, since {error}."
            message += " `hint` and `target` have no effect on it."
            warnings.warn(message, SpecializationWarning, stacklevel=2)

            return None

    made = or_stock(name, if_supported, by_stock, "has stock build it, without `hint` or `target`")

    return by_stock() if made is None else made


def _as_hints(hint: Any) -> tuple[TilingHint, ...]:
    hints = tuple(hint) if isinstance(hint, list | tuple) else () if hint is None else (hint,)

    for item in hints:
        if not isinstance(item, TilingHint):
            raise TypeError(f"`hint` must hold `TilingHint`s, not {type(item).__name__}.")

    return hints
