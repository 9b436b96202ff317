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
        steps = kernel.flow.all_steps
        dead = {step for step in steps if _names_an_index(step, kernel)}
        pending = [binding for step in steps if step not in dead for binding in step.reads]
        read: set[Binding] = set()

        while pending:
            if (binding := pending.pop()) not in read:
                read.add(binding)
                pending += [*binding.merged, *(binding.step.reads if binding.step in dead else ())]
                dead.discard(binding.step)

        if not dead:
            return kernel, []

        body = kernel.flow.rebuilt(lambda step, statement: [statement] * (step not in dead))
        names = sorted({step.bindings[0].name for step in dead})

        return replace(kernel, body=body), [
            Remark(self.name, True, f"`{name}` is no longer needed") for name in names
        ]


def _names_an_index(step: Step, kernel: Kernel) -> bool:
    """Whether it gives a name to an index, perhaps with new axes, and does nothing else."""
    if step.form is not Form.ASSIGNMENT or len(step.bindings) != 1:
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
