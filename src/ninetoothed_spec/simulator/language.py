"""The names that a kernel sees: ``triton.language``, ``libdevice`` and Triton's builtins."""

from __future__ import annotations

import ast
import builtins
import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import triton.language as tl

from ninetoothed_spec.ir.operations import BUILTINS, LIBDEVICE_ALIAS
from ninetoothed_spec.simulator import lanewise, reductions, shapes
from ninetoothed_spec.simulator.memory import ATOMICS, Memory
from ninetoothed_spec.simulator.tile import METHODS, Tile, as_tile

LOGIC: Mapping[type[ast.AST], str] = {ast.And: "<and>", ast.Or: "<or>", ast.Not: "<not>"}

_HINTS = ("multiple_of", "max_contiguous", "max_constancy", "constexpr")

_WITHOUT_EFFECT = (
    *("assume", "debug_barrier", "device_assert", "device_print", "static_assert", "static_print"),
)

METHODS.update(lanewise.FUNCTIONS | shapes.FUNCTIONS | reductions.FUNCTIONS)


class _Module:
    """It stands for ``triton.language`` and for each of the modules in it."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        vars(self).update(functions, math=self, extra=self, cuda=self, libdevice=self)

    def __getattr__(self, name: str) -> Any:
        if not isinstance(found := getattr(tl, name, None), tl.dtype) and name != "PropagateNan":
            raise AttributeError(f"`{name}`")

        return found


def globals_of(memory: Memory, programs: int) -> dict[str, Any]:
    language = _Module(
        {
            **METHODS,
            **dict.fromkeys(_HINTS, lambda value, *_: value),
            **dict.fromkeys(_WITHOUT_EFFECT, _nothing),
            "range": _range,
            "static_range": range,
            **{f"atomic_{name}": functools.partial(memory.atomic, name) for name in ATOMICS},
            "load": memory.load,
            "store": memory.store,
            "program_id": lambda axis: as_tile(0 if axis else memory.program),
            "num_programs": lambda axis: as_tile(1 if axis else programs),
        }
    )

    return {
        "__builtins__": {name: getattr(builtins, name) for name in (*BUILTINS, "locals")},
        **dict.fromkeys(("tl", "ntl", "libdevice", LIBDEVICE_ALIAS), language),
        "triton": SimpleNamespace(language=language),
        "print": _nothing,
        "range": _range,
        "max": functools.partial(_bound, max, METHODS["maximum"]),
        "min": functools.partial(_bound, min, METHODS["minimum"]),
        LOGIC[ast.And]: functools.partial(_logic, operator.and_, False),
        LOGIC[ast.Or]: functools.partial(_logic, operator.or_, True),
        LOGIC[ast.Not]: lambda value: ~value.to(tl.int1) if isinstance(value, Tile) else not value,
    }


def _range(*limits: Any, **options: Any) -> Iterator[Tile]:
    return map(as_tile, range(*limits))


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


def _bound(plain: Callable[..., Any], of_tiles: Callable[..., Any], *values: Any) -> Any:
    has_tile = any(isinstance(value, Tile) for value in values)

    return functools.reduce(of_tiles, values) if has_tile else plain(*values)


def _logic(combine: Callable[..., Any], decides: bool, *operands: Callable[[], Any]) -> Any:
    """A constant may decide the result. Tiles are combined lane by lane."""
    tiles, value = [], None

    for operand in operands:
        if isinstance(value := operand(), Tile):
            tiles.append(value.to(tl.int1))
        elif bool(value) is decides:
            return value

    return functools.reduce(combine, tiles) if tiles else value
