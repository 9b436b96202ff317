"""What is known of Triton's operations, under the names that a flow gives them."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from ninetoothed_spec.ir.flow import Kind, Touch, Value

LIBDEVICE = "libdevice."

LIBDEVICE_ALIAS = "ninetoothed_libdevice"

BUILTINS = frozenset(
    (
        "len",
        "list",
        "range",
        "float",
        "int",
        "isinstance",
        "getattr",
        "hasattr",
        "print",
        "min",
        "max",
    )
)
"""Those that Triton knows. A helper or a local of the same name hides one."""

OPERATORS: Mapping[type[ast.AST], str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv"},
    **{ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow"},
    **{ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"},
    **{ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert", ast.Not: "not_"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
    **{ast.Is: "is_", ast.IsNot: "is_not", ast.In: "in", ast.NotIn: "not in"},
    **{ast.And: "and", ast.Or: "or"},
}
"""Named as in the module ``operator``, where it has them."""

SYNONYMS = {"to": "cast"}

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")

SLACKS = {"lt": (1, 1), "le": (1, 0), "gt": (-1, 1), "ge": (-1, 0)}
"""``(sign, strictness)``: it holds where ``(right - left) * sign - strictness >= 0``."""

REDUCTIONS = ("sum", "max", "min", "argmax", "argmin", "xor_sum", "reduce_or")

TRUTH_TESTS = ("and", "or", "not_", "in", "not in", "compare")
"""The interpreter takes these of a scalar alone."""

SCANS = ("cumsum", "cumprod", "flip", "sort", "softmax")
"""They work along one axis, and keep the shape."""

PARAMETERS: Mapping[str, tuple[str, ...]] = {
    **dict.fromkeys(REDUCTIONS, ("input", "axis")),
    **dict.fromkeys(("add", "sub", "mul", "maximum", "minimum"), ("x", "y")),
    **dict.fromkeys(("cumsum", "cumprod"), ("input", "axis")),
    **dict.fromkeys(("flip", "sort", "softmax"), ("x", "dim")),
    "where": ("condition", "x", "y"),
    "dot": ("input", "other", "acc"),
    "cast": ("input", "dtype"),
    "trans": ("input",),
    "expand_dims": ("input", "axis"),
    "zeros": ("shape", "dtype"),
    "full": ("shape", "value", "dtype"),
    "arange": ("start", "end"),
    "make_block_ptr": ("base", "shape", "strides"),
    "make_tensor_descriptor": ("base", "shape", "strides"),
    "advance": ("base",),
    "load": ("pointer", "mask", "other"),
    "store": ("pointer", "value"),
}
"""The leading parameters of the operations whose operands some analysis reads."""

TYPE_ATTRIBUTES = ("dtype", "element_ty", "primitive_bitwidth", "scalar")

_LANEWISE = frozenset(
    (
        *OPERATORS.values(),
        *("abs", "cast", "cdiv", "ceil", "clamp", "constexpr", "cos", "div_rn", "erf", "exp"),
        *("exp2", "fdiv", "floor", "fma", "log", "log2", "maximum", "minimum", "rsqrt"),
        *("sigmoid", "sin", "sqrt", "sqrt_rn", "tanh", "umulhi", "where", "zeros_like"),
        *("is_floating", "is_int", "is_fp16", "is_bf16", "is_fp32", "is_fp64"),
        # A local that holds a constant, and a chain of comparisons.
        *("to_tensor", "compare"),
    )
)


def is_lanewise(value: Value) -> bool:
    """Whether each lane of ``value`` is a function of the same lane of its inputs."""
    if value.kind is Kind.BUILTIN:
        return value.name in ("max", "min") and len(value.operands) > 1

    return value.kind is Kind.CALL and (value.name in _LANEWISE or value.name.startswith(LIBDEVICE))


def is_type(value: Value) -> bool:
    """Whether ``value`` shows a tile's element type, and nothing else of it."""
    if value.kind is not Kind.ATTRIBUTE:
        return False

    # A block's `type` also has its shape.
    return value.name in TYPE_ATTRIBUTES or (
        value.name == "type" and all(user.name in ("element_ty", "scalar") for user in value.users)
    )


def touch_of(operation: str, is_method: bool) -> Touch:
    """A descriptor has methods that access memory. The function ``gather`` does not."""
    if operation in ("load", "load_tensor_descriptor") or (is_method and operation == "gather"):
        return Touch.READ

    if operation in ("store", "store_tensor_descriptor", "scatter"):
        return Touch.WRITE

    is_raw = operation.startswith(("atomic_", "inline_asm", "extern_")) or "descriptor" in operation

    return Touch.BOTH if is_raw else Touch.NONE


def addresses_of(value: Value) -> list[Value]:
    """The inputs that may say where an access of the application's own goes."""
    is_plain = value.calls("load", "store") or (
        value.kind is Kind.CALL and value.name.startswith("atomic_")
    )

    return value.operands[:1] if is_plain and value.operands else value.inputs
