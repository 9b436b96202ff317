"""Proves that a step which is masked entirely adds nothing, if the inputs are finite."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping

import torch

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.flow import Flow, Kind, Step, Value, reachable
from ninetoothed_spec.ir.operations import COMPARISONS, LIBDEVICE, is_type
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.products.axes import rows_of
from ninetoothed_spec.passes.products.carried import (
    VIEWS,
    carried_by,
    is_conversion,
    peak_among,
    unviewed,
)
from ninetoothed_spec.passes.products.masks import Mask

_Result = float | Value
"""A number in every lane, or the value that it is equal to."""

_CLOSED = (
    *("add", "sub", "mul", "neg", "abs", "fma", "dot", "sum", "floordiv", "cdiv", "floor", "ceil"),
    *("max", "min", "maximum", "minimum", "clamp", "where", "select", "load"),
    *("sigmoid", "tanh", "erf", "sin", "cos", "zeros", "zeros_like", "full", "arange"),
    *("and_", "or_", "xor", "invert", "lshift", "rshift", "and", "or", "not_", *COMPARISONS),
    *("trans", "permute", "reshape", "broadcast_to", "join", "split", "interleave", "flip"),
    *("tuple", "list", "slice", *VIEWS),
)
"""These give finite numbers for finite ones."""

_TESTS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def needs_first_step(loop: Step, mask: Mask, flow: Flow, facts: Facts) -> bool:
    """Whether one masked step must stay before the others, for what it does to an empty row.

    While a row's maximum is -inf, a masked step may leave NaN or 0. Any number of such steps
    then do what one does, and so does a step that masks this row alone.

    :raises ObstacleError: If a masked step may add something.
    """
    carried, dtypes = carried_by(loop), Dtypes(facts.premises.dtype)
    peak = peak_among(carried)
    finite = peak.value if peak else None

    def after(given: Mapping[Value, float], mask: Mask | None) -> list[_Result]:
        evaluate = _Evaluation(loop, given, mask, None if given else finite, dtypes)

        return [evaluate(each.next) for each in carried]

    for each, result in zip(carried, after({}, mask)):
        if result is not each.value:
            raise ObstacleError(f"a masked step may change `{each.name}`")

    start = _Evaluation(loop, {}, None, None, dtypes)

    if peak is None or (isinstance(first := start(peak.first), float) and math.isfinite(first)):
        return False

    empty = after({peak.value: -math.inf}, mask)
    changed = [(c, r) for c, r in zip(carried, empty) if r is not c.value and c is not peak]

    if not changed and empty[carried.index(peak)] == -math.inf:
        return False

    scores = unviewed(peak.rival or peak.value)
    lowest = [peak.value, scores, *scores.operands[: scores.calls("max")]]
    rows = rows_of(flow, peak.value, -len(peak.value.shape or ()))

    if (
        empty[carried.index(peak)] != -math.inf
        or not all(isinstance(result, float) and each.value in rows for each, result in changed)
        or not all(map(_is_same, empty, after(dict.fromkeys(lowest, -math.inf), None)))
    ):
        raise ObstacleError("a masked step may change a row whose maximum is still -inf")

    return any(result != start(each.first) for each, result in changed)


def _is_same(first: _Result, second: _Result) -> bool:
    return first == second or (first != first and second != second)


class _Evaluation:
    """:param mask: The one that holds in no lane.
    :param finite: A running maximum that is not -inf.
    """

    def __init__(
        self,
        loop: Step,
        given: Mapping[Value, float],
        mask: Mask | None,
        finite: Value | None,
        dtypes: Dtypes,
    ) -> None:
        self._known: dict[Value, _Result] = dict(given)
        self._loop, self._mask, self._finite, self._dtypes = loop, mask, finite, dtypes

    def __call__(self, value: Value) -> _Result:
        if value not in self._known:
            result = self._compute(value)
            is_reshaped = isinstance(result, Value) and result.shape != value.shape
            self._known[value] = value if result is None or is_reshaped else result

        return self._known[value]

    def _compute(self, value: Value) -> _Result | None:
        if self._mask and value is self._mask.where:
            return self._as_type_of(value, self(self._mask.fill))

        match value:
            case Value(Kind.CONSTANT, constant=int(number) | float(number)):
                return float(number)
            case Value(Kind.BUILTIN, "float", [Value(constant="inf" | "-inf" as text)]):
                return float(text)
            case Value(Kind.CALL, "zeros" | "zeros_like"):
                return 0.0
            case Value(Kind.CALL, "full", [_, inner, *_]):
                return self._as_type_of(value, self(inner))
            case Value(Kind.CALL, "cast", [inner, _]) if is_conversion(value):
                return self._as_type_of(value, self(inner))
            case Value(Kind.CALL, name, [inner, *_]) if name in (*VIEWS, "trans", "max", "sum"):
                result = self(inner)
                is_kept = value.shape is not None and (name != "sum" or _is_absorbing(result))

                return result if isinstance(result, float) and is_kept else None
            case Value(Kind.CALL, "neg" | "exp" | "exp2" as name, [inner]):
                return _unary(name, self(inner))
            case Value(Kind.CALL, "where", [test, yes, no]):
                if isinstance(outcome := self(test), float):
                    return self._as_type_of(value, self(yes if outcome else no), keeps_values=True)

                return self._as_type_of(value, self(yes)) if self(yes) == self(no) else None
            case Value(Kind.CALL, "dot", [left, right, *rest]) if "acc" not in value.options:
                product = self._product(left, right, is_dot=True)

                return (
                    self._sum(product, self(rest[0])) if rest and product is not None else product
                )
            case Value(Kind.CALL, name, [left, right]) if not value.options:
                found = self._binary(name, left, right)
                is_rounded = isinstance(found, float) and math.isfinite(found)

                return self._as_type_of(value, found) if found and is_rounded else found

        return None

    def _as_type_of(
        self, value: Value, result: _Result, keeps_values: bool = False
    ) -> _Result | None:
        """A number that every type which ``value`` may have holds as it is."""
        if isinstance(result, Value):
            return result if keeps_values and result.kind is Kind.MERGE else None

        dtype = self._dtypes(value)
        is_real = self._dtypes.is_floating(value) or value.calls("where")
        is_wide = dtype in (torch.float32, torch.float64) and abs(result) < 2**127

        return (
            result
            if result in (0, 1) or is_wide or (is_real and not math.isfinite(result))
            else None
        )

    def _binary(self, name: str, left: Value, right: Value) -> _Result | None:
        first, second = self(left), self(right)

        if name in _TESTS:
            numbers = [0.0 if self._is_finite(v) else self(v) for v in (left, right)]
            is_decided = -math.inf in numbers and all(isinstance(n, float) for n in numbers)

            return float(_TESTS[name](*numbers)) if is_decided else None

        if name == "maximum" and -math.inf in (first, second):
            other = second if first == -math.inf else first

            return other if other == other else None

        if name == "mul":
            return self._product(left, right, is_dot=False)

        if name == "truediv" and _is_positive(right):
            return first if _is_absorbing(first) else None

        if name == "sub" and self._is_finite(right):
            return 0.0 if first is second else first if _is_absorbing(first) and first else None

        if name == "sub":
            return self._sum(first, -second if isinstance(second, float) else None)

        return self._sum(first, second) if name == "add" else None

    def _is_finite(self, value: Value) -> bool:
        return self(unviewed(value)) is self._finite

    def _product(self, left: Value, right: Value, is_dot: bool) -> _Result | None:
        first, second = self(left), self(right)

        if first != first or second != second:
            return math.nan

        if isinstance(first, float) and isinstance(second, float):
            return (
                first * second
                if _is_absorbing(first * second) or (first * second == 1 and not is_dot)
                else None
            )

        number, other = (first, second) if isinstance(first, float) else (second, first)

        if number == 0 and isinstance(other, Value) and not _may_be_endless(other, self._loop):
            return 0.0

        return other if number == 1 and not is_dot else None

    def _sum(self, first: _Result, second: _Result | None) -> _Result | None:
        """:param second: ``None`` for any value at all."""
        if first != first or second != second:
            return math.nan

        if isinstance(first, float) and isinstance(second, float):
            return first + second if _is_absorbing(first) or _is_absorbing(second) else None

        if second is None:
            return None

        number, other = (first, second) if isinstance(first, float) else (second, first)

        if number == -math.inf and isinstance(other, Value):
            return None if _may_be_endless(other, self._loop, but_lowest=True) else number

        return other if number == 0 else None


def _is_absorbing(result: _Result) -> bool:
    """Whether rounding and repeated addition leave it as it is."""
    return isinstance(result, float) and (result == 0 or not math.isfinite(result))


def _unary(name: str, result: _Result) -> _Result | None:
    if not isinstance(result, float):
        return None

    return -result if name == "neg" else math.exp(result) if _is_absorbing(result) else None


def _may_be_endless(value: Value, loop: Step, but_lowest: bool = False) -> bool:
    """Whether finite inputs may make it infinite or NaN, other than by overflowing.

    :param but_lowest: Whether -inf counts as finite.
    """

    def passes_lowest(each: Value) -> bool:
        is_merged = each.kind is Kind.MERGE and each.step is not loop

        return is_merged or each.calls("where", "add", "load", *VIEWS) or each.access is not None

    def sources(each: Value) -> list[Value]:
        is_carried = each.kind is Kind.MERGE and each.step is loop
        is_integer = each.kind is Kind.COUNTER or each.calls(*COMPARISONS)

        return [] if is_carried or is_integer or is_type(each) else each.operands

    terms = reachable([value], lambda v: v.operands * (but_lowest and passes_lowest(v)))
    lowest = [v for v in terms if but_lowest and (passes_lowest(v) or _is_lowest(v))]

    return not all(map(_keeps_finite, reachable((v for v in terms if v not in lowest), sources)))


def _keeps_finite(value: Value) -> bool:
    match value:
        case Value(Kind.CONSTANT, constant=float(number)):
            return math.isfinite(number)
        case Value(Kind.CALL, "truediv", [_, divisor]):
            return _is_positive(divisor)
        case Value(Kind.CALL, name):
            is_closed = name.removeprefix(LIBDEVICE) in _CLOSED

            return is_closed or is_conversion(value) or _is_positive(value)
        case Value(Kind.BUILTIN, name):
            return name in ("max", "min")

    return value.kind not in (Kind.HELPER, Kind.OPAQUE)


def _is_positive(value: Value) -> bool:
    """A constant such as ``sqrt(64)``, of a size that every real type holds."""
    if is_conversion(value):
        return _is_positive(value.operands[0]) and (value.operands[0].constant or 0) >= 1

    if value.calls("mul", "truediv", "sqrt", "rsqrt", "to_tensor"):
        return all(map(_is_positive, value.operands))

    return type(value.constant) in (int, float) and 2**-14 < value.constant < 2**14


def _is_lowest(value: Value) -> bool:
    match value:
        case Value(Kind.BUILTIN, "float", [Value(constant="-inf")]) | Value(
            Kind.CALL, "neg", [Value(Kind.BUILTIN, "float", [Value(constant="inf")])]
        ):
            return True

    return isinstance(value.constant, float) and value.constant == -math.inf
