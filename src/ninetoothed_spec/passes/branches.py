"""Drops the branches that ``constexpr`` arguments rule out, as Triton would."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ninetoothed_spec.ir.edit import Edits, edit, node_of
from ninetoothed_spec.ir.flow import Form, Kind, Step, Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.ir.statements import Statement

Decisions = tuple[int | None, ...]
"""For each choice in a kernel, the block or operand that is taken, if that is known."""

_RUN_TIME = object()
"""A scalar of which the compiler knows only that it is not ``None``."""


def live_kernel(kernel: Kernel, values: Mapping[str, Any]) -> Kernel:
    """This runs before the facts are built, so that dead code adds nothing to a guard."""
    return fold(kernel, decide(kernel, values))


def decide(kernel: Kernel, values: Mapping[str, Any]) -> Decisions:
    """:param values: Some of the kernel's parameters."""
    if not (choices := kernel.flow.choices):
        return ()

    known: dict[Value, Any] = {}
    taken: dict[Value, int | None] = {}

    for value in kernel.flow.values:
        if value.kind is Kind.CONSTANT:
            known[value] = value.constant
        elif value.kind is Kind.PARAMETER and value.name in values:
            parameter, given = kernel.signature.parameters[value.name], values[value.name]

            if given is None or (parameter.is_constexpr and isinstance(given, int | float | str)):
                known[value] = given
            elif parameter.role is Role.SCALAR:
                known[value] = _RUN_TIME
        elif value in choices:
            taken[value] = position = _taken(value, known)

            if (
                position is not None
                and value.kind is Kind.CALL
                and value.operands[position] in known
            ):
                known[value] = known[value.operands[position]]
        elif value.kind is Kind.CALL and value.is_fixed:
            # What fails here, Triton reports.
            with contextlib.suppress(
                LookupError, AttributeError, TypeError, ArithmeticError, ValueError
            ):
                known[value] = _computed(value.name, [known[operand] for operand in value.operands])

    return tuple(taken[choice] for choice in choices)


def _taken(choice: Value, known: Mapping[Value, Any]) -> int | None:
    def truth(value: Value) -> bool | None:
        return None if known.get(value, _RUN_TIME) is _RUN_TIME else bool(known[value])

    if choice.calls("and", "or"):
        for position, operand in enumerate(choice.operands[:-1]):
            if truth(operand) is not (choice.name == "and"):
                return None if truth(operand) is None else position

        return len(choice.operands) - 1

    is_true = truth(choice.operands[0])

    return None if is_true is None else (not is_true) + choice.calls("select")


def _computed(name: str, operands: list[Any]) -> Any:
    is_identity = name in ("is_", "is_not")

    # Of identities only that of `None` is the same in the compiler and the interpreter.
    if (_RUN_TIME in operands and not is_identity) or (is_identity and None not in operands):
        raise TypeError

    return tuple(operands) if name == "tuple" else getattr(operator, name)(*operands)


def fold(kernel: Kernel, decisions: Decisions) -> Kernel:
    blocks: dict[Step | None, int] = {}
    edits: dict[Step | None, Edits] = {}

    for choice, position in zip(kernel.flow.choices, decisions):
        if position is None:
            continue

        if choice.kind is Kind.CONTROL:
            blocks[choice.step] = position
        elif operand := choice.operand_nodes[position]:
            edits.setdefault(choice.step, {})[node_of(choice)] = operand

    def live(steps: list[Step]) -> Iterator[Statement]:
        pending = steps[::-1]

        while pending:
            if (step := pending.pop()) in blocks:
                pending += step.blocks[blocks[step]][::-1]

                continue

            statement = edit(step.statement, edits[step]) if step in edits else step.statement

            yield replace(statement, blocks=tuple(tuple(live(block)) for block in step.blocks))

            if step.form is Form.EXIT:
                return

    return replace(kernel, body=tuple(live(kernel.flow.steps))) if blocks or edits else kernel
