"""Folds constants: the number that a value has in every lane, if that is known."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping

from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.flow import Kind, Value, reachable
from ninetoothed_spec.ir.operations import REDUCTIONS, is_type

_EXACT: Mapping[str, Callable[..., float]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{"maximum": max, "minimum": min, "to_tensor": operator.pos},
}


class Numbers:
    """Only 0 and the infinities come through an operation, since every type rounds them alike.

    :param given: The numbers of values that are no constants, or ``None``.
    """

    def __init__(
        self, dtypes: Dtypes, given: Callable[[Value], float | None] | None = None
    ) -> None:
        self._dtypes = dtypes
        self._given = given
        self._known: dict[Value, float | None] = {}

    def __call__(self, value: Value) -> float | None:
        if value not in self._known:
            number = self._given(value) if self._given else None
            self._known[value] = self._compute(value) if number is None else number

        return self._known[value]

    def fill(self, load: Value) -> float | None:
        """What a load gives in the lanes that its mask holds back."""
        (other,) = load.operands
        is_unset = other.kind is Kind.CONSTANT and other.constant is None

        return self._as_type_of(load, 0 if is_unset else self(other))

    def _as_type_of(self, value: Value, number: float | None) -> float | None:
        is_kept = number == 0 or (
            number in (math.inf, -math.inf) and self._dtypes.is_floating(value)
        )

        return number if is_kept else None

    def _compute(self, value: Value) -> float | None:
        match value:
            case Value(Kind.CONSTANT, constant=int(number) | float(number)):
                return number
            case Value(Kind.BUILTIN, "float", [Value(constant="inf" | "-inf" as text)]):
                return float(text)
            case Value(Kind.CALL, "zeros" | "zeros_like"):
                return 0
            case Value(Kind.CALL, "full", [_, inner, *_]) | Value(
                Kind.CALL, "cast", [inner, _]
            ) if not value.options:
                return self._as_type_of(value, self(inner))
            case Value(Kind.CALL, "where", [test, yes, no]):
                if self(test) == 0 or self(yes) == self(no):
                    return self._as_type_of(value, self(no))
            case Value(Kind.CALL, "and_", pair) if 0 in map(self, pair):
                return 0
            case Value(Kind.CALL, "exp" | "exp2", [power]) if self(power) == -math.inf:
                return 0
            # If the shift is -inf too, so is the whole row.
            case Value(Kind.CALL, "sub", [left, shift]) if self(left) == -math.inf and _is_shared(
                shift
            ):
                return -math.inf
            case Value(Kind.CALL, name, operands) if name in _EXACT and not value.options:
                numbers = [self(operand) for operand in operands]

                return None if None in numbers else self._as_type_of(value, _EXACT[name](*numbers))

        return None


def _is_shared(value: Value) -> bool:
    """Whether a lane that pads a row has the number that the others have."""

    def inputs(each: Value) -> list[Value]:
        is_carried = each.kind is Kind.MERGE and each.step is not None and each.step.is_loop

        return [] if is_carried or each.calls(*REDUCTIONS) or is_type(each) else each.inputs

    return not any(each.site or each.kind is Kind.COUNTER for each in reachable([value], inputs))
