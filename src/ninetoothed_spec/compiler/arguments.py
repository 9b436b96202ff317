"""Gives a program's arguments their types before any call, with the checks that these need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ninetoothed_spec.arith.formula import Formula, Operation, call
from ninetoothed_spec.compiler.checks import fits
from ninetoothed_spec.compiler.program import Argument, Check, Descriptor, Integer, Pointer, Program
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.ir.signature import Role, Signature

IsAligned = Callable[[Formula], bool]
"""Whether Triton is to be told that 16 divides an integer or an address."""


def typed(program: Program, signature: Signature, width: int, is_aligned: IsAligned) -> Program:
    buffers = {buffer.name for buffer in program.buffers}
    multiples: list[Formula] = []
    computed: list[Formula] = []

    def with_type(argument: Argument) -> Argument:
        match argument:
            case Pointer(name) if name in buffers or is_aligned(name):
                multiples.extend({name} - buffers)

                return Pointer(name, is_aligned=True)
            case Integer(value):
                multiples.extend([value] * is_aligned(value))
                computed.extend([value] * isinstance(value, Operation))

                return Integer(value, width, is_aligned(value))
            case Descriptor(pointer):
                multiples.extend({pointer} - buffers)

        return argument

    launches = tuple(
        replace(launch, arguments=tuple(map(with_type, launch.arguments)))
        for launch in program.launches
    )
    guard = [
        Check(
            f"{_text(signature, v)} % {ALIGNMENT} == 0",
            call("==", call("floor_mod", v, ALIGNMENT), 0),
        )
        for v in multiples
    ]
    guard.append(
        Check(f"every index fits int{width}", call("&&", *(fits(v, width) for v in computed)))
    )

    return replace(program, launches=launches, guard=(*program.guard, *guard))


def _text(signature: Signature, value: Formula) -> str:
    if isinstance(value, Operation):
        name, operands = value.name, [_text(signature, operand) for operand in value.operands]

        return (
            f"{name}({', '.join(operands)})"
            if name.isidentifier()
            else f"({f' {name} '.join(operands)})"
        )

    if isinstance(value, int):
        return str(value)

    is_pointer = signature.parameters[value].role is Role.POINTER

    return signature.spell(value) + ".data_ptr()" * is_pointer
