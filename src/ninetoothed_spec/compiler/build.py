"""Runs the passes. What comes out depends on the kernel, premises and schedule alone."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from ninetoothed_spec.arith.formula import parameters_of
from ninetoothed_spec.arith.prover import MAX_STEPS
from ninetoothed_spec.codegen.stores import with_full_stores
from ninetoothed_spec.codegen.write import Writer, Written
from ninetoothed_spec.compat import dialect
from ninetoothed_spec.compiler.launches import as_argument
from ninetoothed_spec.compiler.naming import name_of
from ninetoothed_spec.compiler.program import (
    Argument,
    Check,
    Launch,
    Program,
)
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.guards.formulas import PROGRAMS, formula_of
from ninetoothed_spec.guards.predicates import Apart, Predicate
from ninetoothed_spec.guards.premises import Premises
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lanewise import lanewise_obstacle
from ninetoothed_spec.passes import pipeline
from ninetoothed_spec.passes.addresses import widen_addresses
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.passes.contiguous import Contiguous
from ninetoothed_spec.passes.lattice import Lattice, NoLatticeError, find_lattice
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True, eq=False)
class Variant:
    """A program, with the IR that it was written from.

    :param original: The kernel before the passes.
    :param kernel: The kernel that was written.
    :param launches: One for each of the kernel's launches.
    :param guard: What it needs, beside ``facts.spacing``.
    :param received: The kernel as each pass got it, by the pass's name.
    """

    original: Kernel
    kernel: Kernel
    facts: Facts
    launches: tuple[Written, ...]
    guard: tuple[Predicate, ...]
    remarks: tuple[Remark, ...]
    received: Mapping[str, Kernel] = field(default_factory=dict)
    checkpoints: Mapping[str, Checkpoint] = field(default_factory=dict)

    @property
    def written(self) -> Written:
        return self.launches[-1]

    @property
    def predicates(self) -> tuple[Predicate, ...]:
        return (*self.guard, *self.facts.spacing)

    @cached_property
    def lattice(self) -> Lattice | str | None:
        """For a lane-wise kernel, its lattice or what stands in the way of one."""
        kernel = self.received.get("retile", self.original)

        if lanewise_obstacle(kernel, with_indices=True):
            return None

        try:
            return find_lattice(kernel, self.facts)
        except NoLatticeError as error:
            return str(error)

    @cached_property
    def arguments(self) -> tuple[Argument, ...]:
        return tuple(as_argument(self.kernel.signature, value) for value in self.written.inputs)

    @cached_property
    def program(self) -> Program:
        kernel, facts, staging = self.kernel, self.facts, self.kernel.staging
        schedule, is_hit = facts.schedule, facts.premises.hint is not None
        checks = (Check(p.text(kernel.signature.spell), p.condition) for p in self.predicates)
        is_reordered = any(isinstance(predicate, Apart) for predicate in self.guard)
        program = Program(
            name_of(kernel, facts, self.remarks),
            is_hit,
            replace(facts.hint, disjoint_outputs=True) if is_reordered else facts.hint,
            schedule,
            tuple(map(self._launch, (*kernel.earlier, kernel), self.launches)),
            kernel.buffers,
            guard=tuple(checks),
            listing="\n\n".join(written.source for written in self.launches),
            remarks=self.remarks,
        )

        if not staging.launches:
            return program

        program = program.substituted(dict(staging.replacements))
        # A buffer is new memory, which is aligned and overlaps nothing.
        names = {buffer.name for buffer in staging.buffers}
        kept = (c for c in program.guard if names.isdisjoint(parameters_of(c.condition)))
        notes = (
            f"    # `{kernel.signature.spell(copy.pointer)}` stands for its copy, whose rows along "
            f"dim {copy.dim} are aligned.\n"
            for copy in schedule.copies
        )

        return replace(
            program,
            buffers=(*staging.buffers, *program.buffers),
            launches=(*staging.launches, *program.launches),
            guard=(*staging.guard, *kept),
            listing="".join([program.listing or "", *notes]),
        )

    def _launch(self, kernel: Kernel, written: Written) -> Launch:
        schedule = self.facts.schedule
        own_grid = kernel.grid if schedule.moves_programs else None
        grid = formula_of(own_grid.value) if isinstance(own_grid, Normal) else PROGRAMS
        arguments = tuple(as_argument(kernel.signature, value) for value in written.inputs)

        return Launch(
            written.definition,
            kernel.name,
            (kernel.turns and kernel.turns.residents) or grid,
            arguments,
            schedule.num_warps,
            schedule.num_stages,
        )


class Checkpoint(NamedTuple):
    """A build as it stands before a pass. Its facts are never added to."""

    kernel: Kernel
    facts: Facts
    remarks: tuple[Remark, ...]


def build(
    kernel: Kernel, premises: Premises, schedule: Schedule, like: Variant | None = None
) -> Variant:
    """:param kernel: Without the branches that the call's constants rule out.
    :param like: A variant of the same kernel and premises. It only saves running some passes.
    """
    steps = pipeline.passes_for(premises, schedule)
    done = pipeline.count_shared(steps, schedule, like.facts.schedule) if like else 0
    names = [step.name for step in steps[:done]]

    if like and done:
        original, (kernel, facts, remarks) = like.original, like.checkpoints[steps[done].name]
        received = {name: like.received[name] for name in names}
        checkpoints = {name: each for name, each in like.checkpoints.items() if name in names}
    else:
        original = kernel = widen_addresses(kernel, premises.widths.far)
        facts, remarks, received, checkpoints = Facts(original, premises, schedule), (), {}, {}

    for step in steps[done:]:
        if step.name in pipeline.CHECKPOINTS:
            checkpoints[step.name] = Checkpoint(kernel, facts, remarks)
            facts = facts.trial()
            facts.schedule = schedule

        received[step.name] = kernel
        kernel, made = _run(step, kernel, facts)
        remarks += tuple(made)

    variant = _finished(original, kernel, facts, list(remarks))

    return replace(variant, received=received, checkpoints=checkpoints)


def _finished(original: Kernel, kernel: Kernel, facts: Facts, remarks: list[Remark]) -> Variant:
    premises, schedule = facts.premises, facts.schedule

    if premises.hint is None:
        return _corrected_stock(original, kernel, facts, remarks)

    if abandoned := facts.prover.effort.abandoned:
        reason = f"{abandoned} proofs were given up after {MAX_STEPS} steps"
        remarks.append(Remark("prover", False, reason, "a simpler arrangement"))

    written = _write(kernel, facts)
    total = len(original.signature.parameters)
    reason = f"the kernel takes {len(written[-1].inputs)} parameters instead of {total}"
    remarks.append(Remark("cleanup", True, reason))
    remarks += (Remark(name, False, "it is switched off") for name in sorted(schedule.without))
    guards = (facts.guard(each, premises.widths.index) for each in (*kernel.earlier, kernel))
    guard = tuple(dict.fromkeys(predicate for each in guards for predicate in each))

    return Variant(original, kernel, facts, written, guard, tuple(dict.fromkeys(remarks)))


def _run(step: Pass, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
    """On each of the kernel's launches."""
    earlier = [step.apply(each, facts) for each in kernel.earlier]
    kernel, remarks = step.apply(kernel, facts)

    if earlier:
        kernel = replace(kernel, earlier=tuple(each for each, _ in earlier))

    return kernel, [*(remark for _, made in earlier for remark in made), *remarks]


def _corrected_stock(
    original: Kernel, kernel: Kernel, facts: Facts, remarks: list[Remark]
) -> Variant:
    premises = facts.premises
    guard: tuple[Predicate, ...] = ()

    if premises.widths.index == 64:
        remarks.append(Remark("width", True, "an index passes int32, where stock's would wrap"))

    # Only then did a barrier rest on a proof. It was made on normal forms, which must not overflow.
    if premises.overlaps is not None:
        guard = facts.guard(Contiguous().apply(original, facts)[0], premises.widths.index)

    return Variant(original, kernel, facts, _write(kernel, facts), guard, tuple(remarks))


def sources_by_pass(variant: Variant) -> Iterator[tuple[str, str]]:
    """The source after reading and after each pass, from running the passes again."""
    kernel, premises, schedule = variant.original, variant.facts.premises, variant.facts.schedule
    facts = Facts(kernel, premises, schedule)

    def source() -> str:
        return "\n\n".join(written.definition for written in _write(kernel, facts))

    yield "reading", source()

    for step in pipeline.passes_for(premises, schedule):
        kernel, _ = _run(step, kernel, facts)

        yield step.name, source()


def _write(kernel: Kernel, facts: Facts) -> tuple[Written, ...]:
    sizes = {} if facts.premises.hint is None else facts.sizes
    launches = [*kernel.earlier, kernel]

    if facts.schedule.moves_rows and not dialect.ACCESSES_ADD_AXES:
        launches = list(map(with_full_stores, launches))

    return tuple(
        Writer(each, facts.constants, sizes, facts.lower, facts.premises.widths).write()
        for each in launches
    )
