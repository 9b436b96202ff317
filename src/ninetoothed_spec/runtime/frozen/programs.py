"""Typed programs, whose guards check all that their code assumes beyond their typing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ninetoothed_spec.arith.formula import Evaluation, Formula
from ninetoothed_spec.arith.formula import call as operation
from ninetoothed_spec.compiler import checks
from ninetoothed_spec.compiler.arguments import IsAligned, typed
from ninetoothed_spec.compiler.build import build, stock_program
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.program import Check, Program
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.formulas import last_of, uniform_formulas
from ninetoothed_spec.guards.premises import Premises
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.guards.width import Widths, wrapping_numerators
from ninetoothed_spec.ir.expr import Expr, walk
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.passes.constexprs import floored
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.frozen.examples import Example
from ninetoothed_spec.runtime.history import Changes
from ninetoothed_spec.runtime.selection import Live, Variants, wide_for

_NO_FAST_PATH = Remark(
    "guard",
    False,
    "the kernel is frozen, and no fast path's guard holds",
    "a call like this one before `freeze()`",
)


def fast_program(variants: Variants, example: Example, schedule: Schedule) -> Program | None:
    changes = Changes(example.changing, example.changing, is_example=True)
    program, variant = variants.select(example.call, schedule, True, changes)

    if variant is None or not program.hit:
        return None

    premises, live = variant.facts.premises, variants.live(example.call.values)
    samples = [Evaluation(sample.numbers(schedule)) for sample in example.samples]

    def is_aligned(value: Formula) -> bool:
        return all(evaluate(value) % ALIGNMENT == 0 for evaluate in samples)

    numerators = wrapping_numerators(variants.kernel, premises.widths.index)
    guard = [
        *_width_guard(variants, live, example.call, premises),
        _narrow(numerators, premises, "the numerators"),
    ]

    if premises.widths.index == 64 and not variants.may_widen_idly:
        narrow = _width_guard(variants, live, example.call, replace(premises, widths=Widths()))
        fits = operation("&&", *(check.condition for check in narrow))
        guard.append(Check("an index passes int32", operation("==", fits, 0)))

    return _closed(program, variants, example.call, premises, guard, is_aligned)


def general_programs(variants: Variants, call: Call, schedule: Schedule) -> Iterator[Program]:
    """Stock's kernel with its corrections. The first of them whose guard holds is right."""
    numbers = call.numbers(schedule)
    live = variants.live(numbers, variants.freeable)
    narrow = replace(variants.premises(call, numbers, live, Widths()), overlaps=None)
    wide, kernel = wide_for(live, narrow), floored(live.kernel, live.freed)
    old = set(live.kernel.divisions)
    numerators = (new.left for new in kernel.divisions if new.is_uniform and new not in old)
    rounds = _narrow(numerators, narrow, "the numerators")

    # A product is slow to compile, and sees such an index only along 2 ** 31 rows or columns.
    widest = wide.partly if "dot" in live.kernel.flow.names else wide.wholly

    for widths in dict.fromkeys((Widths(), wide.partly, widest)):
        premises = replace(narrow, widths=widths)
        program = build(kernel, premises, schedule.for_passes()).program.under(schedule)
        program = replace(program, remarks=(_NO_FAST_PATH, *program.remarks))
        guard = (*_width_guard(variants, live, call, premises), *[rounds] * (widths.index == 32))

        yield _closed(program, variants, call, premises, guard, lambda value: False)


def unchanged_program(entry: str, call: Call, schedule: Schedule) -> Program:
    """For a kernel that cannot be rewritten."""
    program = stock_program(entry, call.signature, schedule, None, _NO_FAST_PATH)
    program = typed(program, call.signature, 32, lambda value: False)

    return replace(program, guard=(*program.guard, *_narrow_tensors(call)))


def _closed(
    program: Program,
    variants: Variants,
    call: Call,
    premises: Premises,
    guard: Iterable[Check],
    is_aligned: IsAligned,
) -> Program:
    fixed = (
        Check(f"{call.signature.spell(name)} == {value}", operation("==", name, value))
        for name, value, _ in premises.constants
        if name in variants.freeable
    )
    program = typed(program, call.signature, premises.widths.index, is_aligned)

    return replace(program, guard=(*fixed, *program.guard, *guard))


def _width_guard(variants: Variants, live: Live, call: Call, premises: Premises) -> Iterator[Check]:
    """What ``selection.py`` finds out call by call."""
    raw, widths = live.effects.raw & call.tensors.keys(), premises.widths

    for pointer in sorted(raw - widths.far):
        # After a cast, the application may count in bytes.
        scale = call.tensors[pointer].element_size() if live.effects.casts_pointers else 1
        reach = operation("*", operation("+", last_of(pointer), 1), scale)
        text = f"the addresses in {call.signature.spell(pointer)} fit int32"

        yield Check(text, operation(">=", 2**31, reach))

    if widths.index == 32:
        yield from _narrow_tensors(call)
        yield _narrow(variants.kernel.extents, premises, "the sizes and their products")
    else:
        visible = (i for i in wide_for(live, premises).indices if i not in widths.wide)

        yield _narrow(visible, premises, "the indices that the application sees")


def _narrow_tensors(call: Call) -> Iterator[Check]:
    roles, parameters = (Role.SIZE, Role.STRIDE, Role.DERIVED), call.signature.parameters
    numbers = [*map(last_of, call.tensors), *(n for n, p in parameters.items() if p.role in roles)]

    yield Check(
        "the offsets, sizes and strides fit int32",
        operation("&&", *(checks.fits(number, 32) for number in numbers)),
    )


def _narrow(exprs: Iterable[Expr], premises: Premises, subject: str) -> Check:
    exprs, constants = list(exprs), {name: value for name, value, _ in premises.constants}
    uniforms = uniform_formulas(part for part in walk(exprs) if part.is_uniform)

    return checks.narrow(exprs, constants, subject, uniforms)
