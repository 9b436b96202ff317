"""The configurations of a ``build``, each made into a blueprint."""

from __future__ import annotations

import dataclasses
import inspect
import numbers
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from ninetoothed_spec.aot.blueprint import Blueprint, draw_up
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.mode import RequestError, SpecializationWarning, no_fault
from ninetoothed_spec.stock.aot import as_integer
from ninetoothed_spec.stock.generate import Request, arranged

OPTIONS = ("num_warps", "num_stages", "max_num_configs")

Configuration = tuple[Iterable[Any], Mapping[str, Any], Mapping[str, Any]]
"""The arguments and keywords of ``premake``, and the options of ``make``."""


@dataclasses.dataclass(frozen=True)
class Member:
    """:param key: The integers that select it, by their parameters' names in C.
    :param tuned: Those that tuning decides instead of the caller.
    :param shapes: Each argument's sizes, with a ``range`` where a size is symbolic.
    """

    blueprint: Blueprint
    key: Mapping[str, int]
    tuned: Mapping[str, int]
    shapes: tuple[tuple[int | range, ...], ...]

    @property
    def labels(self) -> list[str]:
        return [argument.name for argument in self.blueprint.arguments]


def make_members(
    name: str,
    premake: Callable[..., Any],
    configs: Iterable[Configuration],
    meta_parameters: Collection[str] | None,
    hints: tuple[TilingHint, ...],
    target: str | None,
    exact: bool = False,
) -> list[Member]:
    """A configuration with more options comes first, so that a plainer one cannot hide it."""
    members: dict[str, Member] = {}

    for args, kwargs, options in configs:
        with no_fault():
            bound = inspect.signature(premake).bind(*args, **kwargs)

        bound.apply_defaults()

        by_position = inspect.signature(premake).bind_partial(*args).arguments
        _check_names(options, meta_parameters or (), bound.arguments)

        given = {f"{label}_": value for label, value in bound.arguments.items()} | dict(options)
        integers = {label: as_integer(label, value) for label, value in given.items()}
        metas = (f"{meta}_" for meta in meta_parameters or () if meta not in by_position)
        tuned = () if meta_parameters is None else (*metas, *OPTIONS)
        member_name = "_".join([name, *map(str, integers.values() or [""])]).replace("-", "m")

        # `{"num_warps": 4}` and `{"num_stages": 4}` give the same name.
        while member_name in members:
            member_name += "_"

        with no_fault():
            arrangement, application, tensors = premake(*args, **kwargs)

        with arranged(arrangement, application, tensors):
            blueprint = draw_up(Request(application, member_name, **options), hints, target, exact)
            sources = [tensor.source for tensor in application.__annotations__.values()]

        # A kernel that cannot be built is refused before anything is written.
        blueprint.read()
        members[member_name] = Member(
            blueprint,
            {label: n for label, n in integers.items() if label not in tuned},
            {label: n for label, n in integers.items() if label in tuned},
            tuple(tuple(map(_size, source.shape)) for source in sources),
        )

    if not members:
        raise RequestError(f"`configs` is empty, so there is nothing to build `{name}` from.")

    return sorted(members.values(), key=lambda member: -len(member.key))


def _check_names(options: Iterable[str], metas: Iterable[str], known: Collection[str]) -> None:
    for name in options:
        if name not in OPTIONS:
            raise RequestError(
                f"A compilation option is one of {', '.join(OPTIONS)}, not {name!r}."
            )

    for name in metas:
        if name not in (*known, *OPTIONS):
            message = f"The meta-parameter `{name}` is ignored, since `premake` has none so named."
            warnings.warn(message, SpecializationWarning, stacklevel=1)


def _size(size: Any) -> int | range:
    return (
        int(size)
        if isinstance(size, numbers.Integral)
        else range(1, getattr(size, "upper_bound", 2**31) + 1)
    )
