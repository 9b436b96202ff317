"""Describes all that NineToothed's generator would read, in less time than it takes to run."""

from __future__ import annotations

import ast
import enum
import hashlib
import importlib
import inspect
import textwrap
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import triton

from ninetoothed_spec.compat.settings import is_interpreting
from ninetoothed_spec.stock.generate import LOCK, Request
from ninetoothed_spec.stock.identity import renumbering

_PLAIN = (type(None), bool, int, float, str, type(...), torch.dtype)


class _UnknownError(Exception):
    pass


def fingerprint(request: Request) -> str | None:
    """Equal only if the kernels are, apart from the counters in their names.

    ``None`` if the request holds an object that this does not know, or is faulty.
    Helpers that Triton interprets are not part of it.
    """
    func, generation = request.func, importlib.import_module("ninetoothed.generation")
    driver = triton.runtime.driver.active
    properties = driver.utils.get_device_properties(driver.get_current_device())

    try:
        with LOCK:
            options = (request.num_warps, request.num_stages, request.max_num_configs)
            objects = list(_objects((inspect.get_annotations(func), options)))

        # What the application calls is part of it, so this step of the generator has to run.
        tree = ast.parse(textwrap.dedent(inspect.getsource(func)))
        inliner = generation._Inliner(func.__globals__)
        inliner.visit(tree)
    except Exception:
        return None

    pasted = (v.src for v in func.__globals__.values() if isinstance(v, triton.runtime.JITFunction))
    code = (ast.dump(tree), inliner.libdevice_used, sorted(pasted))
    names = (request.label, func.__name__, func.__module__)
    limits = [properties.get(name) for name in ("max_num_regs", "max_nram_size", "max_shared_mem")]
    text = repr((renumbering()(repr(objects)), code, names, limits, is_interpreting()))

    return hashlib.sha256(text.encode()).hexdigest()


def _objects(root: Any) -> Iterator[tuple[Any, ...]]:
    """Each object that ``root`` leads to, with the numbers of those that it holds."""
    found, numbers = [root], {id(root): 0}

    def reference(value: Any) -> Any:
        if type(value) in _PLAIN:
            return repr(value)

        if isinstance(value, enum.Enum):
            return repr(value), str(value)

        if id(value) not in numbers:
            numbers[id(value)] = len(found)
            found.append(value)

        return numbers[id(value)]

    for value in found:
        yield (
            type(value).__name__,
            *((name, reference(part)) for name, part in _parts(value).items()),
        )


def _parts(value: Any) -> Mapping[Any, Any]:
    kind = type(value)

    if kind in (list, tuple, range):
        return dict(enumerate(value))

    if kind is dict and all(type(key) is str for key in value):
        return dict(value)

    if isinstance(value, ast.AST):
        return {name: getattr(value, name, None) for name in (*value._fields, "symbol")}

    if kind.__module__ in ("ninetoothed.tensor", "ninetoothed.symbol"):
        return {name: part for name, part in vars(value).items() if name != "_history"}

    # A tensor finds its offsets with a closure over the arguments of its meta-operation.
    if kind is types.FunctionType and value.__module__ == "ninetoothed.tensor":
        cells = enumerate(cell.cell_contents for cell in value.__closure__ or ())

        return {"line": value.__code__.co_firstlineno, **dict(cells)}

    raise _UnknownError
