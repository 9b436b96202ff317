"""Writes an access as a call of a tensor descriptor's method."""

from __future__ import annotations

import ast

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.codegen.arithmetic import Arithmetic, shape_tuple
from ninetoothed_spec.codegen.inputs import Boxes
from ninetoothed_spec.ir.expr import Shape
from ninetoothed_spec.ir.lower import CounterVariable
from ninetoothed_spec.ir.statements import Access


def through_descriptor(
    access: Access, stored: ast.expr, arithmetic: Arithmetic, width: int
) -> ast.expr:
    """:param width: Of the kernel's indices."""
    box, call = access.box, arithmetic.call
    assert box is not None and access.shape is not None
    descriptor = arithmetic.input(Boxes(access.pointer, box.sizes, box.strides, box.shape))
    matrix = box.shape[-2:]
    turned = matrix[::-1] if box.is_transposed else matrix

    def start(value: Polynomial) -> ast.expr:
        written = arithmetic.polynomial(value)
        # A limit from data gives a loop's variable its type.
        counters = (atom.counter for atom in value.walk() if isinstance(atom, CounterVariable))
        is_narrow = width == 32 and all(counter.reaches_stop for counter in counters)

        return written if is_narrow else arithmetic.cast(written, 32)

    def method(name: str, *more: ast.expr) -> ast.expr:
        starts = ast.List(list(map(start, box.starts)), ast.Load())

        return ast.Call(ast.Attribute(descriptor, name, ast.Load()), [starts, *more], [])

    def reshaped(block: ast.expr, old: Shape, new: Shape) -> ast.expr:
        return block if old == new else call("reshape", block, shape_tuple(new))

    def flipped(block: ast.expr) -> ast.expr:
        return call("trans", block) if box.is_transposed else block

    if not access.is_store:
        return reshaped(flipped(reshaped(method("load"), box.shape, matrix)), turned, access.shape)

    block = call("cast", stored, ast.Attribute(descriptor, "dtype", ast.Load()))

    return method(
        "store", reshaped(flipped(reshaped(block, access.shape, turned)), matrix, box.shape)
    )
