"""Unrolls a reduction over a small window into single loads, so that the kernel is lane-wise."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from ninetoothed_spec.compat import dialect
from ninetoothed_spec.compiler.schedule import Opening
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import REALS, Dtypes, spelled
from ninetoothed_spec.ir.edit import (
    Edits,
    Node,
    assignment,
    assignments,
    code,
    edit,
    local,
    node_of,
)
from ninetoothed_spec.ir.expr import Alias, Binary, Const, Expr, Lane, Normal, evaluate, walk
from ninetoothed_spec.ir.flow import Kind, Step, Value, reachable
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lanewise import lanewise_obstacle
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.numbers import Numbers
from ninetoothed_spec.ir.operations import is_lanewise, is_type
from ninetoothed_spec.ir.shapes import integer
from ninetoothed_spec.ir.statements import (
    Access,
    Comparison,
    Site,
    Statement,
    expressions_of,
    map_expressions,
)
from ninetoothed_spec.passes.base import Options, Pass, per_variant
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.samples import step_of
from ninetoothed_spec.passes.sites import lanes_of
from ninetoothed_spec.passes.window_counts import equal_counts, with_output_sizes
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

MAX_WINDOW = 32
"""Lanes, with those that pad it. A longer chain is slow to compile."""

_JOINS = {"sum": "total + item", "max": "tl.maximum(total, item)", "min": "tl.minimum(total, item)"}

_IDENTITIES = {"sum": 0, "max": float("-inf"), "min": float("inf")}


@dataclass(frozen=True)
class Windows(Pass):
    name: str = "windows"

    field = "opening"

    def options(self, variant: Variant, call: Workload) -> Options:
        outcome = call.is_large and _outcome(variant)

        if not outcome or _is_contiguous(variant, call):
            return (), ()

        if outcome is True and not call.may_regroup:
            outcome = "that would regroup an accumulation"

        if outcome is True:
            return [Opening(tuple(equal_counts(variant.received[self.name], call)))], ()

        reason, needs = (
            f"a small reduction stays as written, since {outcome}",
            "a reduction of a load alone",
        )

        return (), [Remark(self.name, False, reason, needs)]

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if (opening := facts.schedule.opening) is None:
            return kernel, []

        kernel = with_output_sizes(kernel, opening.counts, facts)

        return _opened(kernel, facts), [
            Remark(self.name, True, "a small reduction becomes one load for each of its elements")
        ]


@per_variant
def _outcome(variant: Variant) -> bool | str:
    """Whether there are windows to open, or why they cannot be."""
    kernel = variant.received["windows"]
    lanes = (part for part in kernel.parts if isinstance(part, Lane) and part.rank > 1)
    sizes = [evaluate(lane.size, variant.facts.constants) or 0 for lane in lanes]

    if kernel.flow.loops or not (_reductions(kernel) and any(1 < n <= MAX_WINDOW for n in sizes)):
        return False

    try:
        return lanewise_obstacle(_opened(kernel, variant.facts)) or True
    except ObstacleError as error:
        return str(error)


def _is_contiguous(variant: Variant, call: Workload) -> bool:
    """Whether each window is a run of addresses, which one load reads better."""
    sums = _reductions(variant.kernel)

    for reduction in sums:
        axis, parts = (
            integer(reduction.operands[1]) or 0,
            reachable([reduction], lambda v: v.operands),
        )

        for load in (value.access for value in parts if value.access):
            offset, rank = load.offset, len(load.shape or ())

            for lane in lanes_of([load]) if isinstance(offset, Normal) and rank else ():
                assert isinstance(offset, Normal)
                last = max(lane.shape) - 1
                is_window = lane.axis - len(lane.shape) == axis % rank - rank

                if is_window and step_of(offset.value, call.values, lane, last) not in (0, last):
                    return False

    return True


def _reductions(kernel: Kernel) -> list[Value]:
    return [v for v in kernel.flow.values if v.calls(*_JOINS) and len(v.operands) == 2]


def _opened(kernel: Kernel, facts: Facts) -> Kernel:
    names, reductions = Names(kernel.names), _reductions(kernel)

    def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
        edits: Edits = {}

        for reduction in (value for value in step.values if value in reductions):
            total, window = names.temporary(f"window_{reduction.name}"), _Window(reduction, facts)
            edits[node_of(reduction)] = window.result(total)

            yield from window.chain(total, names.temporary("item"), statement)

        yield edit(statement, edits) if edits else statement

    return kernel.with_body(kernel.flow.rebuilt(rewrite))


class _Window:
    """A reduction of lane-wise work on loads, all within one statement."""

    def __init__(self, reduction: Value, facts: Facts) -> None:
        self._reduction, self._facts = reduction, facts
        self._dtypes = Dtypes(facts.premises.dtype)
        (tile, axis), step = reduction.operands, reduction.step
        parts = reachable([tile], lambda v: [] if v.site or is_type(v) else v.inputs)
        self._loads = [part.access for part in parts if part.access]
        exprs = [expr for load in self._loads for expr in expressions_of(load)]
        lanes = [part for part in walk(exprs) if isinstance(part, Lane)]
        ranks, dim = {lane.rank for lane in lanes}, integer(axis)

        def is_plain(part: Value) -> bool:
            if part.access or part.shape != ():
                return part.step is step and (part.access is not None or is_lanewise(part))

            return part.kind is not Kind.MERGE

        if reduction.options or not reduction.is_certain or not all(map(is_plain, parts)):
            raise ObstacleError("it is not lane-wise work on loads")

        if dim is None or len(ranks) != 1 or ranks == {1} or any(e.is_opaque for e in exprs):
            raise ObstacleError("its shape is not known")

        self._axis = dim % ranks.pop()
        sizes = {evaluate(e.size, facts.constants) for e in lanes if e.axis == self._axis} - {1}
        self._size, self._dtype = sizes.pop() if len(sizes) == 1 else None, self._dtypes(tile)

        if not self._size or self._size > MAX_WINDOW:
            raise ObstacleError(f"it has more than {MAX_WINDOW} lanes")

        if self._dtype not in REALS:
            raise ObstacleError("its elements are not known to be floating-point")

    def chain(self, total: str, item: str, statement: Statement) -> Iterator[Statement]:
        kind, tile = self._reduction.name, self._reduction.operand_nodes[0]
        assert self._dtype and tile
        # A chain of sums rounds more often than a tree does.
        is_widened = kind == "sum" and self._dtype.itemsize < 4
        value = code("tl.cast(tile, tl.float32)", tile=tile) if is_widened else tile

        for place in range(self._size or 0):
            sites: dict[Site, Access] = {load: self._at(load, place) for load in self._loads}

            if place and self._adds_nothing(sites):
                continue

            moved = (sites.get(site, site) for site in statement.sites)

            yield edit(assignment(item if place else total, value, *moved), {})
            yield from assignments(f"total = {_JOINS[kind]}", total=total, item=item) * bool(place)

    def result(self, total: str) -> Node:
        assert self._dtype

        if self._dtype.itemsize >= 4:
            return local(total)

        # Triton gives an extreme 32 bits, and a sum the type of its terms.
        is_widened = self._dtype is torch.bfloat16 and not dialect.SUM_WIDENS_INTEGERS
        keeps_type = self._reduction.calls("sum") and not is_widened
        dtype = spelled(self._dtype) if keeps_type else "tl.float32"

        return code(f"tl.cast(total, {dtype})", total=local(total))

    def _adds_nothing(self, sites: dict[Site, Access]) -> bool:
        def is_false(term: Comparison) -> bool:
            left, right = (evaluate(e, self._facts.constants) for e in (term.left, term.right))

            return left is not None and right is not None and (left < right) != term.is_upper

        def given(value: Value) -> float | None:
            terms = sites[value.site].terms if value.site in sites else ()
            is_masked = any(isinstance(term, Comparison) and is_false(term) for term in terms)

            return numbers.fill(value) if is_masked else None

        numbers = Numbers(self._dtypes, given)

        return numbers(self._reduction.operands[0]) == _IDENTITIES[self._reduction.name]

    def _at(self, load: Access, place: int) -> Access:
        @functools.cache
        def at(expr: Expr) -> Expr:
            match expr:
                case Lane(size, axis, rank) if axis != self._axis:
                    return Lane(size, axis - (axis > self._axis), rank - 1)
                case Lane(size):
                    return Const(place if evaluate(size, self._facts.constants) != 1 else 0)
                case Binary(symbol, left, right) if Lane in expr.kinds:
                    return Binary(symbol, at(left), at(right))
                case Alias(_, value) if Lane in expr.kinds:
                    return at(value)

            return expr

        return map_expressions(load, at)
