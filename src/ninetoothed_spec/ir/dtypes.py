"""The element types of values, where they are plain to see."""

from __future__ import annotations

from collections.abc import Callable

import torch

from ninetoothed_spec.compat import dialect
from ninetoothed_spec.ir.flow import Kind, Value
from ninetoothed_spec.ir.operations import COMPARISONS, LIBDEVICE

_NAMED = {
    "int1": torch.bool,
    **{name: getattr(torch, name) for name in ("float16", "bfloat16", "float32", "float64")},
    **{name: getattr(torch, name) for name in ("int8", "uint8", "int16", "int32", "int64")},
}

REALS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
"""The floating-point types that Triton computes in."""

_ARITHMETIC = ("add", "sub", "mul", "neg", "abs", "maximum", "minimum")

_REAL = ("truediv", "exp", "exp2", "log", "log2", "sqrt", "rsqrt", "sigmoid", "sin", "cos", "erf")

_REAL_IN_LIBDEVICE = tuple(LIBDEVICE + name for name in (*_REAL, "pow", "tanh", "log1p", "expm1"))


class Dtypes:
    """:param of_pointer: The type of a tensor's elements."""

    def __init__(self, of_pointer: Callable[[str], torch.dtype]) -> None:
        self._of_pointer = of_pointer
        self._known: dict[Value, torch.dtype | None] = {}
        self._floating: dict[Value, bool] = {}

    def __call__(self, value: Value) -> torch.dtype | None:
        if value not in self._known:
            self._known[value] = None
            self._known[value] = self._infer(value)

        return self._known[value]

    def is_floating(self, value: Value) -> bool:
        """``True`` is certain, even where the width is not known."""
        if value not in self._floating:
            dtype, operands = self(value), value.operands[value.calls("where") :]
            self._floating[value] = (
                dtype.is_floating_point
                if dtype
                else value.calls(*_REAL, *_REAL_IN_LIBDEVICE)
                or (value.calls(*_ARITHMETIC, "where") and any(map(self.is_floating, operands)))
            )

        return self._floating[value]

    def _infer(self, value: Value) -> torch.dtype | None:
        match value:
            case Value(Kind.SITE, "load") if value.access and not value.access.is_buffer:
                dtype = self._of_pointer(value.access.pointer)

                return dtype if dtype is not torch.bool or dialect.LOADS_BOOLEANS else torch.int8
            case Value(Kind.CALL, "cast" | "zeros", [_, named]):
                return self._named(named)
            case Value(Kind.CALL, "full", [_, _, named]):
                return self._named(named)
            case Value(Kind.CALL, "to_tensor" | "neg" | "abs" | "zeros_like", [operand]):
                return self(operand)
            case Value(Kind.CALL, name) if name in COMPARISONS:
                return torch.bool
            case Value(Kind.CALL, "add" | "sub" | "mul", pair) | Value(
                Kind.CALL, "where", [_, *pair]
            ):
                return self._shared(pair)
            case Value(Kind.BUILTIN, "float", [Value(constant="inf" | "-inf")]):
                return torch.float32
            case Value(Kind.CONSTANT, constant=float(number)):
                return torch.float32 if number == 0 or 2**-126 <= abs(number) < 2**127 else None
            case Value(Kind.CONSTANT, constant=number) if type(number) is int:
                return torch.int32 if abs(number) < 2**31 else None

        return None

    def _shared(self, operands: list[Value]) -> torch.dtype | None:
        """A literal takes the type of a floating-point tensor beside it."""
        found = {self(operand) for operand in operands}
        tensors = {self(operand) for operand in operands if not _is_literal(operand)}

        if len(tensors) == 1 and all(dtype and dtype.is_floating_point for dtype in tensors):
            found = tensors if dialect.LITERALS_ADAPT else _promoted(found)

        return found.pop() if len(found) == 1 and found != {torch.bool} else None

    def _named(self, value: Value) -> torch.dtype | None:
        match value:
            case Value(Kind.SYMBOL, path):
                return _NAMED.get(path.rpartition(".")[2])
            case Value(
                Kind.ATTRIBUTE,
                "element_ty",
                [Value(Kind.ATTRIBUTE, "type" | "dtype", [Value(Kind.PARAMETER, pointer)])],
            ):
                return self._of_pointer(pointer)
            case Value(Kind.ATTRIBUTE, "dtype", [owner]):
                return self(owner)
            case Value(Kind.CALL, "select", [Value(Kind.CALL, "eq" | "ne" as test, pair), yes, no]):
                left, right = map(self._named, pair)

                return (
                    left and right and self._named(yes if (left == right) == (test == "eq") else no)
                )
            # A loop hands a type on unchanged, or Triton refuses it.
            case Value(Kind.MERGE, _, [only]):
                return self._named(only)

        return None


def _promoted(dtypes: set[torch.dtype | None]) -> set[torch.dtype | None]:
    """Where literals have 32 bits like any tensor. One of the types is floating-point."""
    for widest in (torch.float64, None, torch.float32):
        if widest in dtypes:
            return {widest}

    if torch.float16 in dtypes:
        return {torch.float16}

    return dtypes if len(dtypes) == 1 else {torch.float32}


def _is_literal(value: Value) -> bool:
    return (
        value.is_fixed
        and value.kind is not Kind.PARAMETER
        and all(map(_is_literal, value.operands))
    )


def spelled(dtype: torch.dtype) -> str:
    return "tl." + next(name for name, known in _NAMED.items() if known == dtype)


def holds(wide: torch.dtype, narrow: torch.dtype | None) -> bool:
    """Whether every value of ``narrow`` is one of ``wide``."""
    if narrow is None or narrow == wide:
        return narrow is not None

    is_signed = wide.is_floating_point or wide.is_signed

    return (
        is_signed
        and wide.itemsize > narrow.itemsize
        and wide.is_floating_point >= narrow.is_floating_point
    )
