"""Copies a product's operands into buffers whose rows are aligned and suit its tiles."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.formula import Evaluation, call, substitution
from ninetoothed_spec.compiler.program import Check, Staging
from ninetoothed_spec.compiler.schedule import Copy, Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.guards.formulas import PROGRAMS, is_defined, uniform_formulas
from ninetoothed_spec.guards.predicates import Apart
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.guards.width import Ranges
from ninetoothed_spec.ir.dots import dot_operands
from ninetoothed_spec.ir.effects import find_effects
from ninetoothed_spec.ir.expr import Counter, Expr, Lane, walk
from ninetoothed_spec.ir.flow import Kind
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.ir.statements import Access, Comparison, Index
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.copies import PITCH, copy_along, staging_of
from ninetoothed_spec.passes.products.orders import has_gaps, wanted_dims
from ninetoothed_spec.passes.products.sizes import has_flattened_depth
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

MIN_LOADED_ELEMENTS = 2**25
"""Below this, the copy's launch takes longer than the aligned loads save."""

MIN_REUSE = 4

MAX_GROWTH = 2

_GATHER_COST = 4
"""How much more a load costs whose lanes each have an address and a mask of their own."""


@dataclass(frozen=True)
class Padding(Pass):
    """The premises of a padded variant are those of the call as it is after the copies."""

    name: str = "padding"

    field = "copies"

    def options(self, variant: Variant, call: Workload) -> Options:
        kernel, remarks = variant.original, []
        copies: list[Copy] = []

        if not any(map(dot_operands, kernel.flow.loops)):
            return (), ()

        ranges = Ranges(kernel, call.values, call.values[PROGRAMS])

        loaded = _loaded(kernel, ranges, call.values[PROGRAMS])
        is_large = any(count >= MIN_LOADED_ELEMENTS // _GATHER_COST for _, count in loaded)
        wanted = wanted_dims(variant, call) if is_large else {}

        for load, count in loaded:
            sizes = [ranges.evaluate(size) or 0 for size in kernel.sizes[load.argument]]
            found = (
                kernel.signature.find(Role.STRIDE, load.argument, d) for d in range(len(sizes))
            )
            strides = [call.values[stride.name] if stride else 0 for stride in found]
            steps = (stride for size, stride in zip(sizes, strides) if size > 1)
            is_aligned = call.values[load.pointer] % 16 == 0 and all(
                step == 1 or step % ALIGNMENT == 0 for step in steps
            )
            own = max(range(len(sizes)), key=lambda d: (strides[d] == 1, sizes[d]))
            dim = wanted.get(load.pointer, own)

            if not all(sizes) or min(strides) != 1 or (is_aligned and dim == own):
                continue

            # The operands of a convolution gain only together.
            if load.pointer in wanted and has_flattened_depth(variant):
                count = max(count * _GATHER_COST, MIN_LOADED_ELEMENTS)
            elif load.pointer not in wanted and len(sizes) not in (2, 3):
                continue

            plain = copy_along(load.pointer, dim, sizes, strides)

            if count < MIN_LOADED_ELEMENTS or plain is None:
                continue

            may_stay = load.pointer in wanted
            result = _obstacle(kernel, load) or _copy(variant, copies, plain, may_stay, call.values)

            if isinstance(result, Copy):
                staging = staging_of(kernel, result, "")
                size = Evaluation(call.values)(staging.buffers[0].count)
                indices = map(variant.facts.trial().lower, filter(None, load.coordinates))
                skips = load.pointer not in wanted and has_gaps(indices, call)
                result = _waste(load, count, sizes, size, ranges, skips) or result

            if isinstance(result, Copy):
                copies.append(result)
            else:
                reason = f"`{load.argument}` is loaded through unaligned rows, since {result}"
                remarks.append(
                    Remark(self.name, False, reason, f"strides that {ALIGNMENT} divides")
                )

        return [tuple(copies)] * bool(copies), remarks

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        """A convolution's copies stay with its order of K."""
        return [] if filled.depth else super().neighbours(tuned, filled)

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if not (copies := facts.schedule.copies):
            return kernel, []

        staging = _staged(kernel, copies, dict(facts.premises.dtypes))
        # A copy would not show what the kernel itself writes there.
        pairs = ((w, copy.pointer) for w in sorted(find_effects(kernel).writes) for copy in copies)
        apart = (Apart(facts.region(first), facts.region(second), None) for first, second in pairs)
        guard = (*staging.guard, *(Check(p.text(str), p.condition) for p in apart))
        labels = (kernel.signature.parameters[copy.pointer].label for copy in copies)

        return replace(kernel, staging=replace(staging, guard=guard)), [
            Remark(self.name, True, f"`{label}` is first copied into aligned rows")
            for label in labels
        ]


def after_copies(plain: Variant, schedule: Schedule, call: Workload) -> Workload:
    """The call as the application's launch sees it."""
    staging = _staged(plain.original, schedule.copies, dict(plain.facts.premises.dtypes))
    # A buffer is aligned, and apart from all else.
    places = {buffer.name: -(i + 1 << 48) for i, buffer in enumerate(staging.buffers)}
    evaluate = Evaluation({**call.values, **places})
    changed = {name: evaluate(value) for name, value in staging.replacements}

    return replace(call, values={**call.values, **changed})


def _staged(kernel: Kernel, copies: Sequence[Copy], dtypes: Mapping[str, str]) -> Staging:
    """The copies, and the guard that they only put zeros where the kernel would have masked."""
    parts = [staging_of(kernel, copy, dtypes[copy.pointer]) for copy in copies]
    buffers, launches, guard, replacements = (
        sum((vars(part)[field] for part in parts), ()) for field in vars(Staging())
    )
    seen = list(_seen(kernel, {copy.pointer: copy.dim for copy in copies}))
    formulas = uniform_formulas(expr for expr in seen if expr.is_uniform)
    substitute = substitution(dict(replacements))
    pairs = {formulas[e]: substitute(formulas[e]) for e in seen if e.is_uniform}
    same = (call("==", before, after) for before, after in pairs.items() if before != after)
    used = (v.name for v in kernel.flow.values if v.kind is Kind.PARAMETER and v.users)
    is_known = all(expr.is_uniform for expr in seen) and set(used).isdisjoint(dict(replacements))
    unseen = Check(
        "the copies change no size or stride that the kernel uses",
        call("&&", is_defined(formulas), *same) if is_known else 0,
    )

    return Staging(buffers, launches, (*guard, unseen), replacements)


def _loaded(kernel: Kernel, ranges: Ranges, grid: int) -> list[tuple[Access, int]]:
    """A load of each operand of a product, with how many elements the whole launch loads."""
    loaded = {}

    for loop in kernel.flow.loops:
        counter = loop.statement.counter
        steps = (counter and ranges.evaluate(counter.stop)) or 0

        for load in dot_operands(loop):
            lanes = (part for part in walk([load.offset]) if isinstance(part, Lane))
            elements = math.prod(ranges.evaluate(lane.size) or 1 for lane in lanes)
            loaded[load.pointer] = (load, grid * steps * elements)

    return list(loaded.values())


def _obstacle(kernel: Kernel, load: Access) -> str | None:
    effects, pointer = find_effects(kernel), load.pointer

    if effects.raw_writes or effects.writes_anywhere or pointer in effects.writes or kernel.rebinds:
        return "the kernel may write to it"

    return "the application reads its address" if pointer in effects.mentioned else None


def _may_grow(kernel: Kernel, copy: Copy) -> bool:
    tensor = str(kernel.signature.parameters[copy.pointer].argument)
    size = kernel.signature.find(Role.SIZE, tensor, copy.dim)
    loads = (v for v in kernel.flow.touches if v.access and v.access.pointer == copy.pointer)
    # Without an `other`, a masked lane is 0 on the interpreter and undefined on a GPU.
    fills = (value.operands[0] for value in loads)

    return (
        size is not None
        and not size.is_constexpr
        and all(fill.kind is Kind.CONSTANT and not fill.constant for fill in fills)
    )


def _copy(
    variant: Variant, earlier: list[Copy], plain: Copy, may_stay: bool, values: Mapping[str, int]
) -> Copy | str:
    """:param may_stay: Whether the copy is of use with rows that do not grow."""
    evaluate, dtypes = Evaluation(values), dict(variant.facts.premises.dtypes)
    may_grow = _may_grow(variant.original, plain) and not (
        may_stay and has_flattened_depth(variant)
    )

    for multiple in (PITCH, 2 * ALIGNMENT, ALIGNMENT) * may_grow + (1,) * may_stay:
        for copy in (
            plain._replace(multiple=multiple, is_wide=is_wide) for is_wide in (False, True)
        ):
            guard = _staged(variant.original, [*earlier, copy], dtypes).guard

            if all(evaluate(check.condition) for check in guard):
                return copy

    if not (may_grow or may_stay):
        return "its size is a constant, or its `other` is not 0"

    return "the kernel uses a size or a stride that the copy would change"


def _waste(
    load: Access, count: int, sizes: list[int], size: int, ranges: Ranges, skips: bool
) -> str | None:
    """:param size: Of the copy.
    :param skips: Whether the load steps over elements.
    """
    reaches = (ranges.of(index) if index else None for index in load.coordinates)

    if size > MAX_GROWTH * math.prod(sizes) or count < MIN_REUSE * size:
        return "a copy would cost more than it saves"

    if skips or not all(r and r.low <= 0 and r.high >= n - 1 for r, n in zip(reaches, sizes)):
        return "the kernel reads only a part of it"

    return None


def _seen(kernel: Kernel, grown: Mapping[str, int]) -> Iterator[Expr]:
    """Each use of a size or a stride, other than as the layout of a tensor that is copied.

    :param grown: The dim that grows, by pointer.
    """
    pending: list[Expr] = [kernel.grid]

    for site in dict.fromkeys(kernel.sites):
        if isinstance(site, Index):
            pending.append(site.value)
        elif isinstance(site, Access):
            pending += _seen_by(site, kernel, grown.get(site.pointer))

    done = set()

    while pending:
        if (expr := pending.pop()) in done:
            continue

        done.add(expr)

        if expr.is_uniform or expr.is_opaque:
            yield expr
        elif isinstance(expr, Counter):
            pending += (expr.start, expr.stop, expr.step)
        else:
            pending += (expr.size,) if isinstance(expr, Lane) else expr.operands


def _seen_by(access: Access, kernel: Kernel, dim: int | None) -> Iterator[Expr]:
    coordinates = [index for index in access.coordinates if index is not None]
    is_copied = dim is not None and len(coordinates) == len(access.coordinates)

    yield from coordinates if is_copied else [access.offset]

    for term in access.terms:
        assert isinstance(term, Comparison)
        is_row_end = (
            is_copied
            and dim is not None
            and term.is_upper
            and term.left is coordinates[dim]
            and term.right is kernel.sizes[access.argument][dim]
        )

        yield from (term.left,) if is_row_end else (term.left, term.right)
