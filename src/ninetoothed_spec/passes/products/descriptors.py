"""Moves a product's tiles through tensor descriptors, which need no addresses and no masks."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ninetoothed_spec.compat.features import DESCRIPTORS
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dots import dot_operands
from ninetoothed_spec.ir.flow import Kind, Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Access, Site
from ninetoothed_spec.passes.base import Options, Pass, per_variant
from ninetoothed_spec.passes.obstacles import ObstacleError
from ninetoothed_spec.passes.products.boxes import ALIGNED_BYTES, box_of
from ninetoothed_spec.passes.products.findings import Finding, is_large_product, missed
from ninetoothed_spec.passes.products.form import product_loops
from ninetoothed_spec.passes.products.independence import require_unwritten
from ninetoothed_spec.passes.products.persist import count_residents, epilogue_bytes
from ninetoothed_spec.passes.products.readable import readable
from ninetoothed_spec.passes.products.sizes import count_stages, spills, step_bytes
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant


@dataclass(frozen=True)
class Descriptors(Pass):
    name: str = "descriptors"

    field = "descriptors"

    def options(self, variant: Variant, call: Workload) -> Options:
        has_descriptors = DESCRIPTORS.is_supported and call.device.has_descriptors

        if not (has_descriptors and is_large_product(variant, call)):
            return (), ()

        if spills(variant, call):
            obstacle = "its products do not fit the registers"

            return missed(self.name, "the operands keep their pointers", obstacle, "more warps")

        found = {pointer: each.for_call(call) for pointer, each in _findings(variant).items()}
        boxes = {p: [*each.values()] for p, each in found.items() if not isinstance(each, str)}
        operands = _operands(variant.original)
        chosen = frozenset(operands & boxes.keys())
        with_all = replace(call, chosen=replace(call.chosen, descriptors=frozenset(boxes)))

        # Such a store runs beside the next tile's loop, and gains most where it would be masked.
        if count_residents(variant, with_all):
            room = call.device.shared_bytes - count_stages(variant, call) * step_bytes(variant)
            needs_of = epilogue_bytes(variant.kernel, variant.facts)

            for store in (each[0] for p, each in boxes.items() if p not in operands):
                itemsize = variant.facts.premises.dtype(store.pointer).itemsize
                size = math.prod(store.shape or ()) * itemsize
                others = (n for p, n in needs_of.items() if p not in {*chosen, store.pointer})

                if store.terms and size + max(others, default=0) < room:
                    chosen, room = chosen | {store.pointer}, room - size

        needs = f"a rectangular tile, rows aligned to {ALIGNED_BYTES} bytes, and a fill of 0"
        parameters = variant.kernel.signature.parameters

        return [chosen] * bool(chosen), [
            Remark(self.name, False, f"`{parameters[p].label}` keeps its pointers: {why}", needs)
            for p, why in found.items()
            if isinstance(why, str) and p in operands
        ]

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if not facts.schedule.descriptors or not product_loops(kernel):
            return kernel, []

        kernel, boxed = readable(kernel, facts), dict[Site, Access]()

        for pointer in sorted(facts.schedule.descriptors):
            boxed |= _boxed(kernel, pointer, facts)

        return kernel.rewrite(lambda site: boxed.get(site, site)), [
            Remark(self.name, True, f"{access.description} goes through a tensor descriptor")
            for access in boxed.values()
        ]


def _operands(kernel: Kernel) -> set[str]:
    return {load.pointer for loop in product_loops(kernel) for load in dot_operands(loop)}


@per_variant
def _findings(variant: Variant) -> dict[str, Finding[dict[Site, Access]]]:
    kernel = readable(variant.received["descriptors"], variant.facts)
    stores = {a.pointer for a in kernel.accesses if a.is_store and not a.is_buffer}

    return {
        pointer: Finding(functools.partial(_boxed, kernel, pointer), variant.facts, kernel)
        for pointer in sorted(_operands(kernel) | stores)
    }


def _boxed(kernel: Kernel, pointer: str, facts: Facts) -> dict[Site, Access]:
    """A descriptor's accesses are not ordered with any other, so none may depend on them."""
    own = [v for v in kernel.flow.touches if v.access and v.access.pointer == pointer]

    if kernel.rebinds:
        raise ObstacleError("a tensor is jagged, or a parameter is assigned to")

    if pointer in _operands(kernel):
        require_unwritten([pointer], kernel, facts)
    else:
        _require_lone_store(own, kernel, facts)

    if not all(map(_fills_with_zero, own)):
        raise ObstacleError("its `other` is not 0")

    accesses = dict.fromkeys(value.access for value in own if value.access)

    return {access: replace(access, box=box_of(access, facts)) for access in accesses}


def _require_lone_store(own: list[Value], kernel: Kernel, facts: Facts) -> None:
    match own:
        case [store] if store.access and store.step and not store.step.parent:
            others = [value.access for value in kernel.flow.touches if value is not store]

            if store.operands[0].shape == store.shape and None not in others:
                for other in dict.fromkeys(access.pointer for access in others if access):
                    facts.require_apart(store.access.pointer, other, None)

                return

    raise ObstacleError("it is not stored to once, with a whole tile")


def _fills_with_zero(value: Value) -> bool:
    assert value.access
    fill = value.operands[0]
    is_zero = fill.kind is Kind.CONSTANT and not fill.constant

    return value.access.is_store or not value.access.terms or is_zero
