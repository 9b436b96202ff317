"""Parses the file that NineToothed generated into a :class:`Kernel`."""

from __future__ import annotations

import ast
import collections
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

from ninetoothed_spec.ir.expr import (
    Alias,
    Binary,
    Code,
    Const,
    Counter,
    Expr,
    Lane,
    Param,
    walk,
)
from ninetoothed_spec.ir.indices import IndexReader, Scope
from ninetoothed_spec.ir.kernel import (
    Access,
    Block,
    Comparison,
    Hole,
    Index,
    Kernel,
    Site,
    Statement,
    expressions_of,
    sites_of,
)
from ninetoothed_spec.ir.signature import (
    Argument,
    Role,
    Signature,
    UnsupportedKernelError,
    launch_call,
    read_signature,
)
from ninetoothed_spec.ir.syntax import LANGUAGE, dotted, map_children, name

_SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Assert, ast.Delete)

_JUMPS = (ast.Pass, ast.Return, ast.Break, ast.Continue)

_COMPOUND = (ast.For, ast.While, ast.If, ast.With)

_RANGES = ("range", f"{LANGUAGE}.range", f"{LANGUAGE}.static_range")

_MINIMA = ("min", f"{LANGUAGE}.minimum")

_CEILING = "at most "
"""Marks the scope's entry for an upper bound on a local. No identifier has a space."""


def find_functions(
    module: ast.Module, kernel_name: str
) -> tuple[ast.FunctionDef, ast.FunctionDef, list[ast.FunctionDef]]:
    """The kernel, its launcher and the pasted helpers of a stock module."""
    kernel, launcher, *helpers = (
        n for n in module.body if isinstance(n, ast.FunctionDef)
    )
    assert (kernel.name, launcher.name) == (kernel_name, f"launch_{kernel_name}")

    return kernel, launcher, helpers


def read_kernel(module: ast.Module, name: str, arguments: Sequence[Argument]) -> Kernel:
    function, launcher, helpers = find_functions(module, name)
    signature = read_signature(function, launcher, arguments)
    reader = _BodyReader(function, signature)
    body = reader.read()
    imports = (n for n in module.body if isinstance(n, ast.ImportFrom))

    return Kernel(
        name=name,
        signature=signature,
        body=body,
        grid=reader.read_grid(launcher),
        sizes={a.name: tuple(map(reader.read_size, a.sizes)) for a in arguments},
        tiles=tuple(dict.fromkeys(reader.find_tiles(body))),
        rebinds=not reader.bindings.keys().isdisjoint(signature.parameters),
        names=frozenset(reader.names),
        preamble=tuple(imports),
        helpers=tuple(helpers),
    )


class _BodyReader:
    def __init__(self, function: ast.FunctionDef, signature: Signature) -> None:
        self._function = function
        self._signature = signature
        self._indices = IndexReader()

        names = [n for n in ast.walk(function) if isinstance(n, ast.Name)]
        self.names = {node.id for node in names}
        self.bindings = collections.Counter(
            node.id for node in names if not isinstance(node.ctx, ast.Load)
        )
        self._parameters: Scope = {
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
        self._pointers: dict[str, str] = {}
        self._counters: dict[ast.For, Counter] = {}
        self._generated: set[Expr] = set()
        self._sites: dict[Site, int] = {}

    def read(self) -> Block:
        parameters = self._signature.parameters.values()

        if self._function.args.kwonlyargs or self._function.args.posonlyargs:
            raise UnsupportedKernelError(
                "it has keyword-only or positional-only parameters"
            )

        if any(p.is_constexpr and p.name in self.bindings for p in parameters):
            raise UnsupportedKernelError("it assigns to a `constexpr` parameter")

        scope = {k: v for k, v in self._parameters.items() if k not in self.bindings}

        # The application's own arithmetic may wrap on purpose, so an expression outside
        # an access is an index only if stock also wrote it inside one. The first
        # reading finds those.
        accesses = (
            site
            for site in sites_of(self._block(self._function.body, scope))
            if isinstance(site, Access)
        )
        parts = walk(expr for access in accesses for expr in expressions_of(access))
        self._generated = {self._indices.flattened(e) for e in parts if not e.is_opaque}

        return self._block(self._function.body, scope)

    def read_size(self, text: str) -> Expr:
        size = self._indices.parse(text, self._parameters)

        return size or Code(ast.parse(text, mode="eval").body)

    def read_grid(self, launcher: ast.FunctionDef) -> Expr:
        """The grid, with the launcher's expressions turned back into parameters."""
        call = launch_call(launcher)
        passed = {
            ast.unparse(value): parameter
            for value, parameter in zip(call.args, self._signature.parameters)
            if parameter not in self.bindings
        }

        def restore(node: ast.expr) -> ast.expr:
            if isinstance(node, ast.Subscript) and dotted(node.value) == "meta":
                return name(ast.literal_eval(node.slice))

            if isinstance(node, ast.Call):
                return name(passed.get(ast.unparse(node), ""))

            return map_children(node, restore)

        assert isinstance(call.func, ast.Subscript) and isinstance(
            call.func.slice, ast.Lambda
        )
        size = cast(ast.Tuple, call.func.slice.body).elts[0]
        grid = self._indices.read_partly(
            restore(size), self._parameters, lambda node: node
        )

        if any(
            isinstance(e, Code) and dotted(e.node) not in self._signature.parameters
            for e in walk([grid])
        ):
            raise UnsupportedKernelError("its grid is not arithmetic on its parameters")

        return grid

    def find_tiles(self, body: Block) -> Iterator[tuple[str, Expr, Expr]]:
        for access in sites_of(body):
            if not isinstance(access, Access):
                continue

            tile = list(
                map(self.read_size, self._signature.arguments[access.argument].tile)
            )
            first_limits: dict[Lane, Expr] = {}

            for term in access.terms:
                assert isinstance(term, Comparison)

                if isinstance(term.left, Lane) and term.is_upper:
                    first_limits.setdefault(term.left, term.right)

            for lane, limit in first_limits.items():
                if limit in tile and len(first_limits) == len(tile):
                    yield access.argument, lane.size, limit

    def _block(self, nodes: list[ast.stmt], outer: Scope) -> Block:
        scope = dict(outer)
        statements = []

        for node in nodes:
            if isinstance(node, _COMPOUND):
                statements.append(self._compound(node, scope))
            elif not isinstance(node, _SIMPLE + _JUMPS):
                raise UnsupportedKernelError(
                    f"it has a `{type(node).__name__}` statement"
                )
            elif not self._inline_prologue(node, scope):
                statement = self._statement(node, scope)

                if alias := self._alias(node, scope):
                    scope[alias.name] = alias
                    statement = replace(statement, alias=alias.name)
                elif (binding := self._only_binding(node)) and (
                    ceiling := self._ceiling(binding[1], scope)
                ):
                    scope[_CEILING + binding[0]] = ceiling

                statements.append(statement)

        return tuple(statements)

    def _only_binding(self, node: ast.stmt) -> tuple[str, ast.expr] | None:
        match node:
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(
                ast.Name(target), _, ast.expr() as value
            ) if (
                self.bindings[target] == 1 and target not in self._signature.parameters
            ):
                return target, value

        return None

    def _inline_prologue(self, node: ast.stmt, scope: dict[str, Expr]) -> bool:
        """Absorb one of the assignments that stock puts before the application."""
        binding = self._only_binding(node)

        if binding is None or node not in self._prologue:
            return False

        target, value = binding
        pointer = self._signature.parameters.get(dotted(value) or "")

        if pointer is not None and pointer.role is Role.POINTER:
            self._pointers[target] = pointer.name
        elif target == "ninetoothed_pid":
            scope[target] = self._indices.program_id()
        elif (index := self._indices.read(value, scope)) and index.is_tensor:
            scope[target] = index
        else:
            return False

        return True

    def _alias(self, node: ast.stmt, scope: Scope) -> Alias | None:
        binding = self._only_binding(node)
        value = binding and self._indices.read(binding[1], scope)

        if binding is None or value is None or value.is_tensor:
            return None

        return self._indices.make(Alias, binding[0], value)

    def _compound(
        self, node: ast.For | ast.While | ast.If | ast.With, scope: Scope
    ) -> Statement:
        header = map_children(node, lambda child: child)
        bodies = [node.body, getattr(node, "orelse", [])]
        vars(header).update(body=[], orelse=[])
        counter = self._counter(node, scope) if isinstance(node, ast.For) else None

        inner = scope if counter is None else {**scope, counter.name: counter}
        blocks = (self._block(bodies[0], inner), self._block(bodies[1], scope))

        if counter is None or not counter.reaches_stop:
            return replace(
                self._statement(header, scope), blocks=blocks, counter=counter
            )

        assert isinstance(header, ast.For) and isinstance(header.iter, ast.Call)
        ends = (counter.start, counter.stop)
        self._sites = {}
        keywords = [self._template(keyword, scope) for keyword in header.iter.keywords]

        if self._sites:
            raise UnsupportedKernelError("a loop's options depend on an index")

        header.iter = ast.Call(
            header.iter.func, [Hole(i, []) for i in range(3)], keywords
        )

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

        is_rebound = self.bindings[node.target.id] > 1 and any(
            isinstance(inner, ast.Name)
            and inner.id == node.target.id
            and not isinstance(inner.ctx, ast.Load)
            for statement in node.body
            for inner in ast.walk(statement)
        )

        if (
            function not in _RANGES
            or function in self.bindings
            or is_rebound
            or not 1 <= len(limits) <= 3
            or any(limit is None or Lane in limit.kinds for limit in limits)
            or any(k.arg in (None, "arg1", "arg2", "step") for k in node.iter.keywords)
        ):
            return None

        zero, one = self._indices.make(Const, 0), self._indices.make(Const, 1)
        known = (
            [zero] * (len(limits) == 1) + [limit for limit in limits if limit] + [one]
        )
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
            case ast.Call(function, arguments, []) if (
                dotted(function) in _MINIMA and dotted(function) not in self.bindings
            ):
                bounds = (self._indices.read(argument, scope) for argument in arguments)

                return next((b for b in bounds if b and b.is_uniform), None)

        return None

    def _statement(self, node: ast.stmt, scope: Scope) -> Statement:
        self._sites = {}
        template = map_children(node, lambda child: self._template(child, scope))

        return Statement(template, tuple(self._sites))

    def _hole(self, site: Site, *operands: ast.expr) -> Hole:
        return Hole(self._sites.setdefault(site, len(self._sites)), list(operands))

    def _template(self, node: Any, scope: Scope) -> Any:
        """``node``, with holes for the accesses and indices in it."""
        if isinstance(node, ast.Name):
            if not isinstance(node.ctx, ast.Load):
                return node

            if node.id in self._pointers:
                return name(self._pointers[node.id])

        if isinstance(node, ast.Call) and (hole := self._access(node, scope)):
            return hole

        if isinstance(node, ast.expr) and (index := self._indices.read(node, scope)):
            if self._is_generated(node, index):
                return self._hole(Index(index, index))

            if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Tuple):
                chosen = self._indices.read(node.slice, scope)
                assert isinstance(chosen, Const)

                return self._template(node.value.elts[chosen.value], scope)

        if isinstance(node, ast.BinOp) and self._is_memory_offset(node):
            index = self._indices.read_partly(
                node, scope, lambda n: self._template(n, scope)
            )

            if index.is_tensor:
                return self._hole(Index(index, index))

        match node:
            # `x[i].dtype` needs no load.
            case ast.Attribute(ast.Call() as call, "dtype") if address := self._address(
                call
            ):
                pointer = self._pointers[address[0]]

                return ast.parse(f"{pointer}.type.element_ty", mode="eval").body

        return map_children(node, lambda child: self._template(child, scope))

    def _is_generated(self, node: ast.expr, index: Expr) -> bool:
        if isinstance(node, ast.Name):
            return index.is_tensor

        return (
            isinstance(index, Binary)
            and self._indices.flattened(index) in self._generated
        )

    def _is_memory_offset(self, node: ast.expr) -> bool:
        """Whether ``node`` is a sum of products with strides, as ``.offsets()`` is."""
        match node:
            case ast.BinOp(left, ast.Add(), right):
                return self._is_memory_offset(right) and self._is_memory_offset(left)
            case ast.BinOp(_, ast.Mult(), ast.Name(factor)) if (
                factor in self._parameters
            ):
                return self._signature.parameters[factor].role is Role.STRIDE

        return False

    def _address(self, call: ast.Call) -> tuple[str, ast.expr] | None:
        """The base and the offset, if ``call`` has the form of a generated access."""
        form = (dotted(call.func), len(call.args), *(k.arg for k in call.keywords))

        if form in (
            (f"{LANGUAGE}.load", 1, "mask", "other"),
            (f"{LANGUAGE}.store", 2, "mask"),
        ):
            match call.args[0]:
                case ast.BinOp(ast.Name(base), ast.Add(), offset) if (
                    base in self._pointers
                ):
                    return base, offset

        return None

    def _access(self, call: ast.Call, scope: Scope) -> Hole | None:
        address = self._address(call)

        if address is None:
            return None

        def read(node: ast.expr) -> Expr:
            return self._indices.read_partly(
                node, scope, lambda n: self._template(n, scope)
            )

        terms = []
        mask = call.keywords[0].value

        while isinstance(mask, ast.BinOp):
            term, mask = mask.right, mask.left
            assert isinstance(term, ast.Compare) and isinstance(
                term.ops[0], ast.Lt | ast.GtE
            )
            is_upper = isinstance(term.ops[0], ast.Lt)
            terms.append(
                Comparison(read(term.left), is_upper, read(term.comparators[0]))
            )

        assert isinstance(mask, ast.Constant) and mask.value is True
        pointer = self._signature.parameters[self._pointers[address[0]]]
        assert pointer.argument is not None
        is_store = len(call.args) == 2
        operand = call.args[1] if is_store else call.keywords[1].value
        access = Access(
            pointer.argument,
            pointer.name,
            is_store,
            read(address[1]),
            tuple(terms[::-1]),
        )

        return self._hole(access, self._template(operand, scope))
