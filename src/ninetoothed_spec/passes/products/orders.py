"""Finds the dim that should be contiguous in each operand of a product."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.flow import Value
from ninetoothed_spec.ir.lower import CounterVariable
from ninetoothed_spec.ir.statements import Access
from ninetoothed_spec.passes.products.form import dots_of
from ninetoothed_spec.passes.products.reorder import find_depths, long_digits
from ninetoothed_spec.passes.products.sizes import has_flattened_depth
from ninetoothed_spec.passes.sites import coordinates_of
from ninetoothed_spec.passes.vectors import divisors_of, is_vectorized

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

_VECTOR = 8
"""A digit that this does not divide is loaded element by element, in any order."""


def wanted_dims(variant: Variant, call: Workload) -> dict[str, int]:
    """By pointer, the dim along K, for operands that lose much in another order."""
    is_flattened = has_flattened_depth(variant)

    if "reorder" not in variant.received or (is_flattened and not call.may_regroup):
        return {}

    if isinstance(found := find_depths(variant, call), str):
        return {}

    digits = long_digits(found, call)

    if not digits or (is_flattened and found.radices[digits[0]].evaluate(call.values) % _VECTOR):
        return {}

    dims, digit = dict[str, int](), found.digits[digits[0]]

    for value, load in found.loads.items():
        assert value.access is not None
        is_gathered = divisors_of([value.access]) and not is_vectorized(value.access, call.values)
        dots = (dot for dot in dots_of(found.loop) if _takes(dot, value))
        is_due = is_flattened or is_gathered or any(_is_rigid(d, load, variant, call) for d in dots)

        if is_due and (digit not in coordinates_of(load) or has_gaps(coordinates_of(load), call)):
            return {}

        dims |= {load.pointer: coordinates_of(load).index(digit)} if is_due else {}

    return dims


def _takes(dot: Value, load: Value) -> bool:
    return any(load in (each, *each.operands * each.calls("trans")) for each in dot.operands[:2])


def _is_rigid(dot: Value, load: Access, variant: Variant, call: Workload) -> bool:
    """Tensor cores read only 16-bit operands in either order."""
    itemsize = variant.facts.premises.dtype(load.pointer).itemsize
    precision, allows = (dot.options.get(name) for name in ("input_precision", "allow_tf32"))
    is_tf32 = (precision is None or precision.constant == "tf32") and not (
        allows and allows.constant is False
    )

    return call.device.has_descriptors and (itemsize == 1 or (itemsize == 4 and is_tf32))


def has_gaps(coordinates: Iterable[Polynomial | None], call: Workload) -> bool:
    """Whether a load steps over elements, which a copy then must not read."""

    def skips(index: Polynomial) -> bool:
        reach, spans = 0, []

        for atom in (atom for atom in index.atoms() if atom.level):
            factor, upper = index.split(atom)[0], atom.upper
            pace = evaluate(atom.counter.step, call.values) if type(atom) is CounterVariable else 1

            if factor.level or pace not in (1, -1):
                return True

            last = 1 if upper is None or upper.level else upper.evaluate(call.values)
            spans += [(abs(factor.evaluate(call.values)), last)] * (last > 0)

        for step, last in sorted(spans):
            if step > reach + 1:
                return True

            reach += step * last

        return False

    return any(map(skips, filter(None, coordinates)))
