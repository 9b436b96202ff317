"""Simplifies what stock computes from an index from data, once the mask has bounded it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ninetoothed_spec.arith.polynomial import ONE, ZERO, Level, Polynomial, Variable
from ninetoothed_spec.ir.expr import Binary, Expr, Normal, Param, walk
from ninetoothed_spec.ir.flow import Kind, Touch, Value, reachable
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lower import Lowering, shape_of
from ninetoothed_spec.ir.statements import Access, Comparison, Term

_Data = Mapping[Expr, Variable]


def unsteady_accesses(kernel: Kernel) -> set[Access]:
    """Stock evaluates an index in each term anew, which shows if that has an effect."""

    def has_effect(site: Value) -> bool:
        parts = reachable(site.indices, lambda part: part.inputs * (part.step is site.step))
        own = (part for part in parts if part.step is site.step)

        return any(part.touch & Touch.WRITE or part.kind is Kind.OPAQUE for part in own)

    return {v.access for v in kernel.flow.touches if v.access and has_effect(v)}


def gathered(access: Access, lower: Lowering) -> Access:
    """The first two bounds on each index from data stay. Those that follow from them go.

    The index keeps its own type, which is not known, so it is only ever scaled and added to.
    """
    terms = [term for term in dict.fromkeys(access.terms) if isinstance(term, Comparison)]
    floors = {term.left for term in terms if not term.is_upper and lower(term.right) == ZERO}
    data: dict[Expr, Variable] = {}
    limits: dict[Comparison, Polynomial] = {}

    for term in terms:
        is_bounded = term.left.is_opaque and term.is_upper and term.left in floors
        limit = lower(term.right) if is_bounded and term.right.is_uniform else None

        if limit is not None and _value(term.left, data, lower) is None:
            data[term.left] = Variable("data", Level.LANE, ZERO, limit - 1)
            limits[term] = limit

    if not data:
        return access

    slacks = (_slack(term, lower) for term in terms)
    masked = lower.assuming(*(slack for slack in slacks if slack is not None))
    proves = masked.simplifier.prover.nonnegative
    kept: dict[object, Term] = {}

    for term in terms:
        left = _value(term.left, data, lower) if term.left.is_opaque else None
        right = lower(term.right)

        if term in limits:
            kept[term] = replace(term, right=_number(limits[term]))
        elif left is None or right is None or (term.left in data and not term.is_upper):
            kept[term] = term
        # If the index is unsigned, the upper bound is what stops a negative sum.
        elif not (
            proves(right - left - 1) and proves(left) if term.is_upper else proves(left - right)
        ):
            index = _written(left, data, is_whole=False)
            simpler = Comparison(index, term.is_upper, _number(right)) if index else term
            kept.setdefault((left, term.is_upper, right), simpler)

    offset = _value(access.offset, data, lower, is_address=True)
    written = None if offset is None else _written(offset, data, is_whole=True)

    return replace(access, offset=written or access.offset, terms=tuple(kept.values()))


def _slack(term: Comparison, lower: Lowering) -> Polynomial | None:
    left, right = lower(term.left), lower(term.right)

    if left is None or right is None:
        return None

    return right - left - 1 if term.is_upper else left - right


def _value(expr: Expr, data: _Data, lower: Lowering, is_address: bool = False) -> Polynomial | None:
    """Stock adds a tile's start or lanes first. Other arithmetic may wrap in a narrow type."""

    def is_wide(part: Expr) -> bool:
        if part in data or not part.is_opaque:
            return True

        if not isinstance(part, Binary):
            return False

        is_scaled = part.symbol == "*" and lower.is_stride(part.right)
        is_stock = part.is_tensor or (is_address and (is_scaled or part.symbol == "+"))

        return is_stock and not _is_hash(part, data) and all(map(is_wide, part.operands))

    value = lower.knowing(data)(expr) if is_wide(expr) else None

    return None if value is None else lower.simplifier.recombine(value)


def _is_hash(part: Binary, data: _Data) -> bool:
    """Stock multiplies an index by sizes alone."""
    varying = [operand for operand in part.operands if not operand.is_uniform]

    return part.symbol == "*" and len(varying) > 1 and any(e in data for e in walk(varying))


def _written(value: Polynomial, data: _Data, is_whole: bool) -> Expr | None:
    """``None`` unless ``value`` is linear in the data.

    :param is_whole: Whether to keep an index whose factor is 0, for its shape.
    """
    summands: list[Expr] = []

    for index, variable in data.items():
        factor, value = value.split(variable)

        if factor.level:
            return None

        if factor or is_whole:
            summands.append(index if factor == ONE else Binary("*", index, _number(factor)))

    if any(atom in data.values() for atom in value.walk()):
        return None

    total: Expr = Normal(value, shape_of(value))

    for summand in summands:
        total = Binary("+", summand, total)

    return total


def _number(value: Polynomial) -> Expr:
    """A parameter has 32 bits or is 1, so it needs no cast to widen a narrow index."""
    atom = value.as_atom()

    return Param(atom.name) if type(atom) is Variable and not atom.level else Normal(value)
