"""Finds the loops that hold a product, and checks that a pass may rewrite them."""

from __future__ import annotations

from ninetoothed_spec.guards.facts import Facts
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.flow import Kind, Step, Touch, Value, values_of
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.passes.obstacles import ObstacleError


def dots_of(loop: Step) -> list[Value]:
    """Those that each step runs."""
    return [v for step in loop.blocks[0] for v in step.values if v.calls("dot") and v.is_certain]


def product_loops(kernel: Kernel) -> list[Step]:
    return [loop for loop in kernel.flow.loops if dots_of(loop)]


def only_loop(kernel: Kernel) -> Step:
    """The product's loop, if the kernel has no other."""
    if len(kernel.flow.loops) != 1 or kernel.flow.loops[0].parent or not product_loops(kernel):
        raise ObstacleError("the product's loop is not the only one, or is within a branch")

    # A pass may write the loop anew.
    if "range" in {*kernel.helpers, *(b.name for s in kernel.flow.all_steps for b in s.bindings)}:
        raise ObstacleError("it hides the builtin `range`")

    return kernel.flow.loops[0]


def require_range(loop: Step, facts: Facts) -> None:
    """That the loop counts up by 1, runs each step to its end and writes nothing."""
    counter = loop.statement.counter
    limits = next((v.operands[0] for v in loop.values if v.kind is Kind.COUNTER), None)

    if limits is None or limits.name != "range" or limits.kind not in (Kind.BUILTIN, Kind.CALL):
        raise ObstacleError("the loop is not over a run-time `range`")

    if not all(limits.operand_nodes) or limits.options.keys() & {"arg1", "arg2", "step"}:
        raise ObstacleError("the loop's limits are not given in order")

    if len(limits.operands) > 2 and not (counter and evaluate(counter.step, facts.constants) == 1):
        raise ObstacleError("the loop does not count up by 1")

    if loop.blocks[1] or loop.may_jump or any(inner.is_loop for inner in loop.inner):
        raise ObstacleError("the loop has a loop, a jump or an `else`")

    if any(value.touch & Touch.WRITE for value in values_of([loop])):
        raise ObstacleError("the loop stores")

    if any(merge.name == own.name for merge in loop.merges for own in loop.bindings):
        raise ObstacleError("the loop's variable is read after it")
