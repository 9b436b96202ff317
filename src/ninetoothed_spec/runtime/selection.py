"""Finds the hint of a call, and the program that suits it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

from ninetoothed_spec.compiler.build import Variant, build
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.choose import first_options, scheduled
from ninetoothed_spec.compiler.device import current_device
from ninetoothed_spec.compiler.launches import stock_program
from ninetoothed_spec.compiler.program import Program
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.formulas import PROGRAMS
from ninetoothed_spec.guards.predicates import Apart, first_broken
from ninetoothed_spec.guards.premises import Premises
from ninetoothed_spec.guards.width import Ranges, Widths
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.memory import last_offset, tensors_among
from ninetoothed_spec.mode import TooWideError
from ninetoothed_spec.passes import constexprs
from ninetoothed_spec.passes.constants import Constants
from ninetoothed_spec.passes.padding import Padding, after_copies
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.history import Changes
from ninetoothed_spec.runtime.reading import CallReader, Live, wide_for, widths_of

MAX_HINTS = 64
"""Inferred hints per kernel. Further layouts share one variant that assumes no layout."""

MAX_VARIANTS = 1024
"""Variants kept per kernel, over all premises and schedules. The oldest is dropped."""

MAX_CONSTANT_SHAPES = 64
"""Sets of constant sizes per kernel. Further shapes keep the symbolic variant."""

CALLS_BEFORE_CONSTANTS = 2
"""A layout's next call is worth a compilation of its own."""

_BROKEN = "the call breaks the guard"

Found = tuple[Program, Variant | None]
"""A program, and the variant that it was written from unless it is stock's or was stored."""


def as_stock(
    name: str, call: Call, schedule: Schedule, hint: TilingHint | None, remark: Remark
) -> Program:
    """For a kernel that cannot be rewritten, an error is the only way not to be wrong."""
    tensors = tensors_among(call.values, call.values, with_meta=True)

    for pointer in (pointer for pointer, t in tensors.items() if last_offset(t) >= 2**31):
        if call.programs(schedule) > 0:
            raise TooWideError(
                f"`{call.signature.parameters[pointer].argument}` needs 64-bit indices, and the "
                f"kernel cannot be given them: {remark.reason}."
            )

    return stock_program(name, call.signature, schedule, hint, remark)


class Variants(CallReader):
    """Those of one kernel.

    :param may_regroup: As in a workload.
    """

    def __init__(self, kernel: Kernel, hint: TilingHint | None, may_regroup: bool) -> None:
        super().__init__(kernel, hint)
        self._may_regroup = may_regroup
        self._hints: set[TilingHint] = set()
        self._shapes: set[Hashable] = set()
        self._constants: Recent[Hashable, tuple[tuple[str, int], ...]] = Recent(MAX_CONSTANT_SHAPES)
        self._layout_names = kernel.signature.with_role(Role.SIZE, Role.STRIDE)
        self._built: Recent[Hashable, Variant] = Recent(MAX_VARIANTS)
        self._latest: Recent[Hashable, Variant] = Recent(MAX_HINTS)

    def select(
        self,
        call: Call,
        schedule: Schedule,
        recurs: bool,
        changes: Changes,
        through: Callable[[Live, Premises, bool, Callable[[], Found]], Found] | None = None,
    ) -> Found:
        """:param schedule: The tuner's part of it.
        :param recurs: Whether the layout is worth constant sizes.
        :param through: May stand in for the passes. It is told whether they have run for the
            premises, and is given the function that runs them.
        """
        numbers = call.numbers(schedule)
        live = self._freeing(numbers, changes)

        if live.kernel.obstacle or numbers[PROGRAMS] <= 0:
            reason = live.kernel.obstacle or "the grid is empty, so nothing runs"

            return self.fall_back(call, schedule, reason)

        ranges = Ranges(self.kernel, numbers, numbers[PROGRAMS])
        premises = self.premises(call, numbers, live, widths_of(call, numbers, ranges, live))
        (hint, remarks), widths = self._hint(numbers, premises.widths, changes), premises.widths

        if not hint.is_active():
            return self.fall_back(call, schedule, "the hint states no fact")

        if ranges.wraps(widths.index):
            return self.fall_back(
                call, schedule, "an index wraps around int32 before it is divided"
            )

        # An offset from data has no known type to be cast back to, so it is not widened idly.
        if hint.index_width not in (None, widths.index) and not (
            hint.index_width == 64 and self._shows_data_offsets
        ):
            if widths.far:
                return self.fall_back(call, schedule, _BROKEN, "index_width=64")

            widths = Widths(hint.index_width)

        if changes.is_example and widths.index == 64:
            widths = wide_for(live, premises).partly

        premises = replace(premises, hint=hint, widths=widths)

        def specialize() -> Found:
            workload = Workload(
                *(
                    numbers,
                    schedule.num_warps,
                    self.is_large(call),
                    schedule.tiles,
                    self._may_regroup,
                ),
                *(schedule.num_stages, current_device()),
                changing=changes.changing,
            )
            may_recur = recurs if self._given is None and not remarks else None
            program, variant = self._specialize(
                call, live, premises, schedule, workload, may_recur, changes
            )
            freed = live.freed if program.hit else frozenset()
            notes = constexprs.remarks_on(self.kernel, self.freeable, freed)
            guard = (*program.guard, *live.guard * program.hit)

            return replace(program, guard=guard).noting(*remarks, *notes), variant

        is_built = (live.decisions, premises, schedule.for_passes()) in self._built

        return through(live, premises, is_built, specialize) if through else specialize()

    def fall_back(
        self, call: Call, schedule: Schedule, reason: str, needs: str | None = None
    ) -> Found:
        """The stock kernel, with the corrections that this call needs."""
        numbers, remark = call.numbers(schedule), Remark("guard", False, reason, needs)
        live, name = self.live(numbers), self.kernel.name

        if numbers[PROGRAMS] <= 0 or live.kernel.obstacle:
            return as_stock(name, call, schedule, self._given, remark), None

        ranges = Ranges(self.kernel, numbers, numbers[PROGRAMS])
        premises = self.premises(call, numbers, live, widths_of(call, numbers, ranges, live))
        variant = self._build(live, premises, schedule)

        if ranges.wraps(premises.widths.index) or variant.program.first_broken(numbers):
            variant = self._build(live, replace(premises, overlaps=None), schedule)

        if not variant.remarks:
            stock = stock_program(name, call.signature, schedule, self._given, remark)

            # That it needs no barrier may rest on a proof.
            return replace(stock, guard=variant.program.guard), None

        program, remarks = variant.program.under(schedule), (remark, *variant.remarks)

        return replace(program, hint=self._given or TilingHint(), remarks=remarks), variant

    def keep_constants(self, program: Program) -> None:
        """Other layouts with the same sizes then take them at once."""
        if program.schedule.constants:
            self._shapes.add(self._sizes_among(program.schedule))

    def _specialize(
        self,
        call: Call,
        live: Live,
        premises: Premises,
        schedule: Schedule,
        workload: Workload,
        recurs: bool | None,
        changes: Changes,
    ) -> Found:
        """:param recurs: ``None`` if the sizes are to stay symbolic."""
        plain, spell = self._build(live, premises, schedule), self.kernel.signature.spell

        if broken := first_broken(plain.predicates, workload.values):
            return self.fall_back(call, schedule, _BROKEN, broken.text(spell))

        if self._given is not None and not self._given.disjoint_outputs:
            return plain.program.under(schedule), plain

        padded, remarks = first_options([Padding()], plain, workload)

        if padded.copies:
            after = after_copies(plain, padded, workload)
            inner = replace(premises, hint=self._hint(after.values, premises.widths, changes)[0])
            found = self._refine(live, self._build(live, inner, padded), schedule, after, recurs)

            # That the copies need no wider indices is part of the guard.
            if found and not found[0].first_broken(workload.values):
                return found[0].noting(*remarks), found[1]

            reason = "an operand overlaps an output, or its copy has no fast path"
            remarks.append(Remark("padding", False, reason, "disjoint_outputs"))

        if (found := self._refine(live, plain, schedule, workload, recurs)) is None:
            return self.fall_back(call, schedule, _BROKEN, "disjoint_outputs")

        return found[0].noting(*remarks), found[1]

    def _refine(
        self, live: Live, plain: Variant, tuned: Schedule, call: Workload, recurs: bool | None
    ) -> Found | None:
        """The scheduled variant, with constant sizes if that is due, as far as the guards hold.

        ``None`` if the call breaks the user's promise that outputs are apart.
        """
        rebuild = functools.partial(self._build, live, plain.facts.premises)
        sizes = (live.decisions, live.freed, call.changing)
        layout = (*sizes, *(call.values[name] for name in self._layout_names))

        # Each of a tuner's candidates would otherwise be built twice.
        if recurs and "constants" not in tuned.without and (known := self._constants.get(layout)):
            again = rebuild(replace(plain.facts.schedule, constants=known))

            if not first_broken(again.predicates, call.values):
                return self._refine(live, again, tuned, call, None)

        variant, remarks = scheduled(plain, rebuild, call)
        guard = variant.predicates if variant is not plain else ()
        is_provisional = False

        # What a layout lacks says more than where this call's tensors lie.
        if broken := first_broken(sorted(guard, key=lambda p: isinstance(p, Apart)), call.values):
            if self._given is not None and isinstance(broken, Apart):
                return None

            needs = broken.text(self.kernel.signature.spell)
            variant = plain
            remarks.append(Remark("schedule", False, "stock's order of accesses stays", needs))

        with_constants, misses = first_options([Constants()], variant, call)
        remarks += misses

        if (constants := with_constants.constants) and recurs is not None:
            fixed = replace(plain.facts.schedule, constants=constants)
            is_known = self._sizes_among(fixed) in self._shapes

            if not is_known and len(self._shapes) >= MAX_CONSTANT_SHAPES:
                reason = f"the kernel has constant sizes for {MAX_CONSTANT_SHAPES} shapes already"
                needs = "a kernel of its own, or `known_sizes`"
            elif not is_known and not recurs:
                reason, is_provisional = "lanes divide by, or rows step by, run-time sizes", True
                needs = f"{CALLS_BEFORE_CONSTANTS} earlier calls with this layout"
            elif broken := first_broken(rebuild(fixed).predicates, call.values):
                reason = "the variant with constant sizes does not apply"
                needs = broken.text(self.kernel.signature.spell)
            else:
                self._constants[layout] = constants

                return self._refine(live, rebuild(fixed), tuned, call, None)

            remarks.append(Remark("constants", False, reason, needs))

        program = replace(variant.program.under(tuned), is_provisional=is_provisional)

        return program.noting(*remarks), variant

    def _sizes_among(self, schedule: Schedule) -> Hashable:
        parameters = self.kernel.signature.parameters

        return frozenset(
            pair for pair in schedule.constants if parameters[pair[0]].role is Role.SIZE
        )

    def _hint(
        self, numbers: Mapping[str, Any], widths: Widths, changes: Changes
    ) -> tuple[TilingHint, tuple[Remark, ...]]:
        if self._given is not None:
            return self._given, ()

        hint = self.inferred(numbers, widths.index)

        # The calls that it stands for may well be aligned.
        if changes.is_example:
            parameters = (self.kernel.signature.parameters[name] for name in changes.changing)
            free = {(p.argument, p.dim) for p in parameters if p.role is Role.SIZE}
            steady = [dims for dims in hint.unaligned_dims if free.isdisjoint(dims)]

            return replace(hint, unaligned_dims=steady), ()

        if hint in self._hints or len(self._hints) < MAX_HINTS:
            self._hints.add(hint)

            return hint, ()

        reason = (
            f"the kernel has met {MAX_HINTS} layouts already, so this one is not specialized on"
        )

        return TilingHint(index_width=widths.index), (
            Remark("limit", False, reason, "a kernel of its own"),
        )

    def _build(self, live: Live, premises: Premises, schedule: Schedule) -> Variant:
        key = (live.decisions, premises, schedule := schedule.for_passes())

        if (variant := self._built.get(key)) is None:
            like = self._latest.get(key[:2])
            variant = self._built[key] = build(live.kernel, premises, schedule, like)

        self._latest[key[:2]] = variant

        return variant
