"""Turns a kernel's parameters into the typed arguments of a launch."""

from __future__ import annotations

from ninetoothed_spec.codegen.inputs import Boxes, Input
from ninetoothed_spec.compiler.program import (
    Argument,
    Descriptor,
    Integer,
    Launch,
    Pointer,
    Program,
    Scalar,
)
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.guards.formulas import PROGRAMS, formula_of
from ninetoothed_spec.hint import TilingHint
from ninetoothed_spec.ir.signature import Role, Signature
from ninetoothed_spec.remarks import Remark


def stock_program(
    name: str, signature: Signature, schedule: Schedule, hint: TilingHint | None, remark: Remark
) -> Program:
    """The kernel as NineToothed made it."""
    arguments = tuple(as_argument(signature, parameter) for parameter in signature.parameters)
    launch = Launch(None, name, PROGRAMS, arguments, schedule.num_warps, schedule.num_stages)

    return Program("stock", False, hint or TilingHint(), schedule, (launch,), remarks=(remark,))


def as_argument(signature: Signature, value: Input) -> Argument:
    if isinstance(value, Boxes):
        sizes, strides = (tuple(map(formula_of, each)) for each in (value.sizes, value.strides))

        return Descriptor(value.pointer, sizes, strides, value.shape)

    if not isinstance(value, str):
        return Integer(formula_of(value))

    parameter = signature.parameters[value]

    if parameter.role is Role.POINTER:
        return Pointer(value)

    return (
        Scalar(value) if parameter.role is Role.SCALAR or parameter.is_constexpr else Integer(value)
    )
