"""Typed programs, whose guards check all that their code assumes beyond their typing."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ninetoothed_spec.arith.formula import Evaluation, Formula
from ninetoothed_spec.compiler.arguments import IsAligned, typed
from ninetoothed_spec.compiler.build import build
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.launches import stock_program
from ninetoothed_spec.compiler.program import Check, Program
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.guards.width import Widths
from ninetoothed_spec.passes.constexprs import floored
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime import vouching
from ninetoothed_spec.runtime.frozen.examples import Example
from ninetoothed_spec.runtime.history import Changes
from ninetoothed_spec.runtime.reading import wide_for
from ninetoothed_spec.runtime.selection import Variants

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

    premises = variant.facts.premises
    samples = [Evaluation(sample.numbers(schedule)) for sample in example.samples]

    def is_aligned(value: Formula) -> bool:
        return all(evaluate(value) % ALIGNMENT == 0 for evaluate in samples)

    guard = vouching.fast_path_guard(variants, example.call, premises)

    return _closed(program, example.call, premises.widths.index, guard, is_aligned)


def general_program(
    variants: Variants, call: Call, schedule: Schedule, number: int
) -> Program | None:
    """Stock's kernel with its corrections. Of those whose guards hold, the first is right.

    :param number: 0 for 32 bits, 1 for 64, and 2 if the application sees 64 bits too.
    """
    numbers = call.numbers(schedule)
    live = variants.live(numbers, variants.freeable)
    narrow = replace(variants.premises(call, numbers, live, Widths()), overlaps=None)
    wide, kernel = wide_for(live, narrow), floored(live.kernel, live.freed)

    # A product is slow to compile, and sees such an index only along 2 ** 31 rows or columns.
    if number == 2 and (not wide.indices or "dot" in live.kernel.flow.names):
        return None

    premises = replace(narrow, widths=(Widths(), wide.partly, wide.wholly)[number])
    program = build(kernel, premises, schedule.for_passes()).program.under(schedule)
    program = replace(program, remarks=(_NO_FAST_PATH, *program.remarks))
    old = set(live.kernel.divisions)
    numerators = (new.left for new in kernel.divisions if new.is_uniform and new not in old)
    rounds = [vouching.narrow(numerators, narrow, "the numerators")] * (number == 0)
    guard = (*vouching.width_guard(variants, live, call, premises), *rounds)

    return _closed(program, call, premises.widths.index, guard, lambda value: False)


def unchanged_program(entry: str, call: Call, schedule: Schedule) -> Program:
    """For a kernel that cannot be rewritten."""
    program = stock_program(entry, call.signature, schedule, None, _NO_FAST_PATH)

    return _closed(program, call, 32, vouching.narrow_tensors(call), lambda value: False)


def _closed(
    program: Program, call: Call, width: int, guard: Iterable[Check], is_aligned: IsAligned
) -> Program:
    program = typed(program, call.signature, width, is_aligned)

    return replace(program, guard=(*program.guard, *guard))
