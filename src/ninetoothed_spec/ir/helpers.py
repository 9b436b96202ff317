"""Reads the ``@triton.jit`` functions that a kernel may call, and writes them back."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Iterable, Mapping
from dataclasses import replace

from ninetoothed_spec.ir.flow import Flow, Helper, Kind, Touch, Value
from ninetoothed_spec.ir.flow_builder import build_flow
from ninetoothed_spec.ir.statements import Block, Statement
from ninetoothed_spec.ir.syntax import COMPOUND, header_of


def read_helpers(
    function: ast.FunctionDef, definitions: Iterable[ast.FunctionDef]
) -> dict[str, Helper]:
    """Stock pastes all of a module's. These are the ones that ``function`` can reach."""
    known = {definition.name: definition for definition in definitions}
    helpers: dict[str, Helper] = {}

    def read_callees(caller: ast.FunctionDef) -> None:
        names = {node.id for node in ast.walk(caller) if isinstance(node, ast.Name)}

        for name in sorted(names & known.keys()):
            if name not in helpers:
                # Until it is read, a helper that calls itself counts as doing anything.
                helpers[name] = helper = Helper(known[name], _block(known[name].body))
                read_callees(helper.node)
                flow = helper_flow(helper, helpers)
                touches = (value.touch for value in flow.touches)
                touch = functools.reduce(operator.or_, touches, Touch.NONE)
                helpers[name] = replace(helper, touch=touch, names=flow.names)

    read_callees(function)

    return helpers


def helper_flow(helper: Helper, helpers: Mapping[str, Helper]) -> Flow:
    return build_flow(helper.body, helper.parameters, helpers)


def returns_of(flow: Flow) -> list[Value]:
    """The ``return`` statements that have a value."""
    return [v for v in flow.values if (v.kind, v.name) == (Kind.CONTROL, "return") and v.operands]


def renamed(helper: Helper, name: str, body: Block) -> Helper:
    definition = header_of(helper.node)
    definition.name = name

    return replace(helper, node=definition, body=body)


def helper_source(helper: Helper) -> str:
    definition = header_of(helper.node)
    definition.body = _nodes(helper.body)

    return ast.unparse(definition)


def _block(nodes: list[ast.stmt]) -> Block:
    return tuple(
        Statement(header_of(node), (), (_block(node.body), _block(getattr(node, "orelse", []))))
        if isinstance(node, COMPOUND)
        else Statement(node)
        for node in nodes
    )


def _nodes(block: Block) -> list[ast.stmt]:
    def whole(statement: Statement) -> ast.stmt:
        if not statement.blocks:
            return statement.node

        node = header_of(statement.node)
        vars(node).update(zip(("body", "orelse"), map(_nodes, statement.blocks)))

        return node

    return list(map(whole, block))
