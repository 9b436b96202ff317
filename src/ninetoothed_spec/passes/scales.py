"""Tells addresses, which must be widened to 64 bits, from hashes, which must keep wrapping."""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterable

from ninetoothed_spec.ir.calls import Inlined, is_data
from ninetoothed_spec.ir.expr import Binary, Expr, Param, evaluate, walk
from ninetoothed_spec.ir.flow import Kind, Value
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.operations import COMPARISONS, OPERATORS
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.ir.statements import Index

SUMS = ("add", "sub", "neg", "mul", "lshift")
"""The operators that may overflow."""

DIVISIONS = ("floordiv", "mod", "rshift", "cdiv", "truediv")

BITWISE = ("and_", "xor", "invert")

TESTS = (*COMPARISONS, "compare")

VIEWS = (
    *("to_tensor", "getitem", "expand_dims", "broadcast_to", "reshape", "view", "trans", "permute"),
    *("ravel", "flip", "sort", "split", "gather", "multiple_of", "max_contiguous"),
    *("max_constancy", "abs", "pos", "sum", "cumsum", "advance"),
)
"""Each has the type of its first operand."""

_CHOICES = (
    *("minimum", "maximum", "min", "max", "or_", "tuple", "list", "join", "cat", "interleave"),
    *("range", "static_range"),
)

_RANDOM = ("rand", "philox", "umulhi")

_SMALL, _LARGE = 2**4, 2**16


class Scale(enum.IntEnum):
    """What a number is known to grow with."""

    NONE = 0
    POSITION = 1
    """A program, a lane or a step."""

    SIZE = 2
    PRODUCT = 3
    """A multiple of a size, or of a position by a block's size."""

    STRIDE = 4


class Scales:
    """:ivar constants: What Python computes, in as many bits as it needs, and its number.
    :ivar wide: The pointers, and the numbers that stock already holds in 64 bits.
    :ivar narrow: Those that the author holds in fewer than 32 bits.
    """

    def __init__(self, kernel: Kernel, graph: Inlined) -> None:
        self._graph = graph
        self._parameters = kernel.signature.parameters
        self._blocks = {
            *(p.name for p in walk(size for *_, size in kernel.tiles) if isinstance(p, Param)),
            *(
                part.name
                for part in graph.parts(
                    v for call in graph.values if call.calls("arange") for v in call.inputs
                )
                if part.kind is Kind.PARAMETER
            ),
        }
        self._scales: dict[Value, Scale] = {}
        self.constants: dict[Value, object] = {}
        self.wide: set[Value] = set()
        self.narrow: set[Value] = set()

        for value in graph.values:
            if self._is_constant(value):
                self.constants[value] = self._number(value)
            elif self.is_wide(value, self.wide):
                self.wide.add(value)
            elif self._is_narrow(value):
                self.narrow.add(value)

        # Again and again, for what loops carry.
        while sum(map(self._grows, graph.values)):
            pass

    def __getitem__(self, value: Value) -> Scale:
        return self._scales.get(value, Scale.NONE)

    def carried(self, value: Value) -> list[Value] | None:
        """The inputs whose number and type become part of it, or ``None`` if that is unknown."""
        if value in self._graph.origins:
            return self._graph.origins[value]

        if isinstance(value.site, Index):
            return value.indices

        if is_data(value) or value.touch or value.calls(*TESTS, "cast", "full", "not_", "arange"):
            return []

        if value.calls(*VIEWS):
            return value.operands[:1] or None

        if value.calls("where", "select"):
            return value.inputs[1:]

        is_known = (
            value.kind in (Kind.MERGE, Kind.COUNTER)
            or value.calls(*SUMS, *DIVISIONS, *BITWISE)
            or (value.kind in (Kind.CALL, Kind.BUILTIN) and value.name in _CHOICES)
            or (value.kind is Kind.OPAQUE and value.name in ("part", "comprehension"))
        )

        return value.operands if is_known or not value.inputs else None

    def is_wide(self, value: Value, wide: set[Value]) -> bool:
        """Whether it surely has 64 bits, if those in ``wide`` do."""
        if value in self._graph.origins or value.kind is Kind.MERGE:
            inputs = self._graph.inputs(value)
            # Triton keeps the type with which a local enters a loop.
            is_carried = value.step is not None and value.step.is_loop and value.kind is Kind.MERGE

            return bool(inputs) and wide.issuperset(inputs[:1] if is_carried else inputs)

        if value.kind is Kind.PARAMETER:
            return self._parameters[value.name].role is Role.POINTER

        if value.calls("cast", "zeros", "full"):
            return any(t.name.endswith(("int64", "pointer_type")) for t in value.inputs[1:])

        if value.calls("make_block_ptr", "make_tensor_descriptor"):
            return True

        is_number = value.kind is Kind.CALL and not value.calls("tuple", "list", "select")

        return is_number and not wide.isdisjoint(self.carried(value) or ())

    def is_small(self, value: Value) -> bool:
        number = self._literal(value)

        return isinstance(number, int) and abs(number) < _LARGE

    def may_wrap(self, product: Value) -> bool:
        """Whether it may be a step of a hash."""
        return not any(
            self[factor] is Scale.SIZE
            or (self[factor] is Scale.STRIDE and self._is_uniform(factor))
            or self._is_plain_factor(factor)
            for factor in product.operands
        )

    def _is_narrow(self, value: Value) -> bool:
        if value.calls("cast"):
            return any(t.name.endswith(("int8", "int16")) for t in value.inputs[1:])

        inputs = [part for part in self.carried(value) or () if part not in self.constants]

        return bool(inputs) and self.narrow.issuperset(inputs) and not value.calls("sum", "cumsum")

    def _is_uniform(self, value: Value) -> bool:
        if value.calls("to_tensor") or len(self._graph.origins.get(value, ())) == 1:
            return self._is_uniform(self._graph.inputs(value)[0])

        if isinstance(value.site, Index):
            return value.site.original.is_uniform

        return value.kind is Kind.PARAMETER

    def _is_plain_factor(self, value: Value) -> bool:
        number = self._literal(value)

        return isinstance(number, float) or (isinstance(number, int) and number.bit_count() < 2)

    def _literal(self, value: Value) -> object:
        return self.constants.get(value.operands[0] if value.calls("to_tensor") else value)

    def _is_constant(self, value: Value) -> bool:
        if value in self._graph.origins:
            return all(origin in self.constants for origin in self._graph.origins[value])

        if value.kind is Kind.PARAMETER:
            return self._parameters[value.name].is_constexpr

        if isinstance(value.site, Index):
            index = value.site.original
            names = self._names([index])

            return index.is_uniform and all(self._parameters[n].is_constexpr for n in names)

        return value.kind in (Kind.CONSTANT, Kind.SYMBOL, Kind.ATTRIBUTE) or (
            (value.kind is Kind.BUILTIN or value.calls(*OPERATORS.values(), "getitem", "tuple"))
            and all(operand in self.constants for operand in value.operands)
        )

    def _number(self, value: Value) -> object:
        numbers = [self.constants[part] for part in self._graph.inputs(value)]

        if isinstance(value.site, Index):
            return evaluate(value.site.original, {})

        if value in self._graph.origins and len(numbers) == 1:
            return numbers[0]

        if value.calls(*SUMS, "pow") and all(type(number) is int for number in numbers):
            is_defined = not value.calls("pow", "lshift") or numbers[1] in range(64)

            return getattr(operator, value.name)(*numbers) if is_defined else None

        return value.constant

    def _grows(self, value: Value) -> bool:
        old = self[value]
        self._scales[value] = max(old, self._scale(value))

        return self[value] > old

    def _scale(self, value: Value) -> Scale:
        if value.kind is Kind.PARAMETER and value not in self._graph.origins:
            return self._of_parameter(value.name)

        if isinstance(value.site, Index):
            return self._of_index(value.site.original)

        if value.calls("program_id", "arange"):
            return Scale.POSITION

        if value.calls("num_programs") or (value.kind, value.name) == (Kind.ATTRIBUTE, "shape"):
            return Scale.SIZE

        if value.kind is Kind.CALL and value.name.startswith(_RANDOM):
            return Scale.NONE

        inputs = self.carried(value)

        if inputs is None or value.calls("cast", "full"):
            inputs = value.inputs[value.calls("full") :]
        elif value.calls(*DIVISIONS):
            inputs = inputs[:1]

        top = max(map(self.__getitem__, inputs), default=Scale.NONE)

        if value.calls("mul") and len(inputs) == 2 and top is not Scale.STRIDE:
            return self._of_product(*sorted(inputs, key=self.__getitem__))

        if value.kind is Kind.COUNTER:
            return top if top >= Scale.PRODUCT else Scale.POSITION

        is_size = all(self[part] is Scale.SIZE or part in self.constants for part in inputs)

        if (value.calls("lshift") and top < Scale.STRIDE) or (top is Scale.SIZE and not is_size):
            return min(top, Scale.POSITION)

        return top

    def _of_product(self, low: Value, high: Value) -> Scale:
        number = self._literal(low)
        is_odd = isinstance(number, int) and number.bit_count() > 1

        if Scale.SIZE in (self[low], self[high]):
            is_product = not is_odd or self.is_small(low)
        elif self[high] is Scale.PRODUCT:
            is_product = self._is_plain_factor(low) or number in range(_SMALL)
        else:
            is_position = self[high] is Scale.POSITION and high.kind is not Kind.MERGE
            is_product = is_position and self._is_plain_factor(low)

        return Scale.PRODUCT if is_product else min(self[high], Scale.POSITION)

    def _of_parameter(self, name: str) -> Scale:
        role = self._parameters[name].role

        if role is Role.STRIDE:
            return Scale.STRIDE

        is_size = role in (Role.SIZE, Role.DERIVED, Role.TUNED) or name in self._blocks

        return Scale.SIZE if is_size else Scale.NONE

    def _of_index(self, index: Expr) -> Scale:
        top = max(map(self._of_parameter, self._names([index])), default=Scale.NONE)

        # The application may well hash its `.offsets()`.
        if not index.is_uniform:
            return Scale.PRODUCT if top is Scale.STRIDE else Scale.POSITION

        is_product = isinstance(index, Binary) and index.symbol == "*"

        return Scale.PRODUCT if top is Scale.SIZE and is_product else top

    def _names(self, indices: Iterable[Expr]) -> list[str]:
        return [part.name for part in walk(indices) if isinstance(part, Param)]
