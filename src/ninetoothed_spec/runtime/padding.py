"""Finds the operands of a matrix product that are worth a copy with aligned rows."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator, Mapping
from typing import Any

from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.guards.width import Ranges
from ninetoothed_spec.ir.dots import dot_operands, loops_of
from ninetoothed_spec.ir.effects import Effects
from ninetoothed_spec.ir.expr import Binary, Counter, Evaluator, Expr, Lane, Param, walk
from ninetoothed_spec.ir.kernel import Access, Comparison, Hole, Index, Kernel, statements_of
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.memory import is_vectorizable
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

    for loop in loops_of(kernel):
        steps = (loop.counter and ranges.evaluate(loop.counter.stop)) or 0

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
    reaches = map(ranges.of, _indices(load.offset, padded.strides) or ())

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

    if not effects.steps or pointer in effects.writes or kernel.rebinds:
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
    fills = [
        ast.unparse(node.operands[0])
        for statement in statements_of(kernel.body)
        for node in ast.walk(statement.node)
        if isinstance(node, Hole)
        and isinstance(site := statement.sites[node.index], Access)
        and site.pointer == pointer
    ]

    return set(fills) <= {"None", "0", "0.0"}


def _differences(kernel: Kernel, padded: Padded, values: Mapping[str, Any]) -> Iterator[bool]:
    """Whether each use of a size or a stride changes, other than as the tensor's own layout."""
    before, after = Evaluator(values), Evaluator({**values, **padded.values})
    nodes = (node for tree in kernel.syntax for node in ast.walk(tree))

    yield any(isinstance(node, ast.Name) and node.id in padded.values for node in nodes)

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
            indices = _indices(site.offset, padded.strides) if is_own else [site.offset]

            yield indices is None or any(map(changes, indices))

            for term in site.terms:
                assert isinstance(term, Comparison)
                is_row_end = (
                    is_own
                    and indices is not None
                    and term.is_upper
                    and term.left is indices[padded.dim]
                    and isinstance(term.right, Param)
                    and term.right.name == padded.size
                )

                yield changes(term.left) or (changes(term.right) and not is_row_end)


def _indices(offset: Expr, strides: tuple[str, ...]) -> list[Expr] | None:
    """The index along each dim, if ``offset`` is their sum of products with ``strides``."""
    match offset:
        case Binary("*", index, Param(stride)) if (stride,) == strides:
            return [index]
        case Binary("+", leading, last) if len(strides) > 1:
            parts = _indices(leading, strides[:-1]), _indices(last, strides[-1:])

            return parts[0] + parts[1] if parts[0] and parts[1] else None

    return None
