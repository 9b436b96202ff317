"""The launch that copies a matrix, or a batch of them, into zero-padded rows that start aligned."""

from __future__ import annotations

from ninetoothed_spec.arith.formula import Formula, call
from ninetoothed_spec.compiler.program import (
    Argument,
    Buffer,
    Check,
    Integer,
    Launch,
    Pointer,
    Staging,
)
from ninetoothed_spec.compiler.schedule import Copy
from ninetoothed_spec.guards.formulas import last_of, uniform_formulas
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role

PITCH = 64
"""Rows of the copy start at multiples of this, so that a tile's row is whole cache lines."""

_BLOCK_SIZE = 2048

_SOURCE = """\
import triton
import triton.language as tl


@triton.jit
def copy_rows(source, target, all_rows, rows, columns, length, pitch, matrix_stride, row_stride):
    offsets = tl.program_id(0).to(tl.int{width}) * {size} + tl.arange(0, {size})
    row = offsets // pitch
    column = offsets - row * pitch
    start = row // rows * matrix_stride + row % rows * row_stride
    inside = row < all_rows
    values = tl.load(
        source + start + column, inside & (column < columns), 0.0, eviction_policy="evict_first"
    )
    tl.store(target + offsets, values, inside & (column < length))
"""


def staging_of(kernel: Kernel, copy: Copy, dtype: str) -> Staging:
    """:param copy: Its tensor has a parameter for each stride, and for the size that grows."""
    tensor = str(kernel.signature.parameters[copy.pointer].argument)
    formulas = uniform_formulas(kernel.sizes[tensor])
    sizes = [formulas[size] for size in kernel.sizes[tensor]]
    found = (kernel.signature.find(Role.STRIDE, tensor, dim) for dim in range(len(sizes)))
    strides = [parameter.name for parameter in found if parameter]
    others = [dim for dim in range(len(sizes)) if dim != copy.dim]
    # A matrix is a batch of one.
    batch, rows = [1, *(sizes[dim] for dim in others)][-2:]
    outer_strides: list[Formula] = [0, *(strides[dim] for dim in others)]
    matrix_stride, row_stride = outer_strides[-2:]

    columns = sizes[copy.dim]
    length = _rounded_up(columns, copy.multiple)
    pitch, all_rows = _rounded_up(length, PITCH), call("*", batch, rows)
    count = call("*", all_rows, pitch)
    steps = {copy.dim: 1, **dict(zip(others[::-1], (pitch, call("*", rows, pitch))))}
    buffer = Buffer(f"{copy.pointer}#copy", dtype, count)

    numbers = (all_rows, rows, columns, length, pitch, matrix_stride, row_stride)
    pointers: tuple[Argument, ...] = (Pointer(copy.pointer), Pointer(buffer.name))
    arguments = (*pointers, *(Integer(number) for number in numbers))
    width = 64 if copy.is_wide else 32
    source = _SOURCE.format(width=width, size=_BLOCK_SIZE)
    launch = Launch(source, "copy_rows", _tiles(count, _BLOCK_SIZE), arguments, 4, 3)

    reach = call("+", call("*", batch, matrix_stride), call("*", rows, row_stride), pitch)
    ends = (call("exactly", end) for end in (reach, _rounded_up(count, _BLOCK_SIZE)))
    signs = (call(">=", number, 1) for number in (*sizes, *strides))
    guard = (
        Check(f"{tensor}.stride({copy.dim}) == 1", call("==", strides[copy.dim], 1)),
        Check(f"the sizes and strides of {tensor} are positive", call("&&", *signs)),
        Check(
            f"the copy of {tensor} fits int{width}",
            call("&&", *(call("fits", end, width) for end in ends)),
        ),
    )
    replacements = (
        (copy.pointer, buffer.name),
        (last_of(copy.pointer), call("-", count, 1)),
        (str(columns), length),
        *((strides[dim], step) for dim, step in steps.items()),
    )

    return Staging((buffer,), (launch,), guard, replacements)


def _tiles(count: Formula, size: int) -> Formula:
    return call("floor_div", call("+", count, size - 1), size)


def _rounded_up(count: Formula, multiple: int) -> Formula:
    return call("*", _tiles(count, multiple), multiple)
