"""Drops index assignments that nothing reads any more.

Sharing, hoisting and naming follow from how :mod:`ninetoothed_spec.codegen.write` prints.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.flow import Binding, Form, Kind, Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Index
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Cleanup(Pass):
    name: str = "cleanup"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        dead = unread_among(
            {s for s in kernel.flow.all_steps if _names_an_index(s, kernel)}, kernel
        )
        names = sorted({step.bindings[0].name for step in dead})

        return without_steps(kernel, dead), [
            Remark(self.name, True, f"`{name}` is no longer needed") for name in names
        ]


def unread_among(steps: set[Step], kernel: Kernel) -> set[Step]:
    """Those whose locals no other statement needs."""
    dead = set(steps)
    pending = [b for step in kernel.flow.all_steps if step not in dead for b in step.reads]
    read: set[Binding] = set()

    while pending:
        if (binding := pending.pop()) not in read:
            read.add(binding)
            pending += [*binding.merged, *(binding.step.reads if binding.step in dead else ())]
            dead.discard(binding.step)

    return dead


def without_steps(kernel: Kernel, steps: set[Step]) -> Kernel:
    if not steps:
        return kernel

    return replace(kernel, body=kernel.flow.rebuilt(lambda s, old: [old] * (s not in steps)))


def _names_an_index(step: Step, kernel: Kernel) -> bool:
    """Whether it gives a name to an index, perhaps with new axes, and does nothing else."""
    if step.form is not Form.ASSIGNMENT or len(step.bindings) != 1 or step.statement.counter:
        return False

    computed = [
        value
        for value in step.values
        if value.kind is not Kind.CONSTANT and not value.calls("getitem", "slice", "tuple")
    ]
    is_index = len(computed) == 1 and isinstance(computed[0].site, Index)

    return step.bindings[0].name not in kernel.signature.parameters and (
        is_index or step.statement.alias is not None
    )
