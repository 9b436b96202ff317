"""Gives the tensors of a script's call other sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from ninetoothed_spec.compiler.workload import LARGE_CALL
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.workbench import jagged
from ninetoothed_spec.workbench.notation import LAUNCHED, Shape, shape_text
from ninetoothed_spec.workbench.subject import Subject, UnfitError
from ninetoothed_spec.workbench.tensors import holds_data

# For the largest size, the next one, and so on. Stock is slow on the interpreter.
_SMALL_SIZES = (67, 7, 3, 2)

_ALIGNED_MULTIPLE, _SHORTEST_ALIGNED = 64, 16

# The longest row, an empty one, one of length 1, and one after those.
_FEWEST_ROWS = 4


class Resizer:
    """Sizes that were equal stay equal, since that is how a kernel's tensors relate.

    The size of a jagged dim is the length of the longest row.
    """

    def __init__(self, subject: Subject, tensors: Sequence[Any], shape: Shape | str) -> None:
        shapes = list(map(jagged.padded_shape, tensors))
        fixed = _fixed_sizes(subject)
        self._shape = shape
        self._first = shapes[0] if shapes else ()
        self._sizes = _new_sizes(shapes, fixed, shape)
        self._offsets: dict[int, torch.Tensor] = {}
        rows = list(filter(jagged.is_jagged, tensors)) if shape != LAUNCHED else []

        for count in {tensor.size(0) for tensor in rows} - fixed if isinstance(shape, str) else ():
            self._sizes[count] = max(self._sizes.get(count, count), _FEWEST_ROWS)

        taken = fixed.union(*map(jagged.padded_shape, rows))

        for tensor in rows:
            old, dim = tensor.offsets(), jagged.jagged_dim(tensor)
            sizes = self._resized(jagged.padded_shape(tensor))
            new = self._offsets.setdefault(
                id(old), jagged.awkward_offsets(old, sizes[0], sizes[dim])
            )

            # A dense tensor may have an entry for each position of the rows.
            if (total := tensor.values().size(dim - 1)) not in taken:
                self._sizes[total] = int(new[-1])

    def offsets(self, tensor: Any) -> torch.Tensor | None:
        """Those of a jagged tensor whose rows change. Tensors that shared theirs still do."""
        return self._offsets.get(id(tensor.offsets())) if jagged.is_jagged(tensor) else None

    def shape(self, tensor: Any) -> Shape:
        """For a jagged tensor, that of its values."""
        if not jagged.is_jagged(tensor):
            return self._resized(tuple(tensor.shape))

        if (offsets := self.offsets(tensor)) is None:
            return tuple(tensor.values().shape)

        sizes = list(self._resized(jagged.padded_shape(tensor)))
        sizes[jagged.jagged_dim(tensor)] = int(offsets[-1])

        return tuple(sizes[1:])

    def _resized(self, sizes: Shape) -> Shape:
        if not isinstance(self._shape, str) and sizes == self._first:
            return self._shape

        return tuple(self._sizes.get(size, size) for size in sizes)


def changes_sizes(subject: Subject, shape: str) -> bool:
    shapes = [jagged.padded_shape(value) for value in subject.args if holds_data(value)]

    return any(old != new for old, new in _new_sizes(shapes, _fixed_sizes(subject), shape).items())


def _new_sizes(shapes: Sequence[Shape], fixed: set[int], shape: Shape | str) -> dict[int, int]:
    free = sorted({size for sizes in shapes for size in sizes} - fixed, reverse=True)

    if shape == "ragged":
        return {size: size + 1 + size % 2 for size in free}

    if shape == "small":
        targets = [*_SMALL_SIZES, *[_SMALL_SIZES[-1]] * len(free)]

        return {size: min(size, target) for size, target in zip(free, targets)}

    if shape in ("aligned", "large"):
        innermost = {sizes[-1] for sizes in shapes if sizes}
        grown = (size for size in free if size in innermost or size >= _SHORTEST_ALIGNED)
        aligned = {size: size + -size % _ALIGNED_MULTIPLE for size in grown}

        return aligned if shape == "aligned" else _enlarged(shapes, aligned)

    if isinstance(shape, str):
        return {}

    first = shapes[0] if shapes else ()

    if len(shape) != len(first) or any(a != b for a, b in zip(first, shape) if a in fixed):
        raise UnfitError(f"{shape_text(shape)} cannot stand for {shape_text(first)}")

    return dict(zip(first, shape))


def _enlarged(shapes: Sequence[Shape], sizes: dict[int, int]) -> dict[int, int]:
    """Doubles ``sizes`` until the call is a large one."""
    growing = [shape for shape in shapes if 0 not in shape and sizes.keys() & shape]

    while growing and all(math.prod(sizes.get(n, n) for n in s) < LARGE_CALL for s in growing):
        sizes = {old: 2 * new for old, new in sizes.items()}

    return sizes


def _fixed_sizes(subject: Subject) -> set[int]:
    """Those that are integers or ``constexpr`` in the kernel, where tiles may depend on them."""
    signature, values = subject.handle.signature, subject.probe().call.values
    declared = (size for argument in signature.arguments.values() for size in argument.sizes)
    pairs = zip(signature.parameters.values(), values.values())

    return {0, 1, *(int(size) for size in declared if size.isdigit())} | {
        value
        for parameter, value in pairs
        if parameter.role is Role.SIZE and parameter.is_constexpr
    }
