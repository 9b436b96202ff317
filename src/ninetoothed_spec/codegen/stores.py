"""Gives a stored block as many axes as its pointers, for a Triton that does not add them itself."""

from __future__ import annotations

from collections.abc import Iterator

from ninetoothed_spec.ir.edit import Edits, code, edit
from ninetoothed_spec.ir.flow import Step
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Statement


def with_full_stores(kernel: Kernel) -> Kernel:
    """For a kernel whose accesses have gained an axis for steps or programs."""

    def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
        edits: Edits = {}

        for store in step.touches:
            wanted = store.access.shape if store.access and store.access.is_store else None

            if not wanted or len(wanted) < 2 or not (node := store.operand_nodes[0]):
                continue

            if (shape := store.operands[0].shape) is None:
                # Unlike `broadcast`, this also takes a number. `False` widens no type.
                always = code(f"tl.full({wanted}, True, tl.int1)")
                edits[node] = code("tl.where(always, block, False)", always=always, block=node)
            elif 0 < len(shape) < len(wanted):
                axes = ["None"] * (len(wanted) - len(shape)) + [":"] * len(shape)
                edits[node] = code(f"block[{', '.join(axes)}]", block=node)

        yield edit(statement, edits) if edits else statement

    return kernel.with_body(kernel.flow.rebuilt(rewrite))
