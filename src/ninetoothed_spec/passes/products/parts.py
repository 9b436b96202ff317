"""Writes one program's part of a product's loop, and the merge of all parts."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import torch

from ninetoothed_spec.arith.polynomial import ONE, ZERO, Polynomial
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes, spelled
from ninetoothed_spec.ir.edit import (
    assignment,
    assignments,
    between,
    code,
    hole,
    index_into,
    load_into,
    local,
    static_loop_over,
    store_of,
)
from ninetoothed_spec.ir.expr import Const, Counter, Shape
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.numbers import Numbers
from ninetoothed_spec.ir.statements import Access, Statement
from ninetoothed_spec.passes.moves import lane_along
from ninetoothed_spec.passes.partials import partial_access
from ninetoothed_spec.passes.products.accumulations import Accumulations
from ninetoothed_spec.passes.products.carried import Carried
from ninetoothed_spec.passes.products.limits import named_limits
from ninetoothed_spec.passes.radices import ravel

LOWEST = torch.finfo(torch.float32).min
"""A later part's maximum starts here. From -inf, a step without keys may give it NaN."""

WEIGHT = "tl.where(own >= peak, 1.0, tl.{exponential}(own - peak))"
"""Of a part whose maximum is ``own``. The test keeps NaN out where both are -inf."""


class Parts:
    """:param dtypes: Of each local that the loop carries.
    :ivar counts: The elements of each buffer.
    """

    def __init__(
        self,
        found: Accumulations,
        dtypes: Mapping[Carried, torch.dtype],
        parts: int,
        program: Polynomial,
        grid: Polynomial,
        kernel: Kernel,
        facts: Facts,
    ) -> None:
        self._found, self._dtypes, self._parts = found, dtypes, parts
        self._program, self._facts, self._names = program, facts, Names(kernel.names)
        self._starts: dict[Carried, Polynomial] = {}
        self.counts: dict[torch.dtype, Polynomial] = {}

        # The largest first, so that each starts aligned.
        for each in sorted(dtypes, key=lambda each: -math.prod(_shape(each))):
            self._starts[each] = start = self.counts.get(dtypes[each], ZERO)
            self.counts[dtypes[each]] = start + grid * parts * math.prod(_shape(each))

    def accumulate(self, loop: Step, part: Polynomial) -> Iterator[Statement]:
        """The first part starts from the application's own values, and the others from nothing."""
        first, end, statements = named_limits(loop, self._names)
        own = {name: self._names.temporary(name) for name in ("part", "share")}
        numbers = Numbers(Dtypes(self._facts.premises.dtype))

        yield from (*statements, index_into(own["part"], part))
        yield from assignments(
            f"""
            share = tl.cdiv(end - first, {self._parts})
            first = first + part * share
            end = tl.minimum(end, first + share)
            """,
            **{"first": first, "end": end, **own},
        )

        for each in (*self._found.sums, *self._found.scaled):
            if numbers(each.first) != 0:
                yield from assignments("x = tl.where(part == 0, x, 0)", x=each.name, **own)

        if self._found.may_give_nan and (peak := self._found.peak):
            text = f"x = tl.where(part == 0, x, tl.maximum(x, {LOWEST}))"

            yield from assignments(text, x=peak.name, **own)

        yield between(loop.statement, local(first), local(end))
        yield from (store_of(self._access(e, part, True), local(e.name)) for e in self._dtypes)

    def merge(self) -> Iterator[Statement]:
        found, peak = self._found, self._found.peak
        counter, part = self._counter(0)
        body: list[Statement] = []
        own = {name: self._names.temporary(name) for name in ("own", "weight")}

        if peak:
            yield from self._merged_peak(peak)

            text = f"weight = {WEIGHT.format(exponential=found.exponential)}"
            body.append(load_into(own["own"], self._access(peak, part), code("None")))
            body += assignments(text, peak=peak.name, **own)

        for each in (*found.sums, *found.scaled):
            yield assignment(
                each.name, code(f"tl.zeros({_shape(each)}, {spelled(self._dtypes[each])})")
            )

            weight = _lined_up(peak, each) if peak and each in found.scaled else ""
            parts = {"x": local(each.name), "y": hole(0, code("None")), "w": local(own["weight"])}
            body.append(
                assignment(each.name, code(f"x + y{weight}", **parts), self._access(each, part))
            )

        yield static_loop_over(counter, tuple(body))

    def _merged_peak(self, peak: Carried) -> Iterator[Statement]:
        counter, part = self._counter(1)
        own = {"x": peak.name, "first": self._names.temporary(f"first_{peak.name}")}
        highest = code("tl.maximum(x, y)", x=local(peak.name), y=hole(0, code("None")))

        yield load_into(own["first"], self._access(peak, ZERO), code("None"))
        yield from assignments("x = first", **own)
        yield static_loop_over(counter, (assignment(peak.name, highest, self._access(peak, part)),))

        if self._found.may_give_nan:
            yield from assignments(f"x = tl.where(x == {LOWEST}, first, x)", **own)

    def _counter(self, start: int) -> tuple[Counter, Polynomial]:
        limits = (Const(start), Const(self._parts), Const(1))
        counter = Counter(self._names.temporary("part"), *limits, is_static=True, reaches_stop=True)

        return counter, self._facts.lower(counter) or ZERO

    def _access(self, each: Carried, part: Polynomial, is_store: bool = False) -> Access:
        shape = _shape(each)
        lanes = [lane_along(shape, axis, self._facts) for axis in range(len(shape))]
        radices = [ONE, *map(Polynomial.of, (self._parts, *shape))]
        offset = self._starts[each] + ravel([self._program, part, *lanes], radices)

        return partial_access(self._dtypes[each], offset, shape, is_store)


def _shape(each: Carried) -> Shape:
    return tuple(size or 1 for size in each.value.shape or ())


def _lined_up(peak: Carried, total: Carried) -> str:
    """A product with the weight ``w``, whose rows are its first axis, as the total's are."""
    ranks = len(_shape(peak)), len(_shape(total))

    return {(1, 2): " * w[:, None]", (2, 1): " * tl.sum(w, 1)"}.get(ranks, " * w")
