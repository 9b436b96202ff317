"""Evaluates stock's index expressions for whole blocks of lanes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ninetoothed_spec.ir.expr import (
    HOST_OPERATIONS,
    Alias,
    Binary,
    Code,
    Const,
    Counter,
    Expr,
    Lane,
    Param,
    ProgramId,
)
from ninetoothed_spec.ir.statements import Access, Comparison
from ninetoothed_spec.simulator.tile import Array

Number = Any
"""An ``int`` is a constant, which Triton divides as Python does. An array is a run-time value."""


class Indices:
    """:param parameters: The kernel's integers.
    :param program: One program's number, or several along a leading dim.
    :param look_up: Gives a loop's counter, or an index that the application computes.
    :ivar steps: How many operations it has done.
    :ivar lanes: On how many lanes in all.
    """

    def __init__(
        self,
        parameters: Mapping[str, Number],
        program: Array,
        look_up: Callable[[Counter | Code], Array],
    ) -> None:
        self.steps = self.lanes = 0
        self._parameters = parameters
        self._program = program
        self._look_up = look_up
        self._fixed: dict[Expr, Number] = {}
        self._passing: dict[Expr, Number] = {}

    def forget_locals(self) -> None:
        self._passing = {}

    def __call__(self, expr: Expr) -> Number:
        known = self._known(expr)

        if expr not in known:
            known[expr] = self._compute(expr)

        return known[expr]

    def mask(self, access: Access) -> Array:
        """It has the shape of the block."""
        tests = []

        for term in access.terms:
            assert isinstance(term, Comparison)
            left, right = self(term.left), self(term.right)
            tests.append(np.asarray(left < right if term.is_upper else left >= right))

        shape = np.broadcast_shapes(np.shape(self(access.offset)), *{t.shape for t in tests})
        mask = np.asarray(True)
        self.steps += 2 * len(tests)

        for test in tests:
            mask = mask if test.all() else mask & test

        return np.broadcast_to(mask, shape)

    def underruns(self, access: Access) -> bool:
        """Whether some index is negative."""
        bounds = (t for t in access.terms if isinstance(t, Comparison) and not t.is_upper)

        return any(np.any(self(term.left) < self(term.right)) for term in bounds)

    def _known(self, expr: Expr) -> dict[Expr, Number]:
        return self._passing if Counter in expr.kinds or Code in expr.kinds else self._fixed

    def _compute(self, expr: Expr) -> Number:
        match expr:
            case Binary(symbol, left, right):
                return self._apply(symbol, self(left), self(right))
            case Const(value):
                return value
            case Param(name):
                return self._parameters[name]
            case ProgramId():
                return self._program
            case Alias(_, value):
                return np.asarray(self(value))
            case Lane(size, axis, rank):
                return np.arange(self(size)).reshape([-1 if d == axis else 1 for d in range(rank)])

        assert isinstance(expr, Counter | Code)

        return self._look_up(expr)

    def _apply(self, symbol: str, left: Number, right: Number) -> Number:
        if symbol in ("//", "%") and not (isinstance(left, int) and isinstance(right, int)):
            rest = np.fmod(left, right)
            result = rest if symbol == "%" else (left - rest) // right
        else:
            result = HOST_OPERATIONS[symbol](left, right)

        self.steps += 1
        self.lanes += getattr(result, "size", 1)

        return result
