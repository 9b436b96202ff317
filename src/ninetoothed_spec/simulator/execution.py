"""Runs the statements of one program."""

from __future__ import annotations

import ast
import contextlib
import functools
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import triton.language as tl

from ninetoothed_spec.ir.expr import Code, Counter
from ninetoothed_spec.ir.flow import Helper
from ninetoothed_spec.ir.flow_expressions import own_parts
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.statements import Access, Block, Hole, Index, Statement, expressions_of
from ninetoothed_spec.ir.syntax import bound_names, map_children, name
from ninetoothed_spec.simulator.experiment import PROGRESS
from ninetoothed_spec.simulator.indices import Indices
from ninetoothed_spec.simulator.language import LOGIC, globals_of
from ninetoothed_spec.simulator.loops import Carried, accumulated_in
from ninetoothed_spec.simulator.memory import Memory
from ninetoothed_spec.simulator.tile import Array, Tile, as_tile, converted, union

_SITE = "<site>"

_MAX_COMPILED = 4096


class _ReturnError(Exception):
    """Leaves a function. Its argument is the result."""


def execute(kernel: Kernel, values: Mapping[str, Any], memory: Memory, programs: int) -> None:
    """:param values: The kernel's parameters, as tiles and constants."""
    shared = globals_of(memory, programs)
    shared |= {key: _callable(helper, shared) for key, helper in kernel.helpers.items()}
    numbers = {
        k: converted(v.data, tl.int64) if isinstance(v, Tile) else v for k, v in values.items()
    }
    _Frame({**shared, **values}, numbers, memory).call(kernel.body)


def _callable(helper: Helper, shared: dict[str, Any]) -> Callable[..., Any]:
    """Python binds the arguments, in a function that only returns them."""
    header = ast.unparse(map_children(helper.node.args, _unannotated))
    scope = dict(shared)
    exec(f"def bind({header}): return locals()", scope)

    def call(*args: Any, **kwargs: Any) -> Any:
        return _Frame(shared | scope["bind"](*args, **kwargs), {}, None).call(helper.body)

    return call


def _unannotated(node: ast.AST) -> ast.AST:
    return ast.arg(node.arg) if isinstance(node, ast.arg) else node


class _Frame:
    """:param memory: ``None`` in a helper, which has no sites."""

    def __init__(
        self, scope: dict[str, Any], numbers: Mapping[str, Any], memory: Memory | None
    ) -> None:
        self._scope = scope
        self._memory = memory
        self._indices = Indices(numbers, np.asarray(memory.program if memory else 0), self._look_up)
        self._statement: Statement | None = None
        self._own: dict[Code, Tile] = {}
        scope[_SITE] = self._site

    def call(self, body: Block) -> Any:
        try:
            self._block(body)
        except _ReturnError as stop:
            return stop.args[0]

        return None

    def _block(self, block: Block) -> None:
        for statement in block:
            self._run(statement)

    def _run(self, statement: Statement) -> None:
        self._begin(statement)

        match node := statement.node:
            case ast.If(test):
                self._block(statement.blocks[not self._evaluate(test)])
            case ast.For(ast.Name(target), steps):
                self._loop(statement, ({target: i} for i in self._evaluate(steps)))
            case ast.While(test):
                holds = functools.partial(self._holds, statement, test)
                self._loop(statement, ({} for _ in iter(holds, False)))
            case ast.Return(value):
                raise _ReturnError(value and self._evaluate(value))
            case ast.AnnAssign(ast.Name(target), _, ast.expr() as value):
                self._scope[target] = self._evaluate(value)
            case ast.Assign() | ast.AugAssign() | ast.Expr():
                exec(_compiled(node), self._scope)
                self._hold(_bound_by(node))
            case ast.Pass() | ast.Assert():
                pass
            case _:
                raise TypeError(f"a `{type(node).__name__}` statement")

    def _begin(self, statement: Statement) -> None:
        self._statement, self._own = statement, {}
        self._indices.forget_locals()
        PROGRESS.get().spend(15)

    def _holds(self, statement: Statement, test: ast.expr) -> bool:
        self._begin(statement)

        return bool(self._evaluate(test))

    def _loop(self, statement: Statement, steps: Iterable[Mapping[str, Any]]) -> None:
        carried = Carried(self._scope, accumulated_in(statement))

        for counters in steps:
            self._scope.update(counters)
            carried.begin_step()
            self._block(statement.blocks[0])
            carried.end_step()

        carried.end()

    def _hold(self, names: Iterable[str]) -> None:
        """Triton makes a run-time tensor of a number that is assigned."""
        for key in names:
            if isinstance(self._scope.get(key), int | float):
                self._scope[key] = as_tile(self._scope[key])

    def _evaluate(self, node: ast.expr) -> Any:
        return eval(_compiled(node), self._scope)

    def _look_up(self, part: Counter | Code) -> Array:
        if isinstance(part, Counter):
            return converted(as_tile(self._scope[part.name]).data, tl.int64)

        self._own[part] = tile = as_tile(self._evaluate(part.node))

        return tile.data if tile.dtype.is_floating() else converted(tile.data, tl.int64)

    def _site(self, position: int, *operands: Any) -> Any:
        assert self._statement is not None and self._memory is not None
        site, indices = self._statement.sites[position], self._indices
        assert isinstance(site, Access | Index)
        number = indices(site.offset if isinstance(site, Access) else site.value)
        is_active = indices.mask(site) if isinstance(site, Access) else np.asarray(True)
        PROGRESS.get().spend(indices.steps, indices.lanes)
        indices.steps = indices.lanes = 0
        parts = own_parts(expressions_of(site)) if self._own else ()
        own = [self._own[part] for part in parts if isinstance(part, Code)]
        padding, unset = union(*(t.padding for t in own)), union(*(t.unset for t in own))

        if isinstance(site, Index):
            is_constant = isinstance(number, int)

            return (
                number
                if is_constant
                else Tile(converted(number, tl.int32), tl.int32, padding, unset)
            )

        base, mask = self._memory.pointer(site.pointer), Tile(is_active, tl.int1)
        pointer = replace(base, data=np.asarray(number), padding=padding, unset=unset)

        if site.is_store:
            return self._memory.store(pointer, operands[0], mask)

        if operands[0] is not None and not is_active.all() and indices.underruns(site):
            self._memory.padded.add(site.pointer)

        return self._memory.load(pointer, mask, operands[0])


@functools.lru_cache(_MAX_COMPILED)
def _bound_by(node: ast.stmt) -> list[str]:
    return list(bound_names(node))


@functools.lru_cache(_MAX_COMPILED)
def _compiled(node: ast.expr | ast.stmt) -> types.CodeType:
    if isinstance(node, ast.expr):
        return compile(ast.fix_missing_locations(ast.Expression(_plain(node))), "kernel", "eval")

    return compile(ast.fix_missing_locations(ast.Module([_plain(node)], [])), "kernel", "exec")


def _plain(node: Any) -> Any:
    """A copy without positions, in which sites and logic on tiles are calls."""
    if isinstance(node, Hole):
        return ast.Call(name(_SITE), [ast.Constant(node.index), *map(_plain, node.operands)], [])

    if isinstance(node, ast.BoolOp):
        lazy = [ast.Lambda(ast.arguments([], [], None, [], [], None, []), v) for v in node.values]

        return ast.Call(name(LOGIC[type(node.op)]), list(map(_plain, lazy)), [])

    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return ast.Call(name(LOGIC[ast.Not]), [_plain(node.operand)], [])

    copy = map_children(node, _plain)

    for attribute in ("lineno", "col_offset", "end_lineno", "end_col_offset"):
        with contextlib.suppress(KeyError):
            del vars(copy)[attribute]

    return copy
