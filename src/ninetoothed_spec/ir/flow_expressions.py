"""Turns one statement's expressions into values. Syntax that is not listed here is opaque."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ninetoothed_spec.ir.expr import Alias, Code, Expr
from ninetoothed_spec.ir.flow import Helper, Kind, Step, Touch, Value
from ninetoothed_spec.ir.operations import LIBDEVICE, OPERATORS, PARAMETERS, SYNONYMS, touch_of
from ninetoothed_spec.ir.scopes import Scope
from ninetoothed_spec.ir.statements import Access, Hole, Index, expressions_of
from ninetoothed_spec.ir.syntax import bound_names

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


class Expressions:
    def __init__(self, step: Step, scope: Scope, helpers: Mapping[str, Helper]) -> None:
        self._step = step
        self._scope = scope
        self._helpers = helpers
        self._is_certain = True

    def add(self, kind: Kind, name: str, operands: Iterable[Value] = (), **fields: Any) -> Value:
        value = Value(
            kind, name, list(operands), step=self._step, is_certain=self._is_certain, **fields
        )
        self._step.values.append(value)
        self._scope.values.append(value)

        return value

    def operation(self, name: str, node: ast.expr | None, *nodes: ast.expr) -> Value:
        return self._operation(name, node, nodes, [self.read(operand) for operand in nodes])

    def read(self, node: ast.expr) -> Value:
        match node:
            case Hole():
                return self._site(node)
            case ast.Name(name):
                return self._scope.read(name, self._step)
            case ast.Constant(constant):
                return self.add(Kind.CONSTANT, "", node=node, constant=constant, is_fixed=True)
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if (
                type(operator) in OPERATORS
            ):
                return self.operation(OPERATORS[type(operator)], node, left, right)
            case ast.UnaryOp(unary, operand):
                return self.operation(OPERATORS[type(unary)], node, operand)
            case ast.Compare(left, _, others):
                return self._lazy("compare", node, [left, *others], 2)
            case ast.BoolOp(logic, operands):
                return self._lazy(OPERATORS[type(logic)], node, operands, 1)
            case ast.IfExp(test, chosen, other):
                return self._lazy("select", node, [test, chosen, other], 1)
            case ast.Tuple(items) | ast.List(items) if not _has_star(items):
                return self.operation(type(node).__name__.lower(), node, *items)
            case ast.Slice(None, None, None):
                return self.operation("slice", node)
            case ast.Subscript(owner, key):
                return self._item(node, owner, key)
            case ast.Attribute(owner, member):
                return self._attribute(node, self.read(owner), member)
            case ast.Call():
                return self._call(node)

        return self.opaque(node)

    def opaque(self, tree: ast.AST) -> Value:
        """Reads the parts of ``tree``, which may run any number of times and bind names."""
        bound = dict.fromkeys(bound_names(tree))
        earlier = [self._scope.locals.get(name) for name in bound]
        made = self.add(Kind.OPAQUE, "part")

        # Triton lets a comprehension's variable outlive it, and Python does not.
        for name, binding in zip(bound, earlier):
            self._scope.bind(name, made, self._step)
            self._scope.merge(name, self._step, binding, self._scope.locals[name])

        with self._uncertain():
            made.operands += map(self.read, _parts(tree))

        name = "comprehension" if isinstance(tree, _COMPREHENSIONS) else type(tree).__name__

        return self.add(Kind.OPAQUE, name, [made])

    @contextlib.contextmanager
    def _uncertain(self) -> Iterator[None]:
        before, self._is_certain = self._is_certain, False

        yield

        self._is_certain = before

    def _operation(
        self, name: str, node: ast.expr | None, nodes: Sequence[ast.expr], operands: list[Value]
    ) -> Value:
        is_fixed = all(operand.is_fixed for operand in operands)

        return self.add(
            Kind.CALL, name, operands, node=node, operand_nodes=list(nodes), is_fixed=is_fixed
        )

    def _lazy(self, name: str, node: ast.expr, nodes: list[ast.expr], eager: int) -> Value:
        """:param eager: How many of the operands are always evaluated."""
        operands = [self.read(operand) for operand in nodes[:eager]]

        with self._uncertain():
            operands += map(self.read, nodes[eager:])

        return self._operation(name, node, nodes, operands)

    def _site(self, hole: Hole) -> Value:
        site = self._step.statement.sites[hole.index]
        indices = []

        # An index from data is written out in the address, and again in the mask.
        with self._uncertain():
            for part in own_parts(expressions_of(site)):
                indices.append(self._own_part(part))

        name, touch = "index" if isinstance(site, Index) else "test", Touch.NONE

        if isinstance(site, Access):
            name, touch = ("store", Touch.WRITE) if site.is_store else ("load", Touch.READ)

        return self.add(
            Kind.SITE,
            name,
            [self.read(operand) for operand in hole.operands],
            indices=indices,
            node=hole,
            operand_nodes=list(hole.operands),
            site=site,
            touch=touch,
        )

    def _own_part(self, part: Code | Alias) -> Value:
        if isinstance(part, Code):
            return self.read(part.node)

        return self._scope.read(part.name, self._step)

    def _item(self, node: ast.expr, owner: ast.expr, key: ast.expr) -> Value:
        whole, position = operands = [self.read(owner), self.read(key)]

        if (
            isinstance(owner, ast.Name)
            and whole.calls("tuple")
            and type(position.constant) is int
            and position.constant < len(whole.operands)
        ):
            return whole.operands[position.constant]

        return self._operation("getitem", node, [owner, key], operands)

    def _attribute(self, node: ast.Attribute, owner: Value, member: str) -> Value:
        if owner.kind is Kind.SYMBOL:
            return self.add(Kind.SYMBOL, f"{owner.name}.{member}", node=node)

        if member == "T":
            return self._operation("trans", node, [node.value], [owner])

        return self.add(Kind.ATTRIBUTE, member, [owner], node=node)

    def _call(self, node: ast.Call) -> Value:
        passed: list[tuple[Value, ast.expr | None]] = []

        if isinstance(node.func, ast.Attribute):
            owner, member = self.read(node.func.value), node.func.attr

            if owner.kind is Kind.SYMBOL:
                kind, name = Kind.CALL, _operation_name(f"{owner.name}.{member}")
            elif owner.kind is Kind.OPAQUE and owner.step is None:
                kind, name = Kind.OPAQUE, member
            else:
                kind, name, passed = Kind.CALL, member, [(owner, node.func.value)]
        else:
            kind, name = self._callee(callee := self.read(node.func))
            passed = [(callee, node.func)] * (kind is Kind.OPAQUE)

        name = SYNONYMS.get(name, name) if kind is Kind.CALL else name
        touch = self._touch(kind, name, is_method=bool(passed))
        # Triton evaluates the keywords first, and Python last.
        with self._uncertain() if node.args and node.keywords else contextlib.nullcontext():
            keywords = {k.arg or "**": (self.read(k.value), k.value) for k in node.keywords}

        is_unpacked = "**" in keywords

        for argument in node.args:
            if not isinstance(argument, ast.Starred):
                passed.append((self.read(argument), argument))
            elif (items := self.read(argument.value)).calls("tuple"):
                passed += [(item, None) for item in items.operands]
            else:
                passed.append((items, None))
                is_unpacked = True

        for parameter in self._parameters(kind, name)[len(passed) :]:
            if parameter not in keywords:
                break

            passed.append(keywords.pop(parameter))

        operands = [value for value, _ in passed]
        options = {keyword: value for keyword, (value, _) in keywords.items()}

        # An operation such as `reduce` calls the helper that it is given.
        for value in (*operands, *options.values()):
            if value.kind is Kind.FUNCTION and value.name in self._helpers:
                touch |= self._helpers[value.name].touch

        return self.add(
            Kind.OPAQUE if is_unpacked else kind,
            name,
            operands,
            options=options,
            node=node,
            operand_nodes=[operand for _, operand in passed],
            touch=touch,
        )

    def _callee(self, value: Value) -> tuple[Kind, str]:
        if value.kind is Kind.SYMBOL:
            return Kind.CALL, _operation_name(value.name)

        if value.kind is Kind.FUNCTION:
            return Kind.HELPER if value.name in self._helpers else Kind.BUILTIN, value.name

        return Kind.OPAQUE, value.name

    def _touch(self, kind: Kind, name: str, is_method: bool) -> Touch:
        if kind is Kind.CALL:
            return touch_of(name, is_method)

        if kind is Kind.HELPER:
            return self._helpers[name].touch

        return Touch.NONE if kind is Kind.BUILTIN else Touch.BOTH

    def _parameters(self, kind: Kind, name: str) -> Sequence[str]:
        if kind is Kind.HELPER:
            return self._helpers[name].parameters

        if name.startswith("atomic_"):
            return ("pointer",)

        return PARAMETERS.get(name, ()) if kind is Kind.CALL else ()


def _operation_name(path: str) -> str:
    return LIBDEVICE * (LIBDEVICE in path) + path.rpartition(".")[2]


def _has_star(nodes: list[ast.expr]) -> bool:
    return any(isinstance(node, ast.Starred) for node in nodes)


def _parts(tree: ast.AST) -> Iterator[ast.expr]:
    """The outermost expressions below ``tree`` that are evaluated."""
    for child in ast.iter_child_nodes(tree):
        is_target = isinstance(getattr(child, "ctx", None), ast.Store | ast.Del)

        if isinstance(child, ast.expr) and not (is_target or isinstance(child, ast.Starred)):
            yield child
        else:
            yield from _parts(child)


def own_parts(roots: Iterable[Expr]) -> Iterator[Code | Alias]:
    """What the application itself contributes to index expressions."""
    seen: set[Expr] = set()
    pending = list(roots)[::-1]

    while pending:
        if (expr := pending.pop()) not in seen and expr.kinds & {Code, Alias}:
            seen.add(expr)

            if isinstance(expr, Code | Alias):
                yield expr
            else:
                pending += expr.operands[::-1]
