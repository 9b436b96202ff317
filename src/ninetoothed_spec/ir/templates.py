"""Finds the accesses and indices within one statement."""

from __future__ import annotations

import ast
import functools
from typing import Any

from ninetoothed_spec.ir.expr import Binary, Const, Expr, Lane, Param, walk
from ninetoothed_spec.ir.indices import IndexReader, Scope
from ninetoothed_spec.ir.signature import Role, Signature
from ninetoothed_spec.ir.statements import Access, Comparison, Hole, Index, Site, Statement
from ninetoothed_spec.ir.syntax import LANGUAGE, dotted, map_children, name


class TemplateReader:
    """:ivar pointers: The pointer parameter behind each name that stock gives one.
    :ivar generated: The expressions that stock wrote within accesses, with 1-D lanes.
    """

    def __init__(self, signature: Signature, indices: IndexReader) -> None:
        self.pointers: dict[str, str] = {}
        self.generated: set[Expr] = set()
        self._signature = signature
        self._indices = indices
        self._sites: dict[Site, int] = {}

    def statement(self, node: ast.stmt, scope: Scope) -> Statement:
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

            if node.id in self.pointers:
                return name(self.pointers[node.id])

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
            index = self._indices.read_partly(node, scope, lambda n: self._template(n, scope))

            if index.is_tensor and not self._has_hash(index):
                return self._hole(Index(index, index))

        match node:
            # `x[i].dtype` needs no load.
            case ast.Attribute(ast.Call() as call, "dtype") if address := self._address(call):
                pointer = self.pointers[address[0]]

                return ast.parse(f"{pointer}.type.element_ty", mode="eval").body

        return map_children(node, lambda child: self._template(child, scope))

    def _is_generated(self, node: ast.expr, index: Expr) -> bool:
        if isinstance(node, ast.Name):
            return index.is_tensor

        return isinstance(index, Binary) and self._indices.flattened(index) in self.generated

    def _is_memory_offset(self, node: ast.expr) -> bool:
        """Whether ``node`` is a sum of products with strides, as ``.offsets()`` is."""
        match node:
            case ast.BinOp(left, ast.Add(), right):
                return self._is_memory_offset(right) and self._is_memory_offset(left)
            case ast.BinOp(_, ast.Mult(), ast.Name(factor)) if factor in self._signature.parameters:
                return self._signature.parameters[factor].role is Role.STRIDE

        return False

    def _has_hash(self, index: Expr) -> bool:
        """Whether the application divides a product of its own, which may be meant to wrap.

        Stock scales the index of a level and then adds the lanes.
        """

        def is_extent(factor: Expr) -> bool:
            parameters = self._signature.parameters

            return isinstance(factor, Param) and parameters[factor.name].role is not Role.SCALAR

        def own(root: Expr, *symbols: str) -> list[Binary]:
            return [
                part
                for part in walk([root])
                if isinstance(part, Binary) and part.symbol in symbols and not part.is_uniform
                if part.is_opaque or self._indices.flattened(part) not in self.generated
            ]

        return any(
            any(isinstance(f, Binary) and Lane in f.kinds for f in product.operands)
            or (product.is_opaque and Lane not in division.kinds)
            for division in own(index, "//", "%")
            for product in own(division.left, "*")
            if not any(map(is_extent, product.operands))
        )

    def _address(self, call: ast.Call) -> tuple[str, ast.expr] | None:
        """The base and the offset, if ``call`` has the form of a generated access."""
        form = (dotted(call.func), len(call.args), *(k.arg for k in call.keywords))

        if form in ((f"{LANGUAGE}.load", 1, "mask", "other"), (f"{LANGUAGE}.store", 2, "mask")):
            match call.args[0]:
                case ast.BinOp(ast.Name(base), ast.Add(), offset) if base in self.pointers:
                    return base, offset

        return None

    def _access(self, call: ast.Call, scope: Scope) -> Hole | None:
        address = self._address(call)

        if address is None:
            return None

        def read(node: ast.expr) -> Expr:
            return self._indices.read_partly(node, scope, lambda n: self._template(n, scope))

        terms = []
        mask = call.keywords[0].value

        while isinstance(mask, ast.BinOp):
            term, mask = mask.right, mask.left
            assert isinstance(term, ast.Compare) and isinstance(term.ops[0], ast.Lt | ast.GtE)
            is_upper = isinstance(term.ops[0], ast.Lt)
            terms.append(Comparison(read(term.left), is_upper, read(term.comparators[0])))

        assert isinstance(mask, ast.Constant) and mask.value is True
        pointer = self._signature.parameters[self.pointers[address[0]]]
        assert pointer.argument is not None
        is_store = len(call.args) == 2
        operand = call.args[1] if is_store else call.keywords[1].value
        offset, terms = read(address[1]), terms[::-1]
        coordinates = self._coordinates(pointer.argument, offset, terms)
        access = Access(pointer.argument, pointer.name, is_store, coordinates, offset, tuple(terms))

        return self._hole(access, self._template(operand, scope))

    def _coordinates(
        self, argument: str, offset: Expr, terms: list[Comparison]
    ) -> tuple[Expr | None, ...]:
        """A mask ends with two bounds on each coordinate. The offset must be made of those."""
        rank = len(self._signature.arguments[argument].sizes)
        coordinates = [term.left for term in terms[-2 * rank :: 2]]
        summands: list[Expr] = []

        for dim, coordinate in enumerate(coordinates):
            stride = self._signature.find(Role.STRIDE, argument, dim)
            step = self._indices.make(Param, stride.name if stride else "")

            if coordinate is self._indices.make(Const, 1):
                summands.append(step)
            elif coordinate is not self._indices.make(Const, 0):
                summands.append(self._indices.make(Binary, "*", coordinate, step))

        add = functools.partial(self._indices.make, Binary, "+")
        total = functools.reduce(add, summands) if summands else self._indices.make(Const, 0)

        if total is not offset or len(coordinates) < rank:
            return (None,) * rank

        return tuple(None if coordinate.is_opaque else coordinate for coordinate in coordinates)
