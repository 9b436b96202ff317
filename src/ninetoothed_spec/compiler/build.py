"""One specialized source, with the guard under which it may run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from ninetoothed_spec.arith.polynomial import ONE, Level, Polynomial
from ninetoothed_spec.arith.prover import MAX_STEPS
from ninetoothed_spec.arith.simplifier import varying_divisions
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.guards.predicates import Predicate
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.expr import Normal
from ninetoothed_spec.codegen.inputs import Input
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lanewise import lanewise_obstacle
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.codegen.write import Widths, Writer, Written
from ninetoothed_spec.passes import pipeline
from ninetoothed_spec.passes.addresses import widen_addresses
from ninetoothed_spec.passes.contiguous import Contiguous
from ninetoothed_spec.passes.lattice import Lattice, NoLatticeError, find_lattice
from ninetoothed_spec.passes.order import Order
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.compiler.schedule import Schedule

_SPLITS = {("tails", True), ("loops", True), ("realign", True)}


@dataclass(frozen=True, eq=False)
class Variant:
    """:param original: The kernel before the passes, without its dead branches.
    :param kernel: The kernel that was written.
    """

    name: str
    written: Written
    guard: tuple[Predicate, ...]
    remarks: tuple[Remark, ...]
    original: Kernel
    kernel: Kernel
    facts: Facts
    widths: Widths

    @cached_property
    def lattice(self) -> Lattice | str | None:
        """For a lane-wise kernel, its lattice or what stands in the way of one."""
        if lanewise_obstacle(self.original):
            return None

        try:
            return find_lattice(self.original, self.facts)
        except NoLatticeError as error:
            return str(error)

    @cached_property
    def integers(self) -> list[Input]:
        """The inputs that are sizes or strides, or are computed from them."""
        parameters = self.kernel.signature.parameters

        return [
            value
            for value in self.written.inputs
            if not isinstance(value, str) or parameters[value].role in (Role.SIZE, Role.STRIDE)
        ]

    @property
    def spacing(self) -> tuple[Predicate, ...]:
        """What the order of its accesses needs, beside ``guard``."""
        return self.facts.spacing

    @property
    def has_barriers(self) -> bool:
        return any(remark.pass_name == "order" for remark in self.remarks)

    @property
    def grid(self) -> Polynomial | None:
        """The number of programs, if it may differ from stock's."""
        grid = self.kernel.grid

        return grid.value if self.facts.schedule.walk and isinstance(grid, Normal) else None


def specialize(
    kernel: Kernel,
    hint: TilingHint,
    constants: Mapping[str, int],
    widths: Widths,
    schedule: Schedule,
) -> Variant:
    """:param kernel: Without its dead branches.
    :param hint: A resolved hint.
    :param constants: The value of each ``constexpr`` parameter that is an integer.
    """
    original = kernel = widen_addresses(kernel, widths.far)
    facts = Facts(kernel, hint, constants, schedule)
    remarks: list[Remark] = []

    for step in pipeline.PIPELINE:
        kernel, made = step.apply(kernel, facts)
        remarks += made

    if abandoned := facts.prover.effort.abandoned:
        reason = f"{abandoned} proofs were given up after {MAX_STEPS} steps"
        remarks.append(Remark("prover", False, reason, "a simpler arrangement"))

    written = Writer(kernel, constants, facts.sizes, facts.lower, widths).write()
    total = len(kernel.signature.parameters)
    reason = f"the kernel takes {len(written.inputs)} parameters instead of {total}"

    return Variant(
        _name(kernel, facts, widths, remarks),
        written,
        facts.guard(kernel, widths.index),
        tuple(dict.fromkeys([*remarks, Remark("cleanup", True, reason)])),
        original,
        kernel,
        facts,
        widths,
    )


def corrected_stock(
    kernel: Kernel, constants: Mapping[str, int], widths: Widths, schedule: Schedule | None
) -> Variant:
    """The stock kernel with the barriers and the width of indices that it needs to be right.

    :param schedule: ``None`` to assume nothing, so that there is no guard.
    """
    original = widen_addresses(kernel, widths.far)
    facts = Facts(original, TilingHint(), constants, schedule or Schedule())
    kernel, remarks = Order(trusts_facts=schedule is not None).apply(original, facts)
    # Its proofs were made on normal forms, which must not overflow.
    guard = facts.guard(Contiguous().apply(original, facts)[0], widths.index) if schedule else ()
    written = Writer(kernel, constants, {}, facts.lower, widths).write()
    name = "stock"

    if widths.index == 64:
        name = "stock_int64"
        remarks.append(Remark("width", True, "an index passes int32, where stock's would wrap"))

    return Variant(name, written, guard, tuple(remarks), original, kernel, facts, widths)


def sources_by_pass(variant: Variant) -> Iterator[tuple[str, str]]:
    """The source after reading and after each pass, from running the passes again."""
    kernel, known = variant.original, variant.facts
    facts = Facts(kernel, known.hint, known.constants, known.schedule)

    def source(kernel: Kernel) -> str:
        writer = Writer(kernel, facts.constants, facts.sizes, facts.lower, variant.widths)

        return writer.write().definition

    yield "reading", source(kernel)

    for step in pipeline.PIPELINE:
        kernel, _ = step.apply(kernel, facts)

        yield step.name, source(kernel)


def _name(kernel: Kernel, facts: Facts, widths: Widths, remarks: Sequence[Remark]) -> str:
    outcomes = {(remark.pass_name, remark.fired) for remark in remarks}
    offsets = [access.offset for access in kernel.accesses]
    is_linear = all(
        isinstance(offset, Normal)
        and all(atom.level is not Level.LANE for atom in varying_divisions(offset.value))
        for offset in offsets
    )
    has_unit_stride = any(facts.stride(*dim) == ONE for dim in facts.hint.strided_dims())
    is_contiguous = ("contiguous", False) not in outcomes or (is_linear and has_unit_stride)
    words = ["contiguous" if is_contiguous else "strided"]

    if facts.hint.broadcast_dims:
        words = ["broadcast"]

    if not any(access.terms for access in kernel.accesses):
        words.append("divisible")
    else:
        words.append("tail" if _SPLITS & outcomes else "masked")

    words += ["retiled"] * (("retile", True) in outcomes)

    return "_".join(words + ["int64"] * (widths.index == 64))
