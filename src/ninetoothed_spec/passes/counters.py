"""Checks that a pass may turn a loop's variable into a tensor without changing a result."""

from __future__ import annotations

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.flow import Kind, Step, Value, reachable
from ninetoothed_spec.ir.operations import COMPARISONS, REDUCTIONS
from ninetoothed_spec.ir.statements import Index
from ninetoothed_spec.passes.tidy import constant_of

_RING = ("add", "sub", "mul", "neg")

_MIXING = (*_RING, "truediv", "floordiv", "mod", "maximum", "minimum", "where")


def counter_obstacle(loop: Step, facts: Facts) -> str | None:
    """Why an int32 tensor cannot stand for the loop's variable.

    In a ``static_range``, and in any loop on the interpreter, that is one of Python's integers.
    """
    dtypes = Dtypes(facts.premises.dtype)
    counters = [binding.value for binding in loop.bindings]

    def is_integer(value: Value) -> bool:
        is_size = isinstance(value.site, Index) and value.shape == ()

        return is_size or value.kind is Kind.COUNTER or constant_of(value, facts) is not None

    def is_integral(value: Value) -> bool:
        if value.calls("floordiv", "mod"):
            # Python floors, and Triton truncates.
            numerator, divisor = value.operands
            counter = loop.statement.counter
            first = facts.lower(counter.start) if counter else None

            return (
                numerator in counters
                and (constant_of(divisor, facts) or 0) > 0
                and first is not None
                and facts.prover.nonnegative(first)
            )

        return is_integer(value) or (value.calls(*_RING) and all(map(is_integral, value.operands)))

    def is_alike(user: Value) -> bool:
        # A branch on a constant compiles one side alone.
        if user.calls(*COMPARISONS) or user.kind in (Kind.CONTROL, Kind.MERGE):
            return not loop.is_static

        if user.access or user.calls("cast") or is_integral(user):
            return True

        others = [v for v in user.operands[user.calls("where") :] if not is_integral(v)]

        if user.calls("where", "maximum", "minimum") or user.kind is Kind.BUILTIN:
            return user.name in ("where", "maximum", "minimum", "max", "min") and not any(
                _may_be_narrow(other, dtypes) for other in others
            )

        return (
            user.calls(*_MIXING)
            and bool(others)
            and not any(other.is_fixed or _may_be_narrow(other, dtypes) for other in others)
        )

    numbers = reachable(counters, lambda value: filter(is_integral, value.users))

    if all(is_alike(user) for number in numbers for user in number.users):
        return None

    return f"it needs `{loop.bindings[0].name}` to be a Python integer, not a tensor"


def _may_be_narrow(value: Value, dtypes: Dtypes) -> bool:
    """Whether it may be an integer of under 32 bits, whose type a constant would take."""

    def is_open(each: Value) -> bool:
        return not (dtypes(each) or dtypes.is_floating(each) or each.calls(*REDUCTIONS))

    def is_narrow(each: Value) -> bool:
        if (dtype := dtypes(each)) is None:
            return each.calls("cast", "zeros", "full")

        return dtype.itemsize < 4 and not (dtype.is_floating_point or each.calls(*COMPARISONS))

    return any(map(is_narrow, reachable([value], lambda v: v.operands * is_open(v))))
