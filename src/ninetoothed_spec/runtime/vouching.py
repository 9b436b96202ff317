"""Checks for the premises that ``reading.py`` finds out call by call, and no guard has.

With them a program can be offered to another call of its typing, without the passes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ninetoothed_spec.arith.formula import call as operation
from ninetoothed_spec.compiler import checks
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.program import Check
from ninetoothed_spec.guards.formulas import last_of, uniform_formulas
from ninetoothed_spec.guards.premises import Premises
from ninetoothed_spec.guards.width import Widths, wrapping_numerators
from ninetoothed_spec.ir.expr import Expr, walk
from ninetoothed_spec.ir.signature import NUMBERS
from ninetoothed_spec.runtime.reading import Live, wide_for
from ninetoothed_spec.runtime.selection import Variants


def fast_path_guard(variants: Variants, call: Call, premises: Premises) -> Iterator[Check]:
    live, width = variants.live(call.values), premises.widths.index

    for name, value, _ in premises.constants:
        if name in variants.freeable:
            yield Check(f"{call.signature.spell(name)} == {value}", operation("==", name, value))

    yield from width_guard(variants, live, call, premises)
    yield narrow(wrapping_numerators(variants.kernel, width), premises, "the numerators")

    if width == 64 and not variants.may_widen_idly:
        others = width_guard(variants, live, call, replace(premises, widths=Widths()))
        fits = operation("&&", *(check.condition for check in others))

        yield Check("an index passes int32", operation("==", fits, 0))


def width_guard(variants: Variants, live: Live, call: Call, premises: Premises) -> Iterator[Check]:
    raw, widths = live.effects.raw & call.tensors.keys(), premises.widths

    for pointer in sorted(raw - widths.far):
        # After a cast, the application may count in bytes.
        scale = call.tensors[pointer].element_size() if live.effects.casts_pointers else 1
        reach = operation("*", operation("+", last_of(pointer), 1), scale)
        text = f"the addresses in {call.signature.spell(pointer)} fit int32"

        yield Check(text, operation(">=", 2**31, reach))

    if widths.index == 32:
        yield from narrow_tensors(call)
        yield narrow(variants.kernel.extents, premises, "the sizes and their products")
    else:
        visible = (i for i in wide_for(live, premises).indices if i not in widths.wide)

        yield narrow(visible, premises, "the indices that the application sees")


def narrow_tensors(call: Call) -> Iterator[Check]:
    numbers = [*map(last_of, call.tensors), *call.signature.with_role(*NUMBERS)]

    yield Check(
        "the offsets, sizes and strides fit int32",
        operation("&&", *(checks.fits(number, 32) for number in numbers)),
    )


def narrow(exprs: Iterable[Expr], premises: Premises, subject: str) -> Check:
    exprs, constants = list(exprs), {name: value for name, value, _ in premises.constants}
    uniforms = uniform_formulas(part for part in walk(exprs) if part.is_uniform)

    return checks.narrow(exprs, constants, subject, uniforms)
