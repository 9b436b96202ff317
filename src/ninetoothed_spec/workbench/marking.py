"""Rewrites stock's module so that each load, store and atomic marks the elements it reaches."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from typing import Any

from ninetoothed_spec.ir.flow import Helper
from ninetoothed_spec.ir.read import find_functions
from ninetoothed_spec.stock.generate import Stock
from ninetoothed_spec.stock.helpers import definitions

_ADDED = ("ninetoothed_spec_data", "ninetoothed_spec_marks", "ninetoothed_spec_count")

# Where each operation takes its mask, and the sides on which it counts: 0 reads and 1 writes.
_OPERATIONS = {
    "load": (1, (0,)),
    "store": (2, (1,)),
    "atomic_cas": (None, (0, 1)),
    **{f"atomic_{name}": (2, (0, 1)) for name in ("add", "max", "min", "and", "or", "xor", "xchg")},
}

_MARK = """
@triton.jit
def ninetoothed_spec_mark(data, marks, count, pointer, mask, side: triton.language.constexpr):
    place = (pointer.to(triton.language.int64) - data.to(triton.language.int64)) // {unit}
    size = (pointer.dtype.element_ty.primitive_bitwidth + 7) // 8
    is_marked = (place >= 0) & (place < count) & mask
    place = triton.language.where(is_marked, place, 0)
    triton.language.store(marks + place * 2 + side, size, mask=is_marked)

    return pointer
"""


def marking_source(stock: Stock, helpers: Mapping[str, Helper], unit: int) -> str:
    """The kernel takes three more arguments first: ``data``, ``marks`` and ``count``.

    ``data`` holds all of its tensors, in ``count`` units of ``unit`` bytes. ``marks`` has two bytes
    for each unit, which get the size of an element that is read there and of one that is written.
    """
    tree = ast.parse(stock.text)
    _, launcher, _ = find_functions(tree)
    kept = (ast.Import, ast.ImportFrom, ast.FunctionDef)
    tree.body = [node for node in tree.body if isinstance(node, kept) and node is not launcher]
    tree.body += definitions(stock.helpers)
    marking = {stock.entry, *(name for name, helper in helpers.items() if helper.touch)}

    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name in marking:
            node.args.args[:0] = map(ast.arg, _ADDED)

            for call in [each for each in ast.walk(node) if isinstance(each, ast.Call)]:
                _mark(call, marking)

    return ast.unparse(tree) + "\n" + _MARK.format(unit=unit)


def _mark(call: ast.Call, marking: set[str]) -> None:
    added: list[Any] = [ast.Name(name) for name in _ADDED]
    module, _, name = ast.unparse(call.func).rpartition(".")

    if not module and name in marking:
        call.args[:0] = added
    elif name in _OPERATIONS:
        place, sides = _OPERATIONS[name]
        masks = [keyword.value for keyword in call.keywords if keyword.arg == "mask"]
        masks += call.args[place : place + 1] if place else []
        mask = next((m for m in masks if ast.unparse(m) != "None"), ast.Constant(True))

        for side in sides:
            arguments = [*added, call.args[0], mask, ast.Constant(side)]
            call.args[0] = ast.Call(ast.Name("ninetoothed_spec_mark"), arguments, [])
