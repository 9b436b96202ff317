"""Recognizes what a product's loop accumulates: sums, and sums under a running maximum."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.flow import Flow, Kind, Step, Value, reachable
from ninetoothed_spec.ir.numbers import Numbers
from ninetoothed_spec.ir.operations import is_type
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.products.axes import rows_of
from ninetoothed_spec.passes.products.carried import (
    VIEWS,
    Carried,
    carried_by,
    is_conversion,
    peak_among,
    unviewed,
)


@dataclass(frozen=True)
class Accumulations:
    """:param sums: The terms that a step adds to each. None depends on an earlier step.
    :param scaled: Sums of ``exp(scores - peak)`` times such terms, which follow the peak.
    :param exponential: ``exp`` or ``exp2``.
    :param may_give_nan: Whether a step makes NaN of a row whose peak is still -inf.
    """

    sums: dict[Carried, list[Value]]
    peak: Carried | None
    scaled: list[Carried]
    exponential: str
    may_give_nan: bool


def accumulations_of(loop: Step, flow: Flow, facts: Facts) -> Accumulations:
    carried = carried_by(loop)
    reader = _Reader(loop, carried, Dtypes(facts.premises.dtype))
    sums, scaled, peak = {}, [], reader.peak

    for each in (each for each in carried if each is not peak):
        terms = list(reader.terms(each.next))
        kept = [term for term in terms if term is each.value]
        decayed = [term for term in terms if reader.is_decayed(term, each.value)]
        others = [term for term in terms if term not in (*kept, *decayed)]

        if len(kept) == 1 and not decayed and all(map(reader.is_free, others)):
            sums[each] = others
        elif len(decayed) == 1 and not kept and all(map(reader.is_weighted, others)):
            scaled.append(each)
        else:
            raise ObstacleError(f"`{each.name}` is no sum, and no sum under a running maximum")

    if peak is not None:
        rows = rows_of(flow, peak.value, -len(peak.value.shape or ()))

        if not (peak.rival and reader.is_free(peak.rival)) or len(reader.exponentials) > 1:
            raise ObstacleError(f"`{peak.name}` is no running maximum of one kind of score")

        is_column = set((peak.value.shape or ())[1:]) <= {1}

        if not is_column or any(rows.get(e.value) != -len(e.value.shape or ()) for e in scaled):
            raise ObstacleError(f"`{peak.name}` is not one number for each row")

    exponential = next(iter(reader.exponentials), "exp")

    return Accumulations(sums, peak, scaled, exponential, reader.may_give_nan)


def _dependents(value: Value) -> Iterable[Value]:
    """What a branch merges depends on its condition too."""
    if value.kind is Kind.CONTROL and value.step:
        return (merge.value for merge in value.step.merges)

    return (user for user in value.users if not is_type(user))


def shows_peak(found: Accumulations, loop: Step) -> bool:
    """Whether the maximum reaches a result in a row whose scaled sums are NaN."""
    inner = set(loop.inner)

    def later(value: Value) -> list[Value]:
        return [u for u in value.users if u.step not in (loop, *inner) and not is_type(u)]

    def keeps_nan(value: Value) -> bool:
        return value.calls("add", "sub", "mul", "truediv", "log", "log2", *VIEWS)

    spoilt = reachable((e.value for e in found.scaled), lambda v: filter(keeps_nan, later(v)))
    shown = reachable(
        [found.peak.value] if found.peak else [], lambda v: (u for u in later(v) if u not in spoilt)
    )

    return any(value.touch or value.kind is Kind.CONTROL or value.site for value in shown)


class _Reader:
    def __init__(self, loop: Step, carried: list[Carried], dtypes: Dtypes) -> None:
        self.peak = peak_among(carried)
        self.exponentials: set[str] = set()
        self.may_give_nan = False
        self._body, self._dtypes = set(loop.inner), dtypes
        self._bound = set(reachable((each.value for each in carried), _dependents))

    def terms(self, value: Value) -> Iterator[Value]:
        """A ``dot`` stands for its product, without what it adds that to."""
        if value.step in self._body and value.calls("add") and not value.options:
            yield from (term for operand in value.operands for term in self.terms(operand))
        elif value.step in self._body and value.calls("dot") and len(value.operands) > 2:
            yield from (*self.terms(value.operands[2]), value)
        else:
            yield value

    def is_free(self, term: Value) -> bool:
        return self._bound.isdisjoint(term.operands[:2] if term.calls("dot") else [term])

    def is_decayed(self, term: Value, total: Value) -> bool:
        """``total * exp(peak - new_peak)``."""
        if not (self.peak and term.calls("mul") and term.operands.count(total) == 1):
            return False

        (factor,) = (operand for operand in term.operands if operand is not total)
        old = self._below_peak(unviewed(factor))

        return old is not None and unviewed(old) is self.peak.value

    def is_weighted(self, term: Value) -> bool:
        if term.calls("dot"):
            return self._is_linear(term.operands[0]) and term.operands[1] not in self._bound

        return self._is_linear(term)

    def _is_linear(self, value: Value) -> bool:
        """Whether it is linear in ``exp(scores - new_peak)``, but for rounding."""
        value = unviewed(value)
        bound = [operand for operand in value.inputs if operand in self._bound]

        if (scores := self._below_peak(value)) is not None:
            assert self.peak and self.peak.rival
            highest = unviewed(self.peak.rival)

            return highest.calls("max") and highest.operands[0] is scores

        if len(bound) != 1 or (value.calls("dot") and len(value.operands) > 2):
            return False

        if value.calls("where"):
            others = [operand for operand in value.operands[1:] if operand is not bound[0]]
            is_linear = len(others) == 1 and Numbers(self._dtypes)(others[0]) == 0
        else:
            is_first = bound[0] is value.operands[0]
            is_linear = value.calls("mul") or (is_first and value.calls("sum", "dot", "truediv"))
            is_linear |= is_first and is_conversion(value) and self._dtypes.is_floating(value)

        return is_linear and self._is_linear(bound[0])

    def _below_peak(self, value: Value) -> Value | None:
        """``x`` in ``exp(x - new_peak)``."""
        if not (value.calls("exp", "exp2") and value.operands[0].calls("sub")):
            return None

        number, shift = value.operands[0].operands

        if not self._is_new_peak(unviewed(shift)):
            return None

        self.exponentials.add(value.name)
        self.may_give_nan |= not unviewed(shift).calls("where")

        return number

    def _is_new_peak(self, value: Value) -> bool:
        """Authors put 0 in the place of -inf, which keeps NaN out of a row without keys."""
        if self.peak is None or not value.calls("where") or len(value.operands) != 3:
            return self.peak is not None and value is self.peak.next

        numbers, (test, yes, no) = Numbers(self._dtypes), value.operands
        empty, full = (yes, no) if test.calls("eq") else (no, yes)

        return (
            test.calls("eq", "ne", "gt")
            and test.operands[0] is full is self.peak.next
            and numbers(test.operands[1]) == -math.inf
            and numbers(empty) == 0
        )
