"""Finds the operands of a matrix product that are worth a copy with aligned rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.guards.width import Ranges
from ninetoothed_spec.ir.dots import dot_operands
from ninetoothed_spec.ir.effects import Effects
from ninetoothed_spec.ir.expr import Counter, Evaluator, Expr, Lane, Param, walk
from ninetoothed_spec.ir.flow import Kind
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.ir.statements import Access, Comparison, Index
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.memory import is_vectorizable
from ninetoothed_spec.runtime.staging import PITCH, Padded

MIN_LOADED_ELEMENTS = 2**25
"""Below this, the copy's launch takes longer than the aligned loads save."""

MIN_REUSE = 4

MAX_GROWTH = 2

_NAME = "padding"


def choose_padding(
    kernel: Kernel, effects: Effects, values: Mapping[str, Any], grid: int
) -> tuple[list[Padded], list[Remark]]:
    """:param values: Every parameter of the stock kernel."""
    ranges = Ranges(kernel, values, grid)
    loaded: dict[str, tuple[Access, int]] = {}

    for loop in kernel.flow.loops:
        counter = loop.statement.counter
        steps = (counter and ranges.evaluate(counter.stop)) or 0

        for load in dot_operands(loop):
            lanes = (
                ranges.evaluate(e.size) or 1 for e in walk([load.offset]) if isinstance(e, Lane)
            )
            loaded[load.pointer] = (load, grid * steps * math.prod(lanes))

    chosen: list[Padded] = []
    remarks = []

    for pointer, (load, count) in loaded.items():
        tensor, label = values[pointer], kernel.signature.parameters[pointer].label

        if count < MIN_LOADED_ELEMENTS or tensor.ndim not in (2, 3) or not tensor.numel():
            continue

        if is_vectorizable(tensor) or min(tensor.stride()) != 1:
            continue

        others = {name: value for padded in chosen for name, value in padded.values.items()}
        result = _padded(kernel, effects, pointer, {**values, **others})

        if isinstance(result, Padded):
            result = _waste(result, load, count, tensor, ranges) or result

        if isinstance(result, str):
            reason = f"`{label}` is loaded through unaligned rows, since {result}"
            remarks.append(Remark(_NAME, False, reason, f"strides that {ALIGNMENT} divides"))
        else:
            chosen.append(result)
            remarks.append(Remark(_NAME, True, f"`{label}` is first copied into aligned rows"))

    return chosen, remarks


def _waste(padded: Padded, load: Access, count: int, tensor: Any, ranges: Ranges) -> str | None:
    """:param count: How many elements the whole launch loads."""
    size = max(n * step for n, step in zip(padded.shape, padded.steps))
    reaches = (ranges.of(index) if index else None for index in load.coordinates)

    if size > MAX_GROWTH * tensor.numel() or count < MIN_REUSE * size:
        return "a copy would cost more than it saves"

    if not all(r and r.low <= 0 and r.high >= n - 1 for r, n in zip(reaches, tensor.shape)):
        return "the kernel reads only a part of it"

    return None


def _padded(
    kernel: Kernel, effects: Effects, pointer: str, values: Mapping[str, Any]
) -> Padded | str:
    """The kernel cannot tell the copy from the tensor if zeros stand where it would mask."""
    tensor, signature = values[pointer], kernel.signature
    argument = str(signature.parameters[pointer].argument)
    dim = max(range(tensor.ndim), key=lambda d: (tensor.stride(d) == 1, tensor.size(d)))
    size = signature.find(Role.SIZE, argument, dim)
    strides = [signature.find(Role.STRIDE, argument, d) for d in range(tensor.ndim)]

    if effects.raw_writes or effects.writes_anywhere or pointer in effects.writes or kernel.rebinds:
        return "the kernel may write to it"

    if pointer in effects.mentioned:
        return "the application reads its address"

    if size is None or size.is_constexpr or None in strides or not _fills_zero(kernel, pointer):
        return "its size is a constant, or its `other` is not 0"

    for multiple in (PITCH, 2 * ALIGNMENT, ALIGNMENT):
        padded = Padded.of(
            pointer, tensor, dim, size.name, [s.name for s in strides if s], multiple
        )

        if not any(_differences(kernel, padded, values)):
            return padded

    return "the kernel would see its longer rows"


def _fills_zero(kernel: Kernel, pointer: str) -> bool:
    """Without an ``other``, a masked lane is 0 on the interpreter and undefined on a GPU."""
    loads = (v for v in kernel.flow.touches if v.access and v.access.pointer == pointer)
    fills = (load.operands[0] for load in loads)

    return all(fill.kind is Kind.CONSTANT and not fill.constant for fill in fills)


def _differences(kernel: Kernel, padded: Padded, values: Mapping[str, Any]) -> Iterator[bool]:
    """Whether each use of a size or a stride changes, other than as the tensor's own layout."""
    before, after = Evaluator(values), Evaluator({**values, **padded.values})
    parameters = (value for value in kernel.flow.values if value.kind is Kind.PARAMETER)

    yield any(value.users and value.name in padded.values for value in parameters)

    def changes(expr: Expr) -> bool:
        if expr.is_uniform:
            names = {part.name for part in walk([expr]) if isinstance(part, Param)}

            return not names.isdisjoint(padded.values) and (
                before(expr) is None or before(expr) != after(expr)
            )

        limits = (expr.start, expr.stop, expr.step) if isinstance(expr, Counter) else ()
        operands = (expr.size,) if isinstance(expr, Lane) else expr.operands

        return expr.is_opaque or any(map(changes, (*limits, *operands)))

    yield changes(kernel.grid)

    for site in dict.fromkeys(kernel.sites):
        if isinstance(site, Index):
            yield changes(site.value)
        elif isinstance(site, Access):
            is_own = site.pointer == padded.pointer
            indices = site.coordinates if is_own else [site.offset]

            yield any(index is None or changes(index) for index in indices)

            for term in site.terms:
                assert isinstance(term, Comparison)
                is_row_end = (
                    is_own
                    and term.is_upper
                    and term.left is indices[padded.dim]
                    and isinstance(term.right, Param)
                    and term.right.name == padded.size
                )

                yield changes(term.left) or (changes(term.right) and not is_row_end)
