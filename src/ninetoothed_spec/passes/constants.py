"""Makes constants of the sizes that every lane divides by, and of their strides."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ninetoothed_spec.arith.polynomial import Division, Variable
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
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
        fixed = tuple((name, call.values[name]) for name in _parameters(variant, call))

        return [fixed] * bool(fixed), ()

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        """Constants only ever take work away."""
        return []

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        fixed = (kernel.signature.parameters[name] for name, _ in facts.schedule.constants)
        dims = sorted((p.argument, p.dim) for p in fixed if p.role is Role.SIZE)
        remark = Remark(self.name, True, f"the shape recurs, so the sizes {dims} are constants")

        return kernel, [remark] * bool(dims)


@by_alignment
def _parameters(variant: Variant, call: Workload) -> list[str]:
    """Other sizes, such as a batch or a sequence length, stay free to change."""
    kernel, hint = variant.kernel, variant.facts.hint

    # A vector load shares one division among many elements.
    if not divisors_of(scalar_accesses(variant, call)):
        return []

    atoms = (atom for value in normal_forms(kernel) for atom in value.walk())
    divisors = (atom.divisor for atom in atoms if isinstance(atom, Division) and atom.level)
    names = {atom.name for d in divisors for atom in d.walk() if isinstance(atom, Variable)}
    sizes = [p for p in kernel.signature.parameters.values() if p.name in names]
    sizes = [p for p in sizes if p.role is Role.SIZE]
    fixed: set[Dim] = {(p.argument, p.dim) for p in sizes if p.argument and p.dim is not None}
    dims = fixed.union(*(group for group in hint.equal_sizes if fixed & set(group)))
    free = dims - {*hint.contiguous_dims, *hint.broadcast_dims, *(d[:2] for d in hint.dense_dims)}
    strides = (kernel.signature.find(Role.STRIDE, *dim) for dim in sorted(free))

    return [parameter.name for parameter in (*sizes, *strides) if parameter]
