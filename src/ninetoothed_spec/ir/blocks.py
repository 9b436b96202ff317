"""Reads a kernel's body, tracking which names hold known indices."""

from __future__ import annotations

import ast
import collections
import itertools
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import cast

from ninetoothed_spec.ir.expr import Alias, Const, Counter, Expr, Lane, Param, walk
from ninetoothed_spec.ir.indices import IndexReader, Scope
from ninetoothed_spec.ir.signature import Role, Signature, UnsupportedKernelError
from ninetoothed_spec.ir.statements import (
    Access,
    Block,
    Hole,
    Index,
    Statement,
    expressions_of,
    sites_of,
)
from ninetoothed_spec.ir.syntax import COMPOUND, LANGUAGE, bound_names, dotted, header_of
from ninetoothed_spec.ir.templates import TemplateReader

_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Assert, ast.Delete)

_JUMPS = (ast.Pass, ast.Return, ast.Raise, ast.Break, ast.Continue)

_BINDING_EXPRESSIONS = (ast.NamedExpr, ast.comprehension, ast.Lambda)

_RANGES = ("range", f"{LANGUAGE}.range", f"{LANGUAGE}.static_range")

_MINIMA = ("min", f"{LANGUAGE}.minimum")

_CEILING = "at most "
"""Marks the scope's entry for an upper bound on a local. No identifier has a space."""

# The prover recurses into aliases, and their polynomials may double with each.
_MAX_ALIAS_DEPTH = 16


class BlockReader:
    """:ivar names: Every name in the body.
    :ivar bindings: How often each name is bound.
    :ivar parameters: The kernel's integer parameters.
    """

    def __init__(
        self,
        function: ast.FunctionDef,
        signature: Signature,
        indices: IndexReader,
        helpers: Collection[str],
    ) -> None:
        self._function = function
        self._signature = signature
        self._indices = indices
        self._templates = TemplateReader(signature, indices)

        names = [n for n in ast.walk(function) if isinstance(n, ast.Name)]
        self.names = {node.id for node in names}
        self.bindings = collections.Counter(
            node.id for node in names if not isinstance(node.ctx, ast.Load)
        )
        self._shadowed = {*self.bindings, *helpers}
        self._depths: dict[Expr, int] = {}
        self.parameters: Scope = {
            p.name: self._indices.make(Param, p.name)
            for p in signature.parameters.values()
            if p.is_index
        }
        prefixes = "|".join(re.escape(a.prefix) for a in signature.arguments.values())
        generated = re.compile(
            rf"ninetoothed_pid|(ninetoothed_)?({prefixes})_(index_\d+|pointers|seq_\w+)"
        )
        self._prologue = set(
            itertools.takewhile(
                lambda node: (
                    isinstance(node, ast.Assign)
                    and generated.fullmatch(ast.unparse(node.targets[0]))
                ),
                function.body,
            )
        )
        self._counters: dict[ast.For, Counter] = {}

    def read(self) -> Block:
        parameters = self._signature.parameters.values()

        if self._function.args.kwonlyargs or self._function.args.posonlyargs:
            raise UnsupportedKernelError("it has keyword-only or positional-only parameters")

        if any(p.is_constexpr and p.name in self.bindings for p in parameters):
            raise UnsupportedKernelError("it assigns to a `constexpr` parameter")

        scope = {k: v for k, v in self.parameters.items() if k not in self.bindings}

        # The application's own arithmetic may wrap on purpose, so an expression outside
        # an access is an index only if stock also wrote it inside one. The first
        # reading finds those.
        accesses = (
            site
            for site in sites_of(self._block(self._function.body, scope))
            if isinstance(site, Access)
        )
        parts = walk(expr for access in accesses for expr in expressions_of(access))
        self._templates.generated = {self._indices.flattened(e) for e in parts if not e.is_opaque}

        body = self._block(self._function.body, scope)

        # One within a branch may never run.
        if obstacle := next((statement.obstacle for statement in body if statement.obstacle), None):
            raise UnsupportedKernelError(obstacle)

        return body

    def _block(self, nodes: list[ast.stmt], outer: Scope) -> Block:
        scope = dict(outer)
        statements = []

        for node in nodes:
            if self._inline_prologue(node, scope):
                continue

            own = header_of(node) if isinstance(node, COMPOUND) else node
            parts = [part for part in ast.walk(own) if isinstance(part, _BINDING_EXPRESSIONS)]
            _forget(scope, (name for part in parts for name in bound_names(part)))
            known: dict[str, Expr] = {}

            if obstacle := _obstacle(own, parts):
                statements.append(Statement(node, obstacle=obstacle))
            elif isinstance(node, COMPOUND):
                statements.append(self._compound(node, scope))
            else:
                statement, known = self._templates.statement(node, scope), self._known(node, scope)
                alias = next((name for name in known if not name.startswith(_CEILING)), None)
                statements.append(replace(statement, alias=alias))

            _forget(scope, bound_names(node))
            scope.update(known)

        return tuple(statements)

    def _is_shadowed(self, function: str | None) -> bool:
        return str(function).partition(".")[0] in self._shadowed

    def _binding(self, node: ast.stmt) -> tuple[str, ast.expr] | None:
        match node:
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(
                ast.Name(target), _, ast.expr() as value
            ) if target not in self._signature.parameters:
                return target, value

        return None

    def _inline_prologue(self, node: ast.stmt, scope: dict[str, Expr]) -> bool:
        """Absorb one of the assignments that stock puts before the application."""
        binding = self._binding(node)

        if binding is None or node not in self._prologue or self.bindings[binding[0]] > 1:
            return False

        target, value = binding
        pointer = self._signature.parameters.get(dotted(value) or "")

        if pointer is not None and pointer.role is Role.POINTER:
            self._templates.pointers[target] = pointer.name
        elif target == "ninetoothed_pid":
            scope[target] = self._indices.program_id()
        elif (index := self._indices.read(value, scope)) and index.is_tensor:
            scope[target] = index
        else:
            return False

        return True

    def _known(self, node: ast.stmt, scope: Scope) -> dict[str, Expr]:
        """What an assignment adds to the scope, until its target is bound again."""
        if (binding := self._binding(node)) is None:
            return {}

        target, value = binding[0], self._indices.read(binding[1], scope)

        if value is None or value.is_tensor:
            ceiling = self._ceiling(binding[1], scope)

            return {_CEILING + target: ceiling} if ceiling else {}

        depth = 1 + max(self._depths.get(part, 0) for part in walk([value]))
        alias = self._indices.make(Alias, target, value)
        self._depths[alias] = depth

        return {target: alias} if depth <= _MAX_ALIAS_DEPTH else {}

    def _compound(self, node: ast.For | ast.While | ast.If | ast.With, scope: Scope) -> Statement:
        header = header_of(node)
        counter = self._counter(node, scope) if isinstance(node, ast.For) else None
        # From its second step on, a loop sees what its body has bound.
        outer = scope if isinstance(node, ast.If) else _without(scope, bound_names(node))
        scope = outer if isinstance(node, ast.While) else scope
        inner = outer if counter is None else {**outer, counter.name: counter}
        blocks = (self._block(node.body, inner), self._block(getattr(node, "orelse", []), outer))

        if counter is None or not counter.reaches_stop:
            return replace(self._templates.statement(header, scope), blocks=blocks, counter=counter)

        assert isinstance(header, ast.For) and isinstance(header.iter, ast.Call)
        ends = (counter.start, counter.stop)
        options = ast.Expr(ast.Call(header.iter.func, [], header.iter.keywords))
        template = self._templates.statement(options, scope)

        if template.sites:
            raise UnsupportedKernelError("a loop's options depend on an index")

        header.iter = cast(ast.Call, cast(ast.Expr, template.node).value)
        header.iter.args = [Hole(i, []) for i in range(3)]

        return Statement(
            header,
            (
                *(Index(end, end, is_limit=not counter.is_static) for end in ends),
                # Triton reverses a loop only for a constant step.
                Index(counter.step, counter.step),
            ),
            blocks,
            counter,
        )

    def _counter(self, node: ast.For, scope: Scope) -> Counter | None:
        if node in self._counters:
            return self._counters[node]

        if not isinstance(node.target, ast.Name) or not isinstance(node.iter, ast.Call):
            return None

        function = dotted(node.iter.func)
        limits = [self._indices.read(argument, scope) for argument in node.iter.args]
        reaches_stop = all(limits)

        # `range(min(a, b))` stays below `a` whatever `b` is. Causal attention loops so.
        if not reaches_stop and len(limits) <= 2:
            limits[-1] = limits[-1] or self._ceiling(node.iter.args[-1], scope)

        is_rebound = any(node.target.id in bound_names(statement) for statement in node.body)

        if (
            function not in _RANGES
            or self._is_shadowed(function)
            or is_rebound
            or not 1 <= len(limits) <= 3
            or any(limit is None or Lane in limit.kinds for limit in limits)
            or any(k.arg in (None, "arg1", "arg2", "step") for k in node.iter.keywords)
        ):
            return None

        zero, one = self._indices.make(Const, 0), self._indices.make(Const, 1)
        known = [zero] * (len(limits) == 1) + [limit for limit in limits if limit] + [one]
        is_static = function == _RANGES[2]
        self._counters[node] = Counter(
            node.target.id, known[0], known[1], known[2], is_static, reaches_stop
        )

        return self._counters[node]

    def _ceiling(self, node: ast.expr, scope: Scope) -> Expr | None:
        """A uniform upper bound on a minimum, or on a local that holds one."""
        match node:
            case ast.Name(local):
                return scope.get(_CEILING + local)
            case ast.Call(function, arguments, []) if dotted(
                function
            ) in _MINIMA and not self._is_shadowed(dotted(function)):
                bounds = (self._indices.read(argument, scope) for argument in arguments)

                return next((b for b in bounds if b and b.is_uniform), None)

        return None


def _obstacle(node: ast.stmt, parts: Iterable[ast.AST]) -> str | None:
    if not isinstance(node, _SIMPLE + _JUMPS + COMPOUND):
        return f"it has a `{type(node).__name__}` statement"

    # Its parameters would shadow names without binding them.
    return "it has a `lambda`" if any(isinstance(part, ast.Lambda) for part in parts) else None


def _forget(scope: dict[str, Expr], names: Iterable[str]) -> None:
    for name in names:
        scope.pop(name, None)
        scope.pop(_CEILING + name, None)


def _without(scope: Scope, names: Iterable[str]) -> Scope:
    _forget(rest := dict(scope), names)

    return rest
