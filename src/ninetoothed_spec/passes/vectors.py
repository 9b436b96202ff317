"""Predicts whether Triton reaches a block's addresses with vector loads."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, TypeVar

from ninetoothed_spec.arith.formula import Evaluation
from ninetoothed_spec.arith.polynomial import (
    Atom,
    Division,
    Level,
    Polynomial,
    Remainder,
    evaluate_atom,
)
from ninetoothed_spec.compiler.program import Integer
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.kernel import lane_divisors
from ninetoothed_spec.ir.lower import LaneVariable
from ninetoothed_spec.ir.statements import Access, expressions_of

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

_T = TypeVar("_T")

# Triton knows of a parameter only whether 16 divides it, and of a literal everything.
_OF_PARAMETER, _OF_LITERAL = 16, 8


def by_alignment(analyse: Callable[[Variant, Workload], _T]) -> Callable[[Variant, Workload], _T]:
    """Calls that Triton compiles alike share an answer, so a new length costs a lookup."""
    answers: weakref.WeakKeyDictionary[Variant, dict[Hashable, _T]] = weakref.WeakKeyDictionary()

    @functools.wraps(analyse)
    def recall(variant: Variant, call: Workload) -> _T:
        evaluate = Evaluation(call.values)
        numbers = (evaluate(a.value) for a in variant.arguments if isinstance(a, Integer))
        key = (call.num_warps, *((n == 1, n % _OF_PARAMETER == 0) for n in numbers))
        known = answers.setdefault(variant, {})

        if key not in known:
            known[key] = analyse(variant, call)

        return known[key]

    return recall


@by_alignment
def scalar_accesses(variant: Variant, call: Workload) -> set[Access]:
    """The blocks that move one element at a time."""
    return {a for a in variant.kernel.accesses if a.shape and not is_vectorized(a, call.values)}


def divisors_of(accesses: Iterable[Access]) -> list[Polynomial]:
    exprs = (expr for access in accesses for expr in expressions_of(access))

    return lane_divisors(expr.value for expr in exprs if isinstance(expr, Normal))


def is_vectorized(access: Access, values: Mapping[str, int]) -> bool:
    """Whether some axis steps through aligned runs of addresses. Masks are left aside."""
    if not isinstance(access.offset, Normal):
        return False

    offset = access.offset.value
    lanes = {atom for atom in offset.walk() if isinstance(atom, LaneVariable)}

    return any(_runs(offset, lane, values) for lane in lanes) or all(
        _is_steady(atom, lane, values) for atom in offset.atoms() for lane in lanes
    )


def _runs(value: Polynomial, lane: Atom, values: Mapping[str, int]) -> bool:
    """Whether ``value`` counts up by 1 along ``lane``, from aligned starts."""
    moving = [atom for atom in value.atoms() if not _is_steady(atom, lane, values)]

    if len(moving) != 1:
        return False

    (atom,), (factor, rest) = moving, value.split(moving[0])
    counts = atom is lane or (isinstance(atom, Remainder) and _keeps_runs(atom, lane, values))

    return (
        counts and not factor.level and factor.evaluate(values) == 1 and _is_aligned(rest, values)
    )


def _is_steady(atom: Atom, lane: Atom, values: Mapping[str, int]) -> bool:
    """Whether ``atom`` is constant within each run."""
    if atom.level is not Level.LANE or not isinstance(atom, Division):
        return atom is not lane

    return all(_is_steady(part, lane, values) for part in atom.numerator.atoms()) or (
        not isinstance(atom, Remainder) and _keeps_runs(atom, lane, values)
    )


def _keeps_runs(division: Division, lane: Atom, values: Mapping[str, int]) -> bool:
    return _is_aligned(division.divisor, values) and _runs(division.numerator, lane, values)


def _is_aligned(value: Polynomial, values: Mapping[str, int]) -> bool:
    return all(
        factor % _OF_LITERAL == 0
        or math.prod(evaluate_atom(a, values) for a in atoms if not a.level) % _OF_PARAMETER == 0
        for atoms, factor in value.terms.items()
    )
