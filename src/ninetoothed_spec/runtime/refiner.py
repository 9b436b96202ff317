"""Takes a scheduled variant in place of a plain one, where the call passes its guard."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from ninetoothed_spec.guards.predicates import Apart, first_broken
from ninetoothed_spec.heuristics.scheduler import scheduled
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.choice import Attempt, Selection
from ninetoothed_spec.memory import are_spaced, gap_of
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.build import Variant


@dataclass(frozen=True)
class Refiner:
    """:param build: Gives the variant for the call's constants and index width.
    :param schedule: That of the plain variant.
    """

    build: Callable[[TilingHint, Schedule], Variant]
    attempt: Attempt
    workload: Workload
    width: int
    schedule: Schedule

    def plain(self, hint: TilingHint) -> Variant:
        return self.build(hint, self.schedule)

    def first_broken(self, variant: Variant) -> str | None:
        """Of the predicates that a layout decides."""
        guard = tuple(predicate for predicate in variant.guard if not isinstance(predicate, Apart))
        broken = first_broken(guard, self.attempt.values)

        return None if broken is None else broken.text(variant.kernel.signature.spell)

    def scheduled(self, hint: TilingHint) -> Selection:
        """:param hint: Its plain variant's guard holds."""
        plain, values = self.plain(hint), self.attempt.values
        variant = scheduled(plain, functools.partial(self.build, hint), self.workload, self.width)

        def missed(reason: str, needs: str) -> Selection:
            return Selection(
                plain, True, hint, (*plain.remarks, Remark("schedule", False, reason, needs))
            )

        if isinstance(plain.lattice, str) and variant is plain:
            return missed(
                f"stock's tiles stay, since {plain.lattice}", "tensors that are tiled alike"
            )

        if variant is not plain and (broken := self.first_broken(variant)):
            return missed("stock's order of accesses stays", broken)

        gaps = {p: gap_of(p, values) for p in variant.guard if isinstance(p, Apart)}

        for apart, gap in gaps.items():
            if not are_spaced([gap], values):
                selection = missed("stock's order of accesses stays", apart.text(str))

                return replace(selection, missed_gaps=tuple(gaps.values()))

        facts = replace(hint, disjoint_outputs=True) if gaps else hint

        return Selection(variant, True, facts, variant.remarks, tuple(gaps.values()))
