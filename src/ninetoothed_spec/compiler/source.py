"""A launch's source, as Triton loads and compiles it."""

from __future__ import annotations

import itertools
import linecache
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

from ninetoothed_spec.compat import dialect
from ninetoothed_spec.compat.compiling import source_of
from ninetoothed_spec.compat.loops import with_own_counters
from ninetoothed_spec.compiler.program import Integer, Launch, Pointer
from ninetoothed_spec.stock.lifetime import unregister

_module_numbers = itertools.count()


def typed_source(
    function: Any, launch: Launch, types: Sequence[str], constants: Mapping[int, Any]
) -> Any:
    """What ``triton.compile`` takes. It assumes no more of an argument than the launch says.

    :param constants: By position, the arguments whose type is ``constexpr``.
    """
    aligned = [
        position
        for position, argument in enumerate(launch.arguments)
        if isinstance(argument, Pointer | Integer) and argument.is_aligned
    ]

    return source_of(function, types, constants, aligned)


def define(source: str, name: str, helpers: Mapping[str, Any]) -> Any:
    """The Triton kernel ``name`` of a module that exists only as text."""
    if not dialect.LOOPS_MAY_REBIND:
        source = with_own_counters(source)

    # Triton reads a kernel's text through `inspect`, which finds it in `linecache`.
    module = f"ninetoothed_spec_{name}_{next(_module_numbers)}"
    filename = f"{module}.py"
    linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
    namespace = {**helpers, "__name__": module}
    exec(compile(source, filename, "exec", dont_inherit=True), namespace)
    unregister(namespace.values())
    weakref.finalize(namespace[name], linecache.cache.pop, filename, None)

    return namespace[name]
