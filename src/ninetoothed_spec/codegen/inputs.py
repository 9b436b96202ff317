"""The parameters of a rewritten kernel: only those that its body uses."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from ninetoothed_spec.arith.polynomial import Polynomial, Quotient, Reciprocal, Variable, product
from ninetoothed_spec.ir.expr import Shape
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.signature import Role, Signature


class Boxes(NamedTuple):
    """A tensor descriptor."""

    pointer: str
    sizes: tuple[Polynomial, ...]
    strides: tuple[Polynomial, ...]
    shape: Shape


Input = str | Polynomial | Boxes
"""A parameter of the stock kernel, or what the host computes from them."""


class Inputs:
    """:param sizes: Each tensor's sizes under the facts, to name their products by."""

    def __init__(
        self, signature: Signature, sizes: Mapping[str, tuple[Polynomial, ...]], names: Names
    ) -> None:
        self._signature = signature
        self._names = names
        self._used: dict[Input, str] = {}
        self._labels: dict[Input, str] = {}

        for argument, shape in sizes.items():
            self._labels.setdefault(_as_input(product(shape)), f"{argument}_numel")

        for length in range(1, max(map(len, sizes.values()), default=0)):
            for argument, shape in sizes.items():
                for start in range(len(shape) - length + 1):
                    dims = range(start, start + length)
                    self._labels.setdefault(
                        _as_input(product(shape[dim] for dim in dims)),
                        f"{argument}_size_{'_'.join(map(str, dims))}",
                    )

    def use(self, value: Input) -> str:
        value = _as_input(value)

        if value not in self._used:
            self._used[value] = self._names.fresh(self._label(value))

        return self._used[value]

    def is_stride(self, variable: object) -> bool:
        return (
            isinstance(variable, Variable)
            and self._signature.parameters[variable.name].role is Role.STRIDE
        )

    def ordered(self) -> dict[str, Input]:
        """Pointers and scalars in the application's order, then integers by name."""
        order = self._signature.launch_names

        def rank(item: tuple[Input, str]) -> tuple[int, str]:
            value, name = item
            value = value.pointer if isinstance(value, Boxes) else value
            parameter = self._signature.parameters[value] if isinstance(value, str) else None

            if parameter and parameter.argument and parameter.role in (Role.POINTER, Role.SCALAR):
                return order.index(parameter.argument), name

            return len(order), name

        return {name: value for value, name in sorted(self._used.items(), key=rank)}

    def _label(self, value: Input) -> str:
        if value in self._labels:
            return self._labels[value]

        if isinstance(value, str):
            return self._signature.parameters[value].label

        if isinstance(value, Boxes):
            return f"{self._label(value.pointer)}_boxes"

        if isinstance(atom := value.as_atom(), Reciprocal):
            divisor = self._label(_as_input(atom.divisor))

            return f"{divisor}_{'shift' if atom.is_shift else 'multiplier'}"

        if isinstance(atom, Quotient):
            tiled = _as_input(atom.numerator - atom.numerator.constant)

            noun = "_tiles" if atom.numerator.constant else "_whole_tiles"

            if tiled in self._labels:
                return re.sub(r"_(numel|size)(?=(_\d+)*$)", noun, self._labels[tiled])

        return "extent"


def _as_input(value: Input) -> Input:
    atom = value.as_atom() if isinstance(value, Polynomial) else None

    return atom.name if isinstance(atom, Variable) else value
