"""Builds a function's flow, in one walk over its statements."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping

from ninetoothed_spec.ir.flow import (
    Binding,
    Flow,
    Form,
    Helper,
    Kind,
    Step,
    Touch,
    Value,
    behind,
    walk_steps,
)
from ninetoothed_spec.ir.flow_expressions import Expressions
from ninetoothed_spec.ir.operations import OPERATORS
from ninetoothed_spec.ir.scopes import Scope, names_bound_by
from ninetoothed_spec.ir.shapes import infer_shapes
from ninetoothed_spec.ir.statements import Block, Statement
from ninetoothed_spec.ir.syntax import bound_names

_FORMS: Mapping[type[ast.stmt], Form] = {
    **dict.fromkeys((ast.Assign, ast.AnnAssign, ast.AugAssign), Form.ASSIGNMENT),
    **dict.fromkeys((ast.Expr, ast.Pass), Form.EXPRESSION),
    **dict.fromkeys((ast.Break, ast.Continue), Form.JUMP),
    **dict.fromkeys((ast.Return, ast.Raise), Form.EXIT),
    **{ast.If: Form.BRANCH, ast.For: Form.FOR, ast.While: Form.WHILE},
}

_HARMLESS = (ast.Assert, ast.Delete, ast.With, ast.Raise)
"""Opaque statements that touch memory only through the expressions in them."""


def build_flow(body: Block, parameters: Iterable[str], helpers: Mapping[str, Helper]) -> Flow:
    scope = Scope(list(parameters), helpers)
    steps = _Builder(scope, helpers).block(body, None)
    read = behind(binding for step in walk_steps(steps) for binding in step.reads)
    unread = set()

    for step in walk_steps(steps):
        unread |= {merged.value for merged in step.merges if merged not in read}
        step.merges = [merged for merged in step.merges if merged in read]

    values = [value for value in scope.values if value not in unread]

    for value in values:
        for used in dict.fromkeys(value.inputs):
            used.users.append(value)

    infer_shapes(values)

    return Flow(steps, values, helpers)


class _Builder:
    def __init__(self, scope: Scope, helpers: Mapping[str, Helper]) -> None:
        self._scope = scope
        self._helpers = helpers
        self._carried: list[list[Binding]] = []

    def block(self, block: Block, parent: Step | None) -> list[Step]:
        return [self._step(statement, parent) for statement in block]

    def _step(self, statement: Statement, parent: Step | None) -> Step:
        node = statement.node
        form = Form.OTHER if statement.obstacle else _FORMS.get(type(node), Form.OTHER)
        step = Step(statement, form, parent)
        values = Expressions(step, self._scope, self._helpers)

        match None if statement.obstacle else node:
            case ast.Assign(targets, value):
                step.result = values.read(value)

                for target in targets:
                    self._assign(target, step.result, value, values, step)
            case ast.AnnAssign(target, annotation, value):
                is_constant = values.read(annotation).name.endswith(".constexpr")
                step.result = values.read(value) if value else None

                if step.result and is_constant and isinstance(target, ast.Name):
                    self._scope.bind(target.id, step.result, step)
                elif step.result:
                    step.is_annotated = not is_constant
                    self._assign(target, step.result, value, values, step)
            case ast.AugAssign(ast.Name(name) as target, operator, value) if (
                type(operator) in OPERATORS
            ):
                step.result = values.operation(OPERATORS[type(operator)], None, target, value)
                # The target cannot be edited as an operand.
                step.result.operand_nodes[0] = None
                self._scope.bind(name, _held(step.result, values), step)
            case ast.Expr(value):
                step.result = values.read(value)
            case ast.Return(value):
                step.result = values.read(value) if value else None
                values.add(
                    Kind.CONTROL, "return", filter(None, [step.result]), operand_nodes=[value]
                )
            case ast.If(test):
                step.result = values.read(test)
                values.add(Kind.CONTROL, "if", [step.result])
                self._branches(step, statement.blocks)
            case ast.For() | ast.While():
                self._loop(step, values)
            case ast.Break() | ast.Continue():
                self._carry()
            case ast.Pass():
                pass
            case _:
                # `del` needs its names bound.
                for name in bound_names(node) if isinstance(node, ast.Delete) else ():
                    self._scope.read(name, step)

                unknown = values.opaque(node)
                is_known = not statement.obstacle and isinstance(node, (*_HARMLESS, ast.AugAssign))
                unknown.touch = Touch.NONE if is_known else Touch.BOTH
                step.blocks = [self.block(block, step) for block in statement.blocks]

        return step

    def _assign(
        self, target: ast.expr, value: Value, node: ast.expr | None, values: Expressions, step: Step
    ) -> None:
        match target:
            case ast.Name(name):
                self._scope.bind(name, _held(value, values), step, node)
            case ast.Tuple(targets) | ast.List(targets) if (
                value.calls("tuple")
                and len(targets) == len(value.operands)
                and not any(isinstance(inner, ast.Starred) for inner in targets)
            ):
                nodes = value.operand_nodes if value.node is node else [None] * len(targets)

                for inner, item, item_node in zip(targets, value.operands, nodes):
                    self._assign(inner, item, item_node, values, step)
            case _:
                values.opaque(target).operands[0].operands.append(value)

    def _branches(self, step: Step, blocks: Iterable[Block]) -> None:
        outer, ends = self._scope.locals, []

        for block in blocks:
            self._scope.locals = outer.new_child()
            step.blocks.append(self.block(block, step))
            ends.append(self._scope.locals)

        self._scope.locals = outer

        for name in dict.fromkeys(name for end in ends for name in end.maps[0]):
            self._scope.merge(name, step, *[end.get(name) for end in ends])

    def _loop(self, step: Step, values: Expressions) -> None:
        scope, node = self._scope, step.statement.node
        limits = [values.read(node.iter)] if isinstance(node, ast.For) else []
        bound = dict.fromkeys(names_bound_by(step.statement))
        self._carried.append([scope.merge(name, step, scope.locals.get(name)) for name in bound])
        outer, scope.locals = scope.locals, scope.locals.new_child()

        if isinstance(node, ast.For):
            counter = values.add(Kind.COUNTER, "for", limits)
            self._assign(node.target, counter, None, values, step)
        else:
            assert isinstance(node, ast.While)
            values.add(Kind.CONTROL, "while", [values.read(node.test)])
            self._carry()

        body, orelse = step.statement.blocks
        step.blocks.append(self.block(body, step))
        self._carry()
        self._carried.pop()
        scope.locals = outer
        self._branches(step, [orelse, ()])
        step.blocks.pop()

    def _carry(self) -> None:
        """Hand the locals as they are now to the next step of the innermost loop."""
        for merged in self._carried[-1] if self._carried else ():
            self._scope.join(merged, self._scope.locals[merged.name])


def _held(value: Value, values: Expressions) -> Value:
    """What a local holds of ``value``: Triton makes a run-time tensor of a constant."""
    if value.calls("tuple") and any(item.is_fixed for item in value.operands):
        items = [_held(item, values) for item in value.operands]

        return values.add(Kind.CALL, "tuple", items)

    return values.add(Kind.CALL, "to_tensor", [value]) if value.is_fixed else value
