"""Puts a barrier between accesses that depend on one another.

Triton gives each access its own mapping of lanes to threads, and orders none of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.edit import Edits, assignment, barrier, code, edit, unannotated
from ninetoothed_spec.ir.flow import Flow, Form, Kind, Step, Touch, Value, reachable, values_of
from ninetoothed_spec.ir.helpers import helper_flow, returns_of
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.statements import Block, Statement
from ninetoothed_spec.passes.base import Pass
from ninetoothed_spec.passes.dependences import Dependences, may_depend
from ninetoothed_spec.remarks import Remark

_Depends = Callable[[Value, Value, Step | None], bool]

_Pending = list[Value]
"""The accesses that may have run since the last barrier."""


@dataclass(frozen=True)
class Order(Pass):
    """:param trusts_facts: ``False`` for a kernel that runs without a guard."""

    name: str = "order"
    trusts_facts: bool = True

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        depends = Dependences(kernel, facts) if self.trusts_facts else may_depend
        barriers = _Barriers(kernel.flow, depends, Names(kernel.names))
        reasons, helpers = [*barriers.reasons, *barriers.repeats], dict(kernel.helpers)

        for name, helper in kernel.helpers.items():
            flow = helper_flow(helper, kernel.helpers)
            inner = _Barriers(flow, may_depend, None)

            if inner.reasons:
                reasons.append(f"barriers order the accesses within `{name}`")

            if inner.reasons or inner.repeats:
                helpers[name] = replace(helper, body=inner.body)
                reasons += inner.repeats

        if not reasons:
            return kernel, []

        return replace(kernel, body=barriers.body, helpers=helpers), [
            Remark(self.name, True, reason) for reason in dict.fromkeys(reasons)
        ]


class _Barriers:
    """:param names: For temporaries. Without them, a barrier may stand within an expression."""

    def __init__(self, flow: Flow, depends: _Depends, names: Names | None) -> None:
        self._flow = flow
        self._depends = depends
        self._names = names
        self._writes = any(value.touch & Touch.WRITE for value in flow.touches)
        self.reasons: list[str] = []
        self.repeats: list[str] = []
        self.body, _ = self._block(flow.steps, [])

    def _block(self, steps: list[Step], pending: _Pending) -> tuple[Block, _Pending]:
        statements: list[Statement] = []

        for step in steps:
            # One barrier before a loop costs less than one in each step.
            touches = [v for v in values_of([step]) if v.touch] if step.is_loop else step.touches
            is_jump = step.form is Form.JUMP and self._writes and bool(pending)

            if self._any_depend(pending, touches, None) or is_jump:
                statements.append(barrier())
                pending = []

            parts, pending = self._statement(step, pending)
            statements += parts

        return tuple(statements), pending

    def _statement(self, step: Step, pending: _Pending) -> tuple[list[Statement], _Pending]:
        (*before, statement), pending = self._within(step, pending)
        writes = [value for value in step.touches if value.touch & Touch.WRITE]

        # Triton's compiler evaluates the value of an annotated assignment twice.
        if step.is_annotated and writes:
            statement = unannotated(statement)
            self.repeats.append(f"an annotation is dropped, or {_text(writes[0])} would run twice")

        if step.form is Form.EXIT or (step.result and step.result.calls("debug_barrier")):
            return [*before, statement], []

        if step.is_loop:
            blocks, pending = self._loop(step, pending)
        elif step.blocks:
            ends = [self._block(block, pending) for block in step.blocks]
            blocks = tuple(block for block, _ in ends)
            pending = list(dict.fromkeys(value for _, end in ends for value in end))
        else:
            blocks = ()

        return [*before, replace(statement, blocks=blocks)], pending

    def _loop(self, step: Step, pending: _Pending) -> tuple[tuple[Block, ...], _Pending]:
        """What is pending before the loop is known not to matter within it."""
        header = [value for value in pending if value.step is step]
        body, last = self._block(step.blocks[0], header)
        repeated = [value for value in values_of(step.blocks[0]) if value.touch]

        if step.form is Form.WHILE:
            repeated += step.touches
        else:
            last = [value for value in last if value.step is not step]

        if self._any_depend(last, repeated, step):
            body, last = (*body, barrier()), []

        pending = list(dict.fromkeys([*pending, *last]))
        orelse, end = self._block(step.blocks[1], pending)

        return (body, orelse), list(dict.fromkeys([*pending, *end]))

    def _within(self, step: Step, pending: _Pending) -> tuple[list[Statement], _Pending]:
        """Order the statement's own accesses, none of which depends on ``pending``."""
        touches = step.touches
        unsure = [value for value in touches if not value.is_certain]
        waits: list[Value] = []
        own: _Pending = []

        for value in touches:
            if self._any_depend(own, [value], None):
                # One barrier serves the accesses that are sure to run, and to run before it.
                *others, last = own
                waits += [*(v for v in others if not (v.is_certain and last.is_certain)), last]
                own = []

            own.append(value)

            # An access that is not evaluated just once may also come after this one.
            if value is not step.result and self._any_depend([value], unsure, None):
                waits.append(own.pop())

        if any(value.is_certain for value in waits):
            pending = []

        return list(self._waiting(step, waits)), [*pending, *own]

    def _waiting(self, step: Step, waits: list[Value]) -> Iterator[Statement]:
        """The statement, with a barrier after each of ``waits``."""
        statement, last = step.statement, step.touches[-1:]
        edits: Edits = {}

        if waits and self._names and _can_split(step, waits, self._flow):
            for operand, node in zip(last[0].operands, last[0].operand_nodes):
                if node and operand.step is step and _has_access(operand, step):
                    owner = f"{last[0].access.argument}_" if last[0].access else ""
                    edits[node] = code(name := self._names.temporary(f"{owner}value"))

                    yield edit(assignment(name, node, *statement.sites), {})

            yield barrier()
        else:
            for value in waits:
                # Triton cannot put `None` in a tuple.
                item = "access" if _results(value, self._flow) else "access is None"

                if value.node:
                    edits[value.node] = code(f"({item}, tl.debug_barrier())[0]", access=value.node)

        yield edit(statement, edits) if edits else statement

    def _any_depend(self, earlier: _Pending, later: Iterable[Value], across: Step | None) -> bool:
        for second in later:
            for first in earlier:
                if self._depends(first, second, across):
                    self.reasons.append(f"a barrier puts {_text(second)} after {_text(first)}")

                    return True

        return False


def _can_split(step: Step, waits: list[Value], flow: Flow) -> bool:
    """Whether one barrier will do, between a last access and the operands that it takes."""
    *others, last = step.touches

    return (
        step.form in (Form.ASSIGNMENT, Form.EXPRESSION)
        and last is step.result
        and waits == others[-1:]
        and all(value.is_certain for value in others)
        and not any(_has_access(value, step) for value in last.inputs[len(last.operands) :])
        and all(last.operand_nodes)
        and all(_is_tensor(value, flow) for value in last.operands if _has_access(value, step))
        and len(step.bindings) <= (step.form is Form.ASSIGNMENT)
    )


def _is_tensor(value: Value, flow: Flow) -> bool:
    """Whether a local can hold it as it is. Triton makes tensors of the constants in one."""
    if value.kind is Kind.HELPER:
        results = _results(value, flow)

        return bool(results) and all(_is_tensor(result, flow) for result in results)

    if value.calls("tuple", "list", "select", "and", "or", "is_", "is_not"):
        return False

    if value.kind is not Kind.CALL:
        return value.access is not None or value.kind is Kind.MERGE

    operands = value.operands[:1] if value.calls("getitem") else value.operands

    return bool(value.touch) or any(_is_tensor(operand, flow) for operand in operands)


def _results(value: Value, flow: Flow, callers: tuple[str, ...] = ()) -> list[Value]:
    """What it may be, through the helpers that return it."""
    if value.kind is not Kind.HELPER:
        return [value]

    if value.name in callers:
        return []

    ends = returns_of(helper_flow(flow.helpers[value.name], flow.helpers))

    return [v for end in ends for v in _results(end.operands[0], flow, (*callers, value.name))]


def _has_access(value: Value, step: Step) -> bool:
    parts = reachable([value], lambda part: part.inputs if part.step is step else [])

    return any(part.touch for part in parts if part.step is step)


def _text(value: Value) -> str:
    return value.access.description if value.access else f"`{value.name}`"
