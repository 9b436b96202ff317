"""Removes each mask term that is proved true."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ninetoothed_spec.arith.prover import Prover
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Access, Block, Bound, Term, rewrite_sites
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Divisible(Pass):
    name: str = "divisible"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        result = replace(kernel, body=prune_masks(kernel.body, facts.prover))
        remarks = []

        for before, after in zip(kernel.accesses, result.accesses):
            subject, left = after.description, len(after.terms)

            if not left:
                remarks.append(Remark(self.name, True, f"{subject} needs no mask"))

                continue

            if left < len(before.terms):
                reason = f"the mask of {subject} is down to {left} term{'s' * (left > 1)}"
                remarks.append(Remark(self.name, True, reason))

            remarks.append(
                Remark(self.name, False, f"{subject} keeps a mask", _needs(after, kernel, facts))
            )

        return result, remarks


def prune_masks(block: Block, prover: Prover) -> Block:
    return rewrite_sites(
        block, lambda site: pruned(site, prover) if isinstance(site, Access) else site
    )


def pruned(access: Access, prover: Prover) -> Access:
    kept: list[Term] = []
    known = prover

    for term in access.terms:
        if not isinstance(term, Bound):
            kept.append(term)
        elif not term.slack.is_plainly_nonnegative():
            if not (prover.nonnegative(term.slack) or known.nonnegative(term.slack)):
                kept.append(term)

            # A term that is dropped still serves as a lemma for those after it.
            known = known.assuming(term.slack)

    # In a chain, a later term means nothing without the earlier ones.
    for term in [] if access.is_chained else list(kept):
        others = [t.slack for t in kept if t is not term and isinstance(t, Bound)]

        if others and isinstance(term, Bound) and prover.assuming(*others).nonnegative(term.slack):
            kept.remove(term)

    return replace(access, terms=tuple(kept))


def _needs(access: Access, kernel: Kernel, facts: Facts) -> str:
    bounds = [term for term in access.terms if isinstance(term, Bound)]

    if len(bounds) < len(access.terms):
        return "an index whose range is known"

    if any(not bound.sides()[1] for bound in bounds):
        return "no padding, and no index that starts below 0"

    tiles = (tile for argument, *tile in kernel.tiles if argument == access.argument)

    if any(facts.lower(lanes) != facts.lower(size) for lanes, size in tiles):
        return "a tile whose size is a power of two (exact_innermost_sizes)"

    if not facts.hint.has_divisible_tiles:
        return "sizes that the tiles divide (has_divisible_tiles)"

    return "an index that stays within the tensor"
