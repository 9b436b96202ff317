"""Makes constants of the sizes that every lane divides by, or that hide a row's alignment."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import ONE, Division, Polynomial, Variable
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.hint import Dim
from ninetoothed_spec.ir.kernel import Kernel, normal_forms
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.vectors import by_alignment, divisors_of, scalar_accesses
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant


@dataclass(frozen=True)
class Constants(Pass):
    """The facts state the schedule's constants, so the other passes do the rewriting."""

    name: str = "constants"

    field = "constants"

    def options(self, variant: Variant, call: Workload) -> Options:
        wanted = _parameters(variant, call)
        fixed = tuple((name, call.values[name]) for name in wanted if name not in call.changing)
        spelt = (variant.kernel.signature.spell(name) for name in wanted if name in call.changing)
        reasons = (f"`{size}` keeps changing, so it is no constant" for size in spelt)

        return [fixed] * bool(fixed), [Remark(self.name, False, reason) for reason in reasons]

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        """Constants only ever take work away."""
        return []

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        fixed = (kernel.signature.parameters[name] for name, _ in facts.schedule.constants)
        dims = sorted((p.argument, p.dim) for p in fixed if p.role is Role.SIZE)
        remark = Remark(self.name, True, f"the shape recurs, so the sizes {dims} are constants")

        return kernel, [remark] * bool(dims)


def _parameters(variant: Variant, call: Workload) -> list[str]:
    """Other sizes, such as a batch or a sequence length, stay free to change."""
    kernel, hint = variant.kernel, variant.facts.hint

    names = {*_divisors(variant, call), *_row_lengths(variant, call)}
    sizes = [p for p in kernel.signature.parameters.values() if p.name in names]
    sizes = [p for p in sizes if p.role is Role.SIZE]
    fixed: set[Dim] = {(p.argument, p.dim) for p in sizes if p.argument and p.dim is not None}
    dims = fixed.union(*(group for group in hint.equal_sizes if fixed & set(group)))
    free = dims - {*hint.contiguous_dims, *hint.broadcast_dims, *(d[:2] for d in hint.dense_dims)}
    strides = (kernel.signature.find(Role.STRIDE, *dim) for dim in sorted(free))

    return [parameter.name for parameter in (*sizes, *strides) if parameter]


@by_alignment
def _divisors(variant: Variant, call: Workload) -> set[str]:
    # A vector load shares one division among many elements. A reordered K divides in each step.
    if not (variant.facts.schedule.depth or divisors_of(scalar_accesses(variant, call))):
        return set()

    atoms = (atom for value in normal_forms(variant.kernel) for atom in value.walk())

    return _names(atom.divisor for atom in atoms if isinstance(atom, Division) and atom.level)


def _row_lengths(variant: Variant, call: Workload) -> set[str]:
    """Triton sees that 16 divides a parameter, but not that 2, 4 or 8 does."""
    facts, lengths = variant.facts, []
    tensors = {access.argument for access in variant.original.accesses}

    for tensor in tensors if facts.schedule.moves_rows else ():
        sizes, run = dict(enumerate(facts.sizes[tensor])), ONE

        # The fastest dims, up to the first that makes a run of them even.
        while (dim := next((d for d in sizes if facts.stride(tensor, d) == run), None)) is not None:
            run *= sizes.pop(dim)

            if (length := run.evaluate(call.values)) % 2 == 0:
                lengths += [run] * bool(sizes and length % ALIGNMENT)

                break

    return _names(lengths)


def _names(values: Iterable[Polynomial]) -> set[str]:
    return {atom.name for value in values for atom in value.walk() if isinstance(atom, Variable)}
