"""How the lanes of an access lie in one call's tensor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.ir.expr import Binary, Counter, Evaluator, Expr, Lane, ProgramId, walk
from ninetoothed_spec.ir.statements import Access, Comparison, expressions_of
from ninetoothed_spec.memory import is_vectorizable


def lanes_of(access: Access) -> dict[int, Lane]:
    """By their axis, as counted from the last."""
    lanes = (part for part in walk(expressions_of(access)) if isinstance(part, Lane))

    return {lane.axis - lane.rank: lane for lane in lanes}


def moving_axes(access: Access, tensor: torch.Tensor) -> set[int]:
    """Along any other axis, one element is loaded and then broadcast."""
    expanded = [index for index, stride in zip(access.coordinates, tensor.stride()) if not stride]

    return set() if None in expanded else _axes(access.offset).difference(*map(_axes, expanded))


def aligned_axis(access: Access, values: Mapping[str, Any]) -> int | None:
    """The axis along which Triton surely sees aligned runs of elements, under one mask each."""
    tensor, evaluate = values[access.pointer], Evaluator(values)
    dims = list(zip(access.coordinates, tensor.shape, tensor.stride()))
    units = [index for index, size, stride in dims if stride == 1 and size > 1]
    index = units[0] if len(units) == 1 else None

    if index is None or not is_vectorizable(tensor):
        return None

    axes, parts = _axes(index), list(walk([index]))

    if len(axes) != 1 or any(axes & _axes(other) for other, _, _ in dims if other is not index):
        return None

    if any(isinstance(p, Binary) and p.symbol in ("//", "%") and Lane in p.kinds for p in parts):
        return None

    def at(program: int, step: int, lane: int) -> int | None:
        numbers: dict[type[Expr], int] = {ProgramId: program, Counter: step, Lane: lane}

        return Evaluator(values, {p: numbers[type(p)] for p in parts if type(p) in numbers})(index)

    terms = (term for term in access.terms if isinstance(term, Comparison))
    limits = [evaluate(term.right) for term in terms if axes & _axes(term.left)]
    starts = [at(0, 0, 0), at(0, 1, 0), at(1, 0, 0)]
    are_aligned = all(n is not None and n % ALIGNMENT == 0 for n in (*starts, *limits))

    return axes.pop() if are_aligned and at(0, 0, 1) == (starts[0] or 0) + 1 else None


def _axes(index: Expr | None) -> set[int]:
    parts = walk([index] if index else [])

    return {part.axis - part.rank for part in parts if isinstance(part, Lane)}
