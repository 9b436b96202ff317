"""What a function may use, as far as the names in its code show."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import ninetoothed_spec

_OURS = ("ninetoothed", "ninetoothed_spec")

_MAKERS = ("make", "jit")

_CLOSED = frozenset(("torch", "triton", "numpy", "sympy", *sys.stdlib_module_names)) - {"__main__"}
"""Packages that make no kernel, and are too large to search."""


class Reach:
    """The values that ``roots`` name, those that these name, and so on.

    :ivar values: By their ``id``.
    :ivar names: Of the globals and attributes that their code uses.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self.values: dict[int, Any] = {}
        self.names: set[str] = set()
        pending = list(roots)

        while pending:
            self.values.update({id(value): value for value in pending})
            found = [used for value in pending for used in self._held_by(value)]
            # A new name may be an attribute of any value, such as an argument.
            found += [used for value in self.values.values() for used in self._attributes(value)]
            pending = list({id(v): v for v in found if self._is_new(v)}.values())

    @property
    def makes_kernels(self) -> bool:
        return any(map(_is_maker, self.values.values()))

    def _is_new(self, value: Any) -> bool:
        return id(value) not in self.values and not issubclass(type(value), (int, float, str))

    def _held_by(self, value: Any) -> Iterator[Any]:
        kind = type(value)

        if kind is FunctionType and _is_open(value.__module__) and not _is_maker(value):
            names = set(_names(value.__code__))
            self.names |= names
            # The function may import a module itself.
            yield from (s[n] for s in (value.__globals__, sys.modules) for n in names if n in s)
            yield from (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
            yield from value.__closure__ or ()
        elif kind is CellType:
            with contextlib.suppress(ValueError):
                yield value.cell_contents
        elif kind in (functools._lru_cache_wrapper, staticmethod, classmethod):
            yield value.__wrapped__
        elif kind is functools.partial:
            yield from (value.func, *value.args, *value.keywords.values())
        elif kind is MethodType:
            yield from (value.__func__, value.__self__)
        elif kind is property:
            yield value.fget
        elif kind in (tuple, list, dict):
            yield from value.values() if kind is dict else value
        elif issubclass(kind, type):
            yield from value.__mro__
        else:
            yield kind

    def _attributes(self, value: Any) -> list[Any]:
        """Read without running the value's code."""
        if value is ninetoothed_spec:
            return [getattr(value, name) for name in _MAKERS if name in self.names]

        try:
            attributes = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return []

        if type(value) is ModuleType and not _is_open(attributes.get("__name__")):
            return []

        return [attributes[name] for name in self.names.intersection(attributes)]


def _is_maker(value: Any) -> bool:
    return (
        type(value) is FunctionType
        and _package(value.__module__) in _OURS
        and value.__name__ in _MAKERS
    )


def _is_open(module: str | None) -> bool:
    return _package(module) not in _CLOSED


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names

    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
