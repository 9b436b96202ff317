"""The syntax that passes add, and edits that keep a statement's sites in step."""

from __future__ import annotations

import ast
import copy
import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ninetoothed_spec.arith.polynomial import ZERO, Polynomial
from ninetoothed_spec.ir.expr import Binary, Code, Const, Counter, Expr, Normal, ProgramId, Shape
from ninetoothed_spec.ir.flow import Value
from ninetoothed_spec.ir.statements import (
    Access,
    Block,
    Comparison,
    Hole,
    Index,
    Site,
    Statement,
    Test,
    expressions_of,
)
from ninetoothed_spec.ir.syntax import LANGUAGE, dotted, map_children, name

Node = ast.expr
"""A piece of syntax. A pass takes it from a value or makes it here, and never looks inside."""

Edits = dict[Node, Node]
"""What to put in place of each node. A replacement may hold that node, or its parts."""


def code(template: str, **parts: Node | None) -> Node:
    """``template`` with ``tl`` for Triton's language, and with ``parts`` for their names."""

    def fill(node: Any) -> Any:
        if isinstance(node, ast.Name) and node.id in parts:
            assert parts[node.id] is not None

            return parts[node.id]

        if isinstance(node, ast.Name) and node.id == "tl":
            return _parsed(LANGUAGE)

        return map_children(node, fill)

    filled: Node = fill(_parsed(template))

    return filled


def _parsed(text: str) -> Node:
    return ast.parse(text, mode="eval").body


def node_of(value: Value) -> Node:
    assert value.node is not None

    return value.node


def callee_of(call: Value) -> Node:
    assert isinstance(call.node, ast.Call)

    return call.node.func


def test_of(branch: Statement) -> Node:
    assert isinstance(branch.node, ast.If)

    return branch.node.test


def constant_named_by(statement: Statement) -> str | None:
    """``n`` in ``n: tl.constexpr = 1``."""
    match statement.node:
        case ast.AnnAssign(ast.Name(target), kind) if (dotted(kind) or "").endswith(".constexpr"):
            return target

    return None


def unannotated(statement: Statement) -> Statement:
    node = statement.node
    assert isinstance(node, ast.AnnAssign) and node.value

    return replace(statement, node=ast.Assign([node.target], node.value, lineno=0))


def edit(statement: Statement, edits: Mapping[Node, Node]) -> Statement:
    """Apply ``edits``, also within indices from data, and drop the unused sites."""
    sites: dict[Site, int] = {}
    entered: set[ast.AST] = set()

    def convert(node: Any) -> Any:
        if node in edits and node not in entered:
            entered.add(node)
            result = convert(edits[node])
            entered.remove(node)

            return result

        result = map_children(node, convert)

        if isinstance(result, Hole):
            site = convert_site(statement.sites[result.index])
            result.index = sites.setdefault(site, len(sites))

        return result

    @functools.cache
    def convert_expr(expr: Expr) -> Expr:
        if isinstance(expr, Binary) and expr.is_opaque:
            return Binary(expr.symbol, convert_expr(expr.left), convert_expr(expr.right))

        return Code(convert(expr.node)) if isinstance(expr, Code) else expr

    def convert_site(site: Site) -> Site:
        if not any(expr.is_opaque for expr in expressions_of(site)):
            return site

        # `original` stays, since it is what the widths of indices are filed under.
        if isinstance(site, Index):
            return replace(site, value=convert_expr(site.value))

        assert isinstance(site, Access)
        terms = (
            Comparison(convert_expr(t.left), t.is_upper, convert_expr(t.right))
            if isinstance(t, Comparison)
            else t
            for t in site.terms
        )

        return replace(site, offset=convert_expr(site.offset), terms=tuple(terms))

    return replace(statement, node=convert(statement.node), sites=tuple(sites))


def renamed(block: Block, names: Mapping[str, str]) -> Block:
    """:param names: The new name of each local that gets one. No site may refer to those."""

    def convert(node: Any) -> Any:
        if isinstance(node, ast.Name):
            return ast.Name(names.get(node.id, node.id), node.ctx)

        return map_children(node, convert)

    return tuple(
        replace(each, node=convert(each.node), blocks=tuple(renamed(b, names) for b in each.blocks))
        for each in block
    )


def added_site(statement: Statement, site: Site) -> tuple[Statement, Node]:
    """``statement`` with one more site, and the node that stands for it in an edit."""
    return replace(statement, sites=(*statement.sites, site)), Hole(len(statement.sites), [])


def added_access(statement: Statement, access: Access, like: Value) -> tuple[Statement, Node]:
    """As :func:`added_site`, with the fill or the stored value of the access ``like``."""
    assert isinstance(like.node, Hole)
    node = Hole(len(statement.sites), like.node.operands)

    return replace(statement, sites=(*statement.sites, access)), node


def assignment(target: str, value: Node, *sites: Site) -> Statement:
    """:param sites: Those that the holes in ``value`` are numbered among, until it is edited."""
    return Statement(ast.Assign([ast.Name(target, ast.Store())], value, lineno=0), sites)


def load_into(target: str, load: Access, other: Node) -> Statement:
    return assignment(target, Hole(0, [other]), load)


def store_of(store: Access, value: Node) -> Statement:
    return Statement(ast.Expr(Hole(0, [value])), (store,))


def site_into(target: str, site: Index | Test) -> Statement:
    return assignment(target, Hole(0, []), site)


def index_into(target: str, value: Polynomial, shape: Shape = ()) -> Statement:
    """The local is an int32 tensor of that shape."""
    return site_into(target, Index(Normal(value, shape), ProgramId()))


def local(identifier: str) -> Node:
    return name(identifier)


def assignments(template: str, **parts: str | Node) -> list[Statement]:
    """One for each line ``target = value``. A part that is a string names a local."""
    nodes = {key: name(part) if isinstance(part, str) else part for key, part in parts.items()}
    lines = (line.strip().split(" = ", 1) for line in template.strip().splitlines())

    return [assignment(str(parts[target]), code(value, **nodes)) for target, value in lines]


def loop_over(counter: Counter, body: Block) -> Statement:
    """:param counter: It counts from 0 by 1."""
    limits = [Index(limit, Const(0), is_limit=True) for limit in (Normal(ZERO), counter.stop)]
    steps = ast.Call(name("range"), [Hole(index, []) for index in range(3)], [])
    node = ast.For(ast.Name(counter.name, ast.Store()), steps, [], [], lineno=0)

    return Statement(node, (*limits, Index(counter.step, counter.step)), (body, ()), counter)


def static_loop_over(counter: Counter, body: Block) -> Statement:
    """:param counter: Its limits are constants."""
    limits = (counter.start, counter.stop, counter.step)
    steps = ast.Call(code("tl.static_range"), [Hole(index, []) for index in range(3)], [])
    node = ast.For(ast.Name(counter.name, ast.Store()), steps, [], [], lineno=0)

    return Statement(node, tuple(Index(limit, limit) for limit in limits), (body, ()), counter)


def between(loop: Statement, start: Node, stop: Node) -> Statement:
    """A loop over a ``range`` that counts by 1, with other limits."""
    assert isinstance(loop.node, ast.For) and isinstance(loop.node.iter, ast.Call)
    node, one = copy.copy(loop.node), Const(1)
    holes: list[Node] = [Hole(index, []) for index in range(3)]
    node.iter = ast.Call(loop.node.iter.func, holes, loop.node.iter.keywords)
    limits = (Index(Code(limit), Const(0), is_limit=True) for limit in (start, stop))

    return replace(loop, node=node, sites=(*limits, Index(one, one)))


def with_stages(loop: Statement, count: int) -> Statement:
    """:param loop: One over Python's ``range``."""
    assert isinstance(loop.node, ast.For) and isinstance(loop.node.iter, ast.Call)
    node, option = copy.copy(loop.node), ast.keyword("num_stages", ast.Constant(count))
    node.iter = ast.Call(code("tl.range"), loop.node.iter.args, [option])

    return replace(loop, node=node)


def branch(test: Node, body: Block) -> Statement:
    return Statement(ast.If(test, [], []), (), (body, ()))


def hole(index: int, *operands: Node) -> Node:
    return Hole(index, list(operands))


def with_arguments(call: Value, *operands: Node | None) -> Node:
    """A call of the same operation, as a function. It keeps the options."""
    assert isinstance(call.node, ast.Call)
    kept = {k.arg: k.value for k in call.node.keywords if k.arg in call.options}
    keywords = [ast.keyword(key, value) for key, value in kept.items()]

    return ast.Call(code(f"tl.{call.name}"), [node for node in operands if node], keywords)


def early_exit(test: Test, body: Block) -> Statement:
    """Runs ``body`` and returns if ``test`` holds."""
    return Statement(
        ast.If(Hole(0, []), [], []), (test,), ((*body, Statement(ast.Return(None))), ())
    )


def barrier() -> Statement:
    return Statement(ast.Expr(code("tl.debug_barrier()")))
