"""Puts a loop's limits into locals, which a pass may then narrow."""

from __future__ import annotations

from ninetoothed_spec.ir.edit import assignment, code, edit
from ninetoothed_spec.ir.flow import Kind, Step
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.statements import Statement


def named_limits(loop: Step, names: Names) -> tuple[str, str, list[Statement]]:
    """The locals for the first step and for the end, and the statements that bind them.

    :param loop: One over a ``range`` that counts by 1.
    """
    (limits,) = (value.operands[0] for value in loop.values if value.kind is Kind.COUNTER)
    nodes = [code("0")] * (len(limits.operands) == 1) + list(filter(None, limits.operand_nodes))
    first, end = names.temporary("first"), names.temporary("end")
    statements = (
        assignment(n, node, *loop.statement.sites) for n, node in zip((first, end), nodes)
    )

    return first, end, [edit(statement, {}) for statement in statements]
