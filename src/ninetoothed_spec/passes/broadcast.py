"""Loads a value once where a block repeats it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import Normal, broadcast
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lower import shape_of
from ninetoothed_spec.ir.statements import Access, Bound, Site
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Broadcast(Pass):
    name: str = "broadcast"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        def rewrite(site: Site) -> Site:
            return (
                replace(site, spreads=True) if isinstance(site, Access) and _repeats(site) else site
            )

        result = kernel.rewrite(rewrite)
        remarks = [
            Remark(self.name, True, f"dim {dim} of `{name}` has stride 0 and needs no index")
            for name, dim in sorted(facts.hint.broadcast_dims)
        ] + [
            Remark(self.name, True, f"{access.description} reads each address once")
            for access in result.accesses
            if access.spreads
        ]

        return result, remarks


def _repeats(access: Access) -> bool:
    """Whether the block has an axis along which neither address nor mask varies."""
    bounds = [term for term in access.terms if isinstance(term, Bound)]

    if (
        access.is_store
        or access.shape is None
        or not isinstance(access.offset, Normal)
        or len(bounds) < len(access.terms)
    ):
        return False

    shape = broadcast(access.offset.shape, *(shape_of(bound.slack) for bound in bounds))

    return shape != access.shape and len(shape) in (0, len(access.shape))
