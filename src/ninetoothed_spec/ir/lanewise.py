"""Proves that statements treat each lane alone, so that tiles may be cut anywhere."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from ninetoothed_spec.ir.kernel import (
    Access,
    Block,
    Hole,
    Index,
    Kernel,
    Statement,
    expressions_of,
    statements_of,
)
from ninetoothed_spec.ir.syntax import LANGUAGE, callee, dotted

_FUNCTIONS = frozenset(
    (
        *("abs", "add", "cast", "cdiv", "ceil", "clamp", "constexpr", "cos", "div_rn", "erf"),
        *("exp", "exp2", "fdiv", "floor", "fma", "log", "log2", "maximum", "minimum", "mul"),
        *("rsqrt", "sigmoid", "sin", "sqrt", "sqrt_rn", "sub", "tanh", "to", "umulhi", "where"),
        *("zeros_like", "is_floating", "is_int", "is_fp16", "is_bf16", "is_fp32", "is_fp64"),
    )
)

_EXTREMES = ("max", "min")

_BUILTINS = ("float", "int", *_EXTREMES)

_TYPE_ATTRIBUTES = ("dtype", "element_ty", "primitive_bitwidth", "scalar")

_STATEMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.If, ast.Pass)

_OPERATIONS = (
    *(ast.Name, ast.Constant, ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.IfExp),
    *(ast.Tuple, ast.Attribute, ast.Call, Hole),
)

_REDUCTIONS = tuple(f"{LANGUAGE}.{name}" for name in ("sum", "max", "min"))

_ANY_RANK = 2


def lanewise_obstacle(kernel: Kernel, block: Block | None = None) -> str | None:
    """What makes an element of ``block``, or of the whole body, depend on its place in a tile."""
    statements = list(statements_of(kernel.body if block is None else block))
    scalars = scalar_names(kernel)

    if kernel.rebinds:
        return "a tensor is jagged, or a parameter is assigned to"

    found = (o for statement in statements for o in _obstacles(statement, kernel, scalars))

    return next(found, None)


def _obstacles(statement: Statement, kernel: Kernel, scalars: set[str]) -> Iterator[str]:
    if not isinstance(statement.node, _STATEMENTS):
        yield f"it has a `{type(statement.node).__name__.lower()}` statement"

    for site in statement.sites:
        if isinstance(site, Index) and not site.original.is_uniform:
            yield "it uses `.offsets()`"

        if any(expr.is_opaque for expr in expressions_of(site)):
            yield "an index comes from data"

    def varies(node: ast.AST) -> bool:
        match node:
            case ast.Attribute(_, member) if member in _TYPE_ATTRIBUTES:
                return False
            case ast.Name(local):
                return local in kernel.bound_names - scalars
            case Hole(index) if isinstance(statement.sites[index], Access):
                return True

        return any(map(varies, ast.iter_child_nodes(node)))

    for node in _expressions(statement.node):
        if cause := _obstacle(node, kernel, varies):
            yield cause

    if isinstance(statement.node, ast.If) and varies(statement.node.test):
        yield "it branches on data"


def _obstacle(node: ast.expr, kernel: Kernel, varies: Callable[[ast.AST], bool]) -> str | None:
    match node:
        case ast.Call(ast.Name(function)) if function in _BUILTINS:
            is_safe = function not in kernel.bound_names and (
                function in _EXTREMES or not varies(node)
            )

            return None if is_safe else f"it calls Python's `{function}` on data"
        case ast.Call() if not _is_lanewise_call(node, kernel):
            return f"it calls `{callee(node)}`"
        case ast.Attribute(_, member) if member not in _TYPE_ATTRIBUTES:
            return None if _is_constant(node) else f"it reads `.{member}`"
        case ast.IfExp(test) if varies(test):
            return "it branches on data"

    return None if isinstance(node, _OPERATIONS) else "it indexes or reshapes a tile"


def _expressions(node: ast.AST) -> Iterator[ast.expr]:
    """Those below ``node``, less the names of functions and the way to a pointer's type."""
    match node:
        case ast.Call(ast.Attribute(receiver), arguments, keywords):
            children = [receiver, *arguments, *keywords]
        case ast.Attribute(ast.Attribute(owner, "type"), "element_ty" | "scalar"):
            children = [owner]
        case _:
            children = list(ast.iter_child_nodes(node))

    for child in children:
        if isinstance(child, ast.expr):
            yield child

        yield from _expressions(child)


def takes_truth_values(kernel: Kernel) -> bool:
    """Compiled, these work lane by lane. The interpreter reads a block only if it has one lane."""

    def takes(node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Name(function)):
                return function in _EXTREMES
            case ast.Compare(_, operators):
                return len(operators) > 1

        # A tuple compares its items by their truth.
        return isinstance(node, ast.BoolOp | ast.Not | ast.In | ast.NotIn | ast.Tuple)

    return any(takes(node) for tree in kernel.syntax for node in ast.walk(tree))


def _is_constant(node: ast.Attribute) -> bool:
    return f"{dotted(node)}.".startswith(f"{LANGUAGE}.")


def _is_lanewise_call(call: ast.Call, kernel: Kernel) -> bool:
    libraries = {
        alias.asname
        for node in kernel.preamble
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if alias.name == "libdevice"
    }

    match call:
        case ast.Call(ast.Attribute(_, "full" | "zeros"), [ast.Tuple([]), *_]):
            return True

    return isinstance(call.func, ast.Attribute) and (
        call.func.attr in _FUNCTIONS or dotted(call.func.value) in libraries - {None}
    )


def scalar_names(kernel: Kernel, reduces: bool = False) -> set[str]:
    """The locals that hold one value for all lanes, wherever they are bound.

    :param reduces: Whether a value may differ between programs, as a tile's sum does.
    """
    ranks = dict.fromkeys(kernel.bound_names, 0)

    def rank(node: ast.AST, statement: Statement) -> int:
        """An upper bound on the number of dims."""
        match node:
            case ast.Name(local, context):
                return 0 if isinstance(context, ast.Store) else ranks.get(local, 0)
            case Hole(index):
                site = statement.sites[index]

                if isinstance(site, Access) and reduces and site.shape is not None:
                    return _ANY_RANK if site.offset.is_opaque else len(site.shape)

                return 0 if isinstance(site, Index) and site.original.is_uniform else _ANY_RANK
            case ast.Attribute(_, member) if member in _TYPE_ATTRIBUTES:
                return 0
            case ast.Call(function, [operand, *axis], options) if dotted(function) in _REDUCTIONS:
                is_plain = reduces and len(axis) < 2 and all(o.arg == "axis" for o in options)
                is_whole = not (axis or options) or rank(operand, statement) <= 1

                return 0 if is_plain and is_whole else _ANY_RANK
            case ast.Call(ast.Attribute(_, "zeros" | "full"), [ast.Tuple([_]), *_]):
                return 1
            case ast.Call(ast.Name(function)) if function in _BUILTINS:
                pass
            case ast.Call() if not _is_lanewise_call(node, kernel):
                return _ANY_RANK
            case ast.For() | ast.With():
                return _ANY_RANK
            case ast.expr() if not isinstance(node, _OPERATIONS):
                return _ANY_RANK

        return max((rank(child, statement) for child in ast.iter_child_nodes(node)), default=0)

    def bindings() -> Iterator[tuple[str, int]]:
        for statement in statements_of(kernel.body):
            nodes = list(ast.walk(statement.node))
            # These bind a name inside a reduction, or hide how many arguments one has.
            is_obscure = any(isinstance(node, ast.NamedExpr | ast.Starred) for node in nodes)

            for node in nodes:
                if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                    yield node.id, _ANY_RANK if is_obscure else rank(statement.node, statement)

    while raised := {name: found for name, found in bindings() if found > ranks[name]}:
        ranks.update(raised)

    return {name for name, found in ranks.items() if not found}
