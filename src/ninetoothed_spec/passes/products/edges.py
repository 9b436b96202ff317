"""Runs a ``where`` on offsets only in the steps in which some lane fails its condition."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.dtypes import Dtypes
from ninetoothed_spec.ir.edit import (
    Node,
    added_site,
    assignment,
    assignments,
    branch,
    code,
    edit,
    local,
)
from ninetoothed_spec.ir.flow import Form, Kind, Step, Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.names import Names
from ninetoothed_spec.ir.operations import LIBDEVICE
from ninetoothed_spec.ir.statements import Bound, Statement, Test
from ninetoothed_spec.passes.base import Options, Pass
from ninetoothed_spec.passes.products.comparisons import Given, wild, written
from ninetoothed_spec.passes.products.findings import finder, is_large_product
from ninetoothed_spec.passes.products.form import product_loops
from ninetoothed_spec.passes.products.masks import Mask, masks_of, with_givens
from ninetoothed_spec.remarks import Remark

if TYPE_CHECKING:
    from ninetoothed_spec.compiler.build import Variant

_KEEPING_WIDTH = ("add", "sub", "mul", "truediv", "where", "sigmoid", f"{LIBDEVICE}tanh")


@dataclass(frozen=True)
class Edges(Pass):
    name: str = "edges"

    field = "edges"

    def options(self, variant: Variant, call: Workload) -> Options:
        return [True] * (is_large_product(variant, call) and _find(variant, call) is True), ()

    def neighbours(self, tuned: Schedule, filled: Schedule) -> list[Schedule]:
        """A scalar branch costs less than the selects that it saves."""
        return []

    def apply(self, kernel: Kernel, facts: Facts) -> tuple[Kernel, list[Remark]]:
        if not facts.schedule.edges or not product_loops(kernel):
            return kernel, []

        kernel = with_givens(kernel, facts)
        found, names = _masking_steps(kernel, facts), Names(kernel.names)

        def rewrite(step: Step, statement: Statement) -> Iterator[Statement]:
            yield from _branched(step, *found[step], names, facts) if step in found else [statement]

        return kernel.with_body(kernel.flow.rebuilt(rewrite)), [
            Remark(self.name, True, "a `where` on offsets runs only in the steps that need it")
        ] * bool(found)


@finder("edges")
def _find(kernel: Kernel, facts: Facts) -> bool:
    return bool(_masking_steps(with_givens(kernel, facts), facts))


def _masking_steps(kernel: Kernel, facts: Facts) -> dict[Step, tuple[Mask, int]]:
    """The assignments that give one of their operands if a mask holds, with its position."""
    found, dtypes = {}, Dtypes(facts.premises.dtype)

    for loop in product_loops(kernel):
        masks = {
            mask.where: mask for mask in masks_of(loop, facts, kernel.flow) if mask.is_complete
        }

        for step in loop.blocks[0]:
            result = step.result

            if step.form is not Form.ASSIGNMENT or step.is_annotated or len(step.bindings) != 1:
                continue

            for mask, position in _kept(result, masks) if result and result.step is step else ():
                assert result is not None
                data = result.operands[position]
                is_alike = data.shape and None not in data.shape and data.shape == result.shape
                never = (facts.prover.nonnegative(-slack.least - 1) for slack in mask.slacks)

                keeps_type = _is_wide_real(data, dtypes) and _is_literal(mask.fill)

                if is_alike and keeps_type and not any(never):
                    facts.require_narrow(mask.sides)
                    found[step] = mask, position

    return found


def _kept(result: Value, masks: dict[Value, Mask]) -> Iterator[tuple[Mask, int]]:
    if result in masks:
        yield masks[result], result.operands.index(masks[result].kept, 1)
    elif result.calls("add") and not result.options:
        # `mask += scores` has no syntax for its sum.
        for position, other in enumerate(result.operands[::-1][: 2 if result.node else 1]):
            if other in masks and masks[other].kept.constant == 0:
                yield masks[other], position


def _is_wide_real(value: Value, dtypes: Dtypes) -> bool:
    """Whether it has at least the bits of float32, so that a literal beside it changes no type."""
    if value.calls("dot"):
        is_plain = "out_dtype" not in value.options and len(value.operands) == 2

        return is_plain and any(_is_real(operand, dtypes) for operand in value.operands)

    if value.calls("cast"):
        return dtypes(value) in (torch.float32, torch.float64)

    operands = value.operands[value.calls("where") :]

    return value.calls(*_KEEPING_WIDTH) and any(_is_wide_real(each, dtypes) for each in operands)


def _is_real(value: Value, dtypes: Dtypes) -> bool:
    return dtypes.is_floating(value.operands[0] if value.calls("trans") else value)


def _is_literal(value: Value) -> bool:
    if value.calls("neg"):
        return _is_literal(value.operands[0])

    if value.kind is Kind.BUILTIN:
        return value.name == "float" and all(v.kind is Kind.CONSTANT for v in value.operands)

    return type(value.constant) in (int, float) and abs(value.constant) < 2**127


def _branched(
    step: Step, mask: Mask, position: int, names: Names, facts: Facts
) -> Iterator[Statement]:
    assert step.result is not None
    statement, target = step.statement, step.bindings[0].name
    data, node = step.result.operands[position], step.result.operand_nodes[position]
    is_in_place = node is None or any(b.name == target and b.value is data for b in step.reads)

    # Adding the mask's 0 turns -0 into 0, also in the steps that leave the mask out.
    plain = "x + 0.0" if step.result.calls("add") else "x"

    if is_in_place:
        yield from assignments(f"x = {plain}", x=target) * (plain != "x")
        yield _at_the_edge(mask, statement, facts)

        return

    assert node is not None and step.result.node is not None
    held = names.temporary(target)
    masked = assignment(held, step.result.node, *statement.sites)

    yield edit(assignment(held, code(plain, x=node), *statement.sites), {})
    yield _at_the_edge(mask, edit(masked, {node: local(held)}), facts)
    yield assignment(target, local(held))


def _at_the_edge(mask: Mask, body: Statement, facts: Facts) -> Statement:
    """Runs ``body`` unless the mask holds in every lane."""
    statement = branch(unset := code("None"), (body,))
    tests: list[Node] = [wild(mask.givens)] if mask.givens else []

    for least in (s.least for s in mask.slacks if not facts.prover.nonnegative(s.least)):
        if any(isinstance(atom, Given) for atom in least.atoms()):
            statement, node = written(least, statement)
            tests.append(code("x < 0", x=node))
        else:
            statement, node = added_site(statement, Test((Bound(-least - 1),)))
            tests.append(node)

    either = " | ".join(f"x{i}" for i in range(len(tests))) or "False"

    return edit(statement, {unset: code(either, **{f"x{i}": x for i, x in enumerate(tests)})})
