"""Writes a :class:`Kernel` as a Python module."""

from __future__ import annotations

import ast
import functools
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ninetoothed_spec.arith.polynomial import Polynomial, Quotient, Reciprocal
from ninetoothed_spec.arith.text import as_python
from ninetoothed_spec.codegen.arithmetic import Arithmetic, Widening, label_for, shape_tuple
from ninetoothed_spec.codegen.boxes import through_descriptor
from ninetoothed_spec.codegen.graph import Graph, Value
from ninetoothed_spec.codegen.inputs import Boxes, Input, Inputs
from ninetoothed_spec.codegen.turns import in_turns
from ninetoothed_spec.compat import dialect
from ninetoothed_spec.guards.width import Widths
from ninetoothed_spec.ir.expr import (
    Binary,
    Code,
    Const,
    Expr,
    Normal,
    Param,
    Shape,
    broadcast,
    evaluate,
)
from ninetoothed_spec.ir.helpers import helper_source
from ninetoothed_spec.ir.kernel import Kernel, normal_forms
from ninetoothed_spec.ir.lower import Lowering, shape_of
from ninetoothed_spec.ir.names import Names, temporary_label
from ninetoothed_spec.ir.statements import Access, Block, Bound, Hole, Index, Site, Statement, Term
from ninetoothed_spec.ir.syntax import LANGUAGE, dotted, literal, map_children, name

_LINE_LENGTH = 88

_DESCRIPTOR_IMPORT = "    from triton.tools.tensor_descriptor import TensorDescriptor\n\n"

_DIVIDE = """\
@triton.jit
def {name}(x, multiplier, shift):
    high = {tl}.umulhi(x.to({tl}.uint32) * 2, multiplier.to({tl}.uint32))
    return (high >> shift.to({tl}.uint32)).to({tl}.int32)"""


@dataclass(frozen=True)
class Written:
    """:param definition: The imports and the kernel, which is all that Triton needs.
    :param launcher: A function that launches it, for whoever reads or copies the source.
    :param inputs: What to pass for each of the kernel's parameters.
    """

    definition: str
    launcher: str
    inputs: tuple[Input, ...]

    @property
    def source(self) -> str:
        return f"{self.definition}\n\n{self.launcher}"


class Writer:
    def __init__(
        self,
        kernel: Kernel,
        constants: Mapping[str, int],
        sizes: Mapping[str, tuple[Polynomial, ...]],
        lowering: Lowering,
        widths: Widths,
    ) -> None:
        self._kernel = kernel
        self._constants = constants
        self._lowering = lowering
        self._widths = widths
        self._parameters = kernel.signature.parameters

        own_names = kernel.names - self._parameters.keys()
        self._names = Names([*own_names, kernel.name, f"launch_{kernel.name}", *kernel.helpers])
        self._language = self._names.fresh("tl")
        self._divide = self._names.fresh("divide")
        self._inputs = Inputs(kernel.signature, sizes, self._names)
        self._graph = Graph(self._names)
        self._locals: dict[str, str] = {}
        self._sites: tuple[Site, ...] = ()
        self._users: dict[Value, set[str]] = {}
        self._arithmetic = Arithmetic(
            self._graph,
            self._inputs,
            constants,
            self._language,
            widths.index,
            (a for p in normal_forms(kernel) for a in p.walk() if isinstance(a, Quotient)),
            kernel.reciprocals if widths.index == 32 else (),
            self._divide,
            self._fill,
        )

    def write(self) -> Written:
        own = functools.partial(self._block, self._kernel.body)
        turns = self._kernel.turns
        body = self._graph.render(
            in_turns(turns, own, self._arithmetic, self._names) if turns else own(0)
        )
        inputs = self._inputs.ordered()
        parameters = [
            f"{identifier}: {self._language}.constexpr"
            if isinstance(value, str) and self._parameters[value].is_constexpr
            else identifier
            for identifier, value in inputs.items()
        ]
        imports = ["import triton", f"import {LANGUAGE} as {self._language}"]
        statements = "\n".join(map(ast.unparse, body))
        # Triton would compile again for each of these that is 1 or a multiple of 16.
        constants = [
            identifier
            for identifier, value in inputs.items()
            if isinstance(value, Polynomial) and isinstance(value.as_atom(), Reciprocal)
        ]
        decorator = "@triton.jit" + f"(do_not_specialize={constants})" * bool(constants)
        sections = [
            "\n".join(imports + list(map(ast.unparse, self._kernel.preamble))),
            f"{decorator}\n{_wrapped(f'def {self._kernel.name}', parameters, '')}:\n"
            + textwrap.indent(statements, "    "),
            *[_DIVIDE.format(name=self._divide, tl=self._language)] * bool(constants),
            *sorted(map(helper_source, self._kernel.helpers.values())),
        ]

        return Written(
            "\n\n\n".join(sections) + "\n",
            self._launcher(list(inputs.values())),
            tuple(inputs.values()),
        )

    def _launcher(self, inputs: list[Input]) -> str:
        def spell(parameter: str) -> str:
            return self._parameters[parameter].origin or str(self._constants[parameter])

        def text(expr: Expr) -> str:
            if isinstance(expr, Binary):
                return f"({text(expr.left)} {expr.symbol} {text(expr.right)})"

            if isinstance(expr, Normal):
                return as_python(expr.value, spell)

            if isinstance(expr, Code):
                return spell(ast.unparse(expr.node))

            assert isinstance(expr, Const | Param)

            return str(expr.value) if isinstance(expr, Const) else spell(expr.name)

        def argument(value: Input) -> str:
            if not isinstance(value, Boxes):
                return spell(value) if isinstance(value, str) else as_python(value, spell)

            sizes, strides = (", ".join(map(argument, n)) for n in (value.sizes, value.strides))

            layout = f"[{sizes}], [{strides}], {list(value.shape)}"

            return f"TensorDescriptor({spell(value.pointer)}, {layout})"

        kernel = self._kernel
        grid = (kernel.turns and kernel.turns.residents) or text(kernel.grid)
        header = _wrapped(f"def launch_{kernel.name}", kernel.signature.launch_names, "")
        call = _wrapped(f"{kernel.name}[{grid},]", list(map(argument, inputs)), "    ")
        has_boxes = any(isinstance(value, Boxes) for value in inputs)

        return f"{header}:\n{_DESCRIPTOR_IMPORT * has_boxes}{call}\n"

    def _block(self, block: Block, depth: int) -> list[ast.stmt]:
        return [self._statement(statement, depth) for statement in block] or [ast.Pass()]

    def _statement(self, statement: Statement, depth: int) -> ast.stmt:
        self._sites = statement.sites
        node: Any = self._fill(statement.node)
        is_loop = isinstance(node, ast.For | ast.While)

        if statement.counter is not None:
            self._arithmetic.enter_loop(statement.counter, depth + is_loop)

        if isinstance(node, ast.For) and len(getattr(node.iter, "args", ())) == 3:
            assert isinstance(node.iter, ast.Call)
            start, _, step = limits = node.iter.args

            if step is self._arithmetic.constant(1):
                node.iter.args = limits[start is self._arithmetic.constant(0) : 2]

        if statement.blocks:
            body, orelse = statement.blocks
            node.body = self._block(body, depth + is_loop)
            node.orelse = self._block(orelse, depth) if orelse else []

        assert isinstance(node, ast.stmt)

        return node

    def _fill(self, node: Any) -> Any:
        """The application's code, with its holes filled and generated names replaced."""
        if isinstance(node, Hole):
            site = self._sites[node.index]

            if isinstance(site, Access):
                return self._access(site, self._fill(node.operands[0]))

            return self._index(site) if isinstance(site, Index) else self._mask(site.bounds)

        if isinstance(node, ast.Attribute) and dotted(node) == LANGUAGE:
            return name(self._language)

        # Python warns of `2 is None`.
        match node:
            case ast.Compare(
                ast.Name(constant), [ast.Is() | ast.IsNot()], [ast.Constant(other)]
            ) | ast.Compare(
                ast.Constant(other), [ast.Is() | ast.IsNot()], [ast.Name(constant)]
            ) if constant in self._constants:
                is_same = self._constants[constant] is other

                return ast.Constant(is_same == isinstance(node.ops[0], ast.Is))

        if not isinstance(node, ast.Name):
            return map_children(node, self._fill)

        if node.id in self._constants:
            return literal(self._constants[node.id])

        if node.id in self._parameters:
            return ast.Name(self._inputs.use(node.id), node.ctx)

        if node.id not in self._locals:
            label = temporary_label(node.id)
            self._locals[node.id] = self._names.fresh(label) if label else node.id

        return ast.Name(self._locals[node.id], node.ctx)

    def _index(self, site: Index) -> Value:
        value, arithmetic = site.value, self._arithmetic
        width = 64 if site.original in self._widths.wide else 32

        if isinstance(value, Normal) and site.is_limit:
            result = arithmetic.polynomial(value.value)
            is_widened = value.value.as_int() is None or width == 64
        else:
            is_widened = site.original.is_tensor or (
                site.original in self._widths.overflowing
                and evaluate(value, self._constants) is None
            )
            result = arithmetic.expression(value, Widening.ALL if is_widened else Widening.NONE)

        # The application's variables keep their types: Triton cannot widen one in a loop.
        if self._widths.index == 64 and is_widened and not value.is_opaque:
            return arithmetic.cast(result, width, None)

        return result

    def _access(self, access: Access, operand: ast.expr) -> ast.expr:
        arithmetic = self._arithmetic
        label = label_for(access.offset)

        if access.box is not None:
            return through_descriptor(access, operand, arithmetic, self._widths.index)

        if isinstance(access.offset, Normal):
            offset = arithmetic.polynomial(access.offset.value)
        else:
            offset = arithmetic.expression(access.offset)

        shape = self._lowering.shape(access.offset)
        wanted = access.shape

        if access.spreads:
            wanted = broadcast(shape or (), *map(self._term_shape, access.terms))

        if wanted is not None and wanted != shape:
            offset = arithmetic.spread(offset, wanted, label)

        self._describe(offset, access.argument, "offsets")
        invariant = offset

        while invariant.depth and invariant.operands:
            invariant = invariant.operands[0]

        if invariant is not offset:
            self._describe(invariant, access.argument, "base")

        address = arithmetic.input(access.pointer)

        if offset is not arithmetic.constant(0):
            address = arithmetic.binary(
                "+", address, offset, label and f"{access.argument}_pointers"
            )
            # Hoisting the offsets is enough, and keeps each access recognizable.
            address.is_hoistable = False

        keywords: dict[str, ast.expr] = {}

        if access.terms:
            keywords["mask"] = mask = self._mask(access.terms)
            self._describe(mask, access.argument, "mask")
            rank = len(wanted or shape or ())

            if not dialect.ACCESSES_ADD_AXES and self._may_lack_axes(access.terms, rank):
                ones = shape_tuple((1,) * rank)
                axes = arithmetic.call(
                    "full", ones, ast.Constant(True), arithmetic.attribute("int1")
                )
                keywords["mask"] = ast.BinOp(mask, ast.BitAnd(), axes)

            if not access.is_store and getattr(operand, "value", ...) is not None:
                keywords["other"] = operand

        if access.is_last_use:
            keywords["eviction_policy"] = ast.Constant("evict_first")

        if access.is_store:
            return arithmetic.call("store", address, operand, **keywords)

        load = arithmetic.call("load", address, **keywords)

        if access.shape is None or wanted == access.shape:
            return load

        return arithmetic.call("broadcast_to", load, shape_tuple(access.shape))

    def _describe(self, value: Value, argument: str, role: str) -> None:
        """Name ``value`` after its role, and after its tensor unless several share it."""
        if value.label in ("index", "inside") or value in self._users:
            users = self._users.setdefault(value, set())
            users.add(argument)
            value.label = role if len(users) > 1 else f"{argument}_{role}"

    def _may_lack_axes(self, terms: tuple[Term, ...], rank: int) -> bool:
        """Whether their mask may be a block of a lower rank. One from data may have any."""
        own = max(len(self._term_shape(term)) for term in terms)
        sides = (
            e for term in terms if not isinstance(term, Bound) for e in (term.left, term.right)
        )

        return own < rank and (own > 0 or any(side.is_opaque for side in sides))

    def _term_shape(self, term: Term) -> Shape:
        if isinstance(term, Bound):
            return shape_of(term.slack)

        return broadcast(*(self._lowering.shape(e) or () for e in (term.left, term.right)))

    def _mask(self, terms: tuple[Term, ...]) -> Value:
        def conjoin(left: Value, right: Value) -> Value:
            return self._arithmetic.binary(
                "&", left, right, left.label and right.label and "inside"
            )

        # Terms that can be hoisted go first, so that their conjunction can be too.
        values = sorted(map(self._term, terms), key=lambda v: (v.label is None, v.depth))

        return functools.reduce(conjoin, values)

    def _term(self, term: Term) -> Value:
        arithmetic = self._arithmetic
        label: str | None = "inside"

        if not isinstance(term, Bound):
            is_upper, label = (term.is_upper, label_for(term.left, term.right, label="inside"))
            sides = [arithmetic.expression(term.left), arithmetic.expression(term.right)]
        elif (slack := term.slack.as_int()) is not None:
            return arithmetic.constant(slack >= 0)
        else:
            left, is_upper, right = term.sides()
            sides = [arithmetic.polynomial(left), arithmetic.polynomial(right)]

        return arithmetic.binary("<" if is_upper else ">=", sides[0], sides[1], label)


def _wrapped(head: str, items: Any, indent: str) -> str:
    line = f"{indent}{head}({', '.join(items)})"

    if len(line) < _LINE_LENGTH:
        return line

    rows = "".join(f"{indent}    {item},\n" for item in items)

    return f"{indent}{head}(\n{rows}{indent})"
