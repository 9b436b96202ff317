"""Puts indices in normal form: known strides fold, and ``//`` and ``%`` chains collapse."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ninetoothed_spec.arith.polynomial import ONE, ZERO, Level, Polynomial, Variable
from ninetoothed_spec.arith.simplifier import varying_divisions
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Binary, Expr, Normal, broadcast
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lower import Lowering, shape_of
from ninetoothed_spec.ir.statements import (
    Access,
    Bound,
    Comparison,
    Index,
    Site,
    Term,
    expressions_of,
)
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.passes.gathers import gathered, unsteady_accesses
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Contiguous(Pass):
    name: str = "contiguous"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        unsteady = unsteady_accesses(kernel)

        def rewrite(site: Site) -> Site:
            if isinstance(site, Access) and site.shape is None:
                return normalize(site, facts.lower, has_steady_data=site not in unsteady)

            return _index(site, facts.lower) if isinstance(site, Index) else site

        result = kernel.rewrite(rewrite)

        if (grid := facts.lower(kernel.grid)) is not None:
            result = replace(result, grid=Normal(grid))

        remarks = (r for access in result.accesses for r in self._remarks(access, facts))

        return result, list(remarks)

    def _remarks(self, access: Access, facts: Facts) -> Iterator[Remark]:
        subject = access.description

        if not isinstance(access.offset, Normal):
            cause = (
                "comes from data or from a rebound variable"
                if access.offset.is_opaque
                else "divides a number whose sign is not known"
            )

            yield Remark(
                self.name,
                False,
                f"{subject} keeps some of stock's arithmetic, since an index {cause}",
                "an index made of loop variables, sizes and constants",
            )

            return

        ranks = range(len(facts.sizes[access.argument]))
        strides = {dim: facts.stride(access.argument, dim) for dim in ranks}
        offset = access.offset.value
        free = [
            (access.argument, dim)
            for dim, stride in strides.items()
            if stride and _is_free_stride(stride, offset)
        ]
        divisions = {a for a in varying_divisions(offset) if a.level is Level.LANE}

        if len(free) < len(ranks):
            folded = f"{len(ranks) - len(free)} of {len(ranks)} strides"

            yield Remark(self.name, True, f"{subject} has {folded} folded")

        if free:
            reason = (
                f"{subject} multiplies by the stride of dim {', '.join(str(d) for _, d in free)}"
            )

            yield Remark(self.name, False, reason, f"dense_dims={free}")

        if divisions:
            reason = f"{subject} still divides in every lane"
            needs = f"dims of `{access.argument}` that are dense in the order that is flattened"

            yield Remark(self.name, False, reason, needs)


def _is_free_stride(stride: Polynomial, offset: Polynomial) -> bool:
    """Whether no fact replaced ``stride``. A size in its place would be at least 1."""
    atom = stride.as_atom()

    return isinstance(atom, Variable) and not atom.is_at_least(1) and atom in offset.atoms()


def _normal(expr: Expr, lower: Lowering) -> Polynomial | None:
    value = lower(expr)

    return None if value is None else lower.simplifier.recombine(value)


def _in_parts(expr: Expr, lower: Lowering) -> Expr:
    """Simplify the parts that are tensors, keeping each one's shape and type."""
    if not expr.is_tensor:
        return expr

    value, shape = _normal(expr, lower), lower.shape(expr)

    if value is not None and shape is not None:
        return Normal(value, shape)

    if isinstance(expr, Binary):
        return Binary(expr.symbol, _in_parts(expr.left, lower), _in_parts(expr.right, lower))

    return expr


def _index(index: Index, lower: Lowering) -> Index:
    # The application sees masked lanes too, so no mask is assumed here.
    if index.is_limit and (value := _normal(index.value, lower)) is not None:
        return replace(index, value=Normal(value))

    return replace(index, value=_in_parts(index.value, lower))


def _bound(term: Comparison, lower: Lowering) -> Bound | None:
    left, right = lower(term.left), lower(term.right)

    if left is None or right is None:
        return None

    slack = right - left - 1 if term.is_upper else left - right

    return Bound(lower.simplifier.recombine(slack))


def _is_empty(access: Access, lower: Lowering) -> bool:
    """Whether the mask asks for an index that is below 0 and also at least 0."""
    terms = [term for term in access.terms if isinstance(term, Comparison)]
    at_zero = {(t.left, t.is_upper) for t in terms if lower(t.right) == ZERO}

    return any(
        is_upper and not index.is_opaque and (index, False) in at_zero
        for index, is_upper in at_zero
    )


def normalize(access: Access, lower: Lowering, has_steady_data: bool = False) -> Access:
    """:param has_steady_data: Whether an index from data has one value wherever it is written."""
    shapes = [lower.shape(expr) for expr in expressions_of(access)]

    if None in shapes:
        return access

    shape = broadcast(*filter(None, shapes))

    terms: list[Term] = []

    # Stock would divide by the tile count of an empty tensor, which is undefined on a GPU.
    if _is_empty(access, lower):
        terms.append(Bound(-ONE))

        # An index from data has a shape that only its own code can give.
        if not any(expr.is_opaque for expr in expressions_of(access)):
            nowhere = (None,) * len(access.coordinates)

            return replace(
                access, coordinates=nowhere, offset=Normal(ZERO), terms=tuple(terms), shape=shape
            )

    if has_steady_data and access.offset.is_opaque:
        access = gathered(access, lower)

    premises: list[Polynomial] = []
    is_chained = False

    for term in dict.fromkeys(access.terms):
        assert isinstance(term, Comparison)
        bound = _bound(term, lower)

        # An earlier term may show that a numerator is nonnegative, as after `pad`.
        if bound is None and not (term.left.is_opaque or term.right.is_opaque):
            bound = _bound(term, lower.assuming(*premises))
            is_chained |= bound is not None

        if bound is None:
            left, right = _in_parts(term.left, lower), _in_parts(term.right, lower)
            terms.append(Comparison(left, term.is_upper, right))
        else:
            terms.append(bound)
            premises.append(bound.slack)

    masked = lower.assuming(*premises)

    return replace(
        access,
        coordinates=tuple(_coordinate(index, lower, masked) for index in access.coordinates),
        offset=_offset(access.offset, lower, masked),
        terms=tuple(terms),
        shape=shape,
        is_chained=is_chained,
    )


def _coordinate(index: Expr | None, lower: Lowering, masked: Lowering) -> Normal | None:
    if index is None:
        return None

    value = masked(index) if lower(index) is None else lower(index)

    return None if value is None else Normal(value)


def _offset(offset: Expr, lower: Lowering, masked: Lowering) -> Expr:
    """An address matters only in the lanes that the mask lets through."""
    value = _normal(offset, lower)

    if value is None or varying_divisions(value):
        value = _normal(offset, masked)

    if value is None:
        return _in_parts(offset, lower)

    # The mask holds the index of a dim of one element at 0, whatever its stride.
    for atom in value.atoms():
        index, rest = value.split(atom)

        if not atom.level and index.level and masked.simplifier.prover.within(index, ONE):
            value = rest

    return Normal(value, shape_of(value))
