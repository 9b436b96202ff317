"""Hides a narrow integer's negative fill from Triton, which packs that constant wrongly.

For a vector load of 8- or 16-bit integers it repeats a constant ``other`` without cutting off
its sign, so that most masked lanes get -1.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import Edits, Node, code, edit
from ninetoothed_spec.ir.effects import address_parts
from ninetoothed_spec.ir.flow import Kind, Step, Touch, Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Statement
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.remarks import Remark


@dataclass(frozen=True)
class Fills(Pass):
    name: str = "fills"

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        dtypes = {pointer: facts.premises.dtype(pointer) for pointer, _ in facts.premises.dtypes}
        bits = {
            pointer: 8 * dtype.itemsize
            for pointer, dtype in dtypes.items()
            if dtype.itemsize < 4 and not dtype.is_floating_point
        }
        hidden: dict[str, None] = {}

        def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
            edits: Edits = {}

            for pointer, fill, node in (found for load in step.touches for found in _fills(load)):
                if pointer in bits and _may_be_negative(fill, bits[pointer], facts):
                    hidden[kernel.signature.parameters[pointer].label] = None
                    # This adds 0, which only LLVM sees.
                    edits[node] = code("fill + (tl.program_id(0) >> 31)", fill=node)

            yield edit(statement, edits) if edits else statement

        body = kernel.flow.rebuilt(rewrite) if bits else kernel.body
        reasons = (
            f"Triton would mispack the `other` of `{label}`, so it is no constant"
            for label in hidden
        )

        return replace(kernel, body=body) if hidden else kernel, [
            Remark(self.name, True, reason) for reason in reasons
        ]


def _fills(load: Value) -> Iterator[tuple[str, Value, Node]]:
    """Each pointer that a masked load may go through, with the fill and its syntax."""
    if load.touch is not Touch.READ or len(load.operands) < (1 if load.access else 3):
        return

    position = 0 if load.access else 2
    fill, node = load.operands[position], load.operand_nodes[position]

    if node is not None and load.access and load.access.terms:
        yield load.access.pointer, fill, node
    elif node is not None and load.calls("load"):
        parts = address_parts([load])

        yield from ((part.name, fill, node) for part in parts if part.kind is Kind.PARAMETER)


def _may_be_negative(fill: Value, bits: int, facts: Facts) -> bool:
    """Whether it may be a constant whose sign bit is set, other than -1."""
    if fill.kind is Kind.PARAMETER:
        number = facts.constants.get(fill.name)
    elif fill.kind is Kind.CONSTANT:
        number = fill.constant
    elif fill.calls("neg") and fill.operands[0].constant == 1:
        number = -1
    else:
        return True

    return isinstance(number, int | float) and not -1 <= number < 2 ** (bits - 1)
