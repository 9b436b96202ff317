"""The launch that copies an operand into aligned rows, which may run along any of its dims."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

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
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.passes.radices import power_of_2

PITCH = 64
"""Rows that grow start at multiples of this, so that a tile's row is whole cache lines."""

_TILE_ELEMENTS = {False: 2048, True: 4096}
"""By whether a copy transposes."""

_LONGEST_ROW, _TRANSPOSED_ROWS = 512, 64

_SOURCE = """\
import triton
import triton.language as tl


@triton.jit
def copy_rows(source, target, rows, columns, length, pitch, stride{parameters}):
    pid = tl.program_id(0).to(tl.int{bits})
    across, down = tl.cdiv(length, {width}), tl.cdiv(rows, {height})
    matrix = pid // across // down
    row = pid // across % down * {height} + tl.arange(0, {height})[:, None]
    column = pid % across * {width} + tl.arange(0, {width})[None, :]
    offsets = {offsets}
    inside = row < rows
    mask = inside & (column < columns)
    values = tl.load(source + offsets, mask, 0.0, eviction_policy="evict_first")
    tl.store(target + ((matrix * rows + row) * pitch + column), values, inside & (column < length))
"""


def copy_along(pointer: str, dim: int, sizes: Sequence[int], strides: Sequence[int]) -> Copy | None:
    """One that adds no zeros, unless no dim has stride 1. The other dims keep their order."""
    others = [other for other in range(len(sizes)) if other != dim]
    others.sort(key=lambda other: (sizes[other] > 1, -strides[other]))
    transposes, runs = strides[dim] != 1, [others[:1]]

    if not others or (transposes and strides[others[-1]] != 1):
        return None

    for outer, inner in itertools.pairwise(others):
        is_dense = sizes[outer] == 1 or strides[outer] == strides[inner] * sizes[inner]
        runs += [] if transposes and is_dense else [[]]
        runs[-1].append(inner)

    elements, longest = _TILE_ELEMENTS[transposes], power_of_2(max(sizes[dim], ALIGNMENT))
    rows = power_of_2(math.prod(sizes[other] for other in runs[-1]))
    width = min(longest, elements // min(rows, _TRANSPOSED_ROWS) if transposes else _LONGEST_ROW)

    return Copy(pointer, dim, 1, tuple(map(tuple, runs)), (elements // width, width), transposes)


def staging_of(kernel: Kernel, copy: Copy, dtype: str) -> Staging:
    """:param copy: Its tensor has a parameter for each stride, and for a size that grows."""
    tensor = str(kernel.signature.parameters[copy.pointer].argument)
    formulas = uniform_formulas(kernel.sizes[tensor])
    sizes = [formulas[size] for size in kernel.sizes[tensor]]
    found = (kernel.signature.find(Role.STRIDE, tensor, dim) for dim in range(len(sizes)))
    strides = [parameter.name for parameter in found if parameter]
    columns, (height, width) = sizes[copy.dim], copy.tile
    length = _rounded_up(columns, copy.multiple)
    count = pitch = _rounded_up(length, PITCH if copy.multiple > 1 else ALIGNMENT)
    steps: dict[int, Formula] = {copy.dim: 1}

    for dim in reversed(sum(copy.runs, ())):
        steps[dim], count = count, call("*", count, sizes[dim])

    *outer, (rows, _) = runs = [
        (call("*", *(sizes[dim] for dim in run)), strides[run[-1]]) for run in copy.runs
    ]
    unit, stride = copy.dim, runs[-1][1]

    if copy.transposes:
        unit, stride = copy.runs[-1][-1], strides[copy.dim]

    buffer = Buffer(f"{copy.pointer}#copy", dtype, count)
    # The slowest run takes all that is left of a matrix's number, so its size is not passed.
    numbers = (rows, columns, length, pitch, stride, *[n for run in outer for n in run][1:])
    pointers: tuple[Argument, ...] = (Pointer(copy.pointer), Pointer(buffer.name))
    arguments = (*pointers, *(Integer(number) for number in numbers))
    grid = call("*", *(size for size, _ in outer), _tiles(rows, height), _tiles(length, width))
    launch = Launch(_source(copy), "copy_rows", grid, arguments, 4, 3)

    bits = 64 if copy.is_wide else 32
    reach = call("+", *(call("*", size, step) for size, step in zip(sizes, strides)))
    ends = (call("exactly", end) for end in (reach, count, call("*", grid, height * width)))
    signs = (call(">=", number, 1) for number in (*sizes, *strides))
    # A dim of one element may have any stride, so each is held against the fastest of its run.
    spans = {
        dim: call("*", strides[run[-1]], *(sizes[faster] for faster in run[place:]))
        for run in copy.runs
        for place, dim in enumerate(run[:-1], 1)
    }
    dense = (
        call("||", call("==", sizes[dim], 1), call("==", strides[dim], span))
        for dim, span in spans.items()
    )
    guard = (
        Check(f"{tensor}.stride({unit}) == 1", call("==", strides[unit], 1)),
        Check(f"the sizes and strides of {tensor} are positive", call("&&", *signs)),
        Check(f"the dims {copy.runs} of {tensor} are dense", call("&&", *dense)),
        Check(
            f"the copy of {tensor} fits int{bits}",
            call("&&", *(call("fits", end, bits) for end in ends)),
        ),
    )
    replacements = (
        (copy.pointer, buffer.name),
        (last_of(copy.pointer), call("-", count, 1)),
        *[(str(columns), length)] * (copy.multiple > 1),
        *((strides[dim], step) for dim, step in steps.items()),
    )

    return Staging((buffer,), (launch,), tuple(c for c in guard if c.condition != 1), replacements)


def _source(copy: Copy) -> str:
    runs, terms = range(len(copy.runs) - 1), []

    for run in runs:
        slower = "".join(f" // size_{faster}" for faster in runs[:run:-1])
        terms.append(f"matrix{slower}{f' % size_{run}' * (run > 0)} * stride_{run}")

    terms += ["row", "column * stride"] if copy.transposes else ["row * stride", "column"]
    parameters = [f", {name}_{run}" for run in runs for name in ("size", "stride")][1:]

    return _SOURCE.format(
        parameters="".join(parameters),
        bits=64 if copy.is_wide else 32,
        height=copy.tile[0],
        width=copy.tile[1],
        offsets=" + ".join(terms),
    )


def _tiles(count: Formula, size: int) -> Formula:
    return count if size == 1 else call("floor_div", call("+", count, size - 1), size)


def _rounded_up(count: Formula, multiple: int) -> Formula:
    return call("*", _tiles(count, multiple), multiple)
