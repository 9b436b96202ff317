"""Gives a program's arguments their types before any call, with the checks that these need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ninetoothed_spec.aot.checks import fits
from ninetoothed_spec.aot.specs import Alignment, Spec
from ninetoothed_spec.arith.formula import Formula, Operation, call
from ninetoothed_spec.compiler.program import Argument, Check, Descriptor, Integer, Pointer, Program
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role

IsAligned = Callable[[Formula], bool]
"""Whether Triton is to be told that 16 divides an integer or an address."""


def typed(program: Program, kernel: Kernel, width: int, is_aligned: IsAligned) -> Program:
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
            f"{_text(kernel, v)} % {ALIGNMENT} == 0", call("==", call("floor_mod", v, ALIGNMENT), 0)
        )
        for v in multiples
    ]
    guard.append(
        Check(f"every index fits int{width}", call("&&", *(fits(v, width) for v in computed)))
    )

    return replace(program, launches=launches, guard=(*program.guard, *guard))


def aligned_parameters(kernel: Kernel, spec: Spec) -> frozenset[str]:
    hint = spec.hint
    units = {*hint.contiguous_dims, *(d for d, n in hint.known_strides.items() if n == 1)}
    units |= {
        (n, d) for n, d, *inner in hint.dense_dims if not inner and d + 1 == len(kernel.sizes[n])
    }
    with_rows = {name for name, _ in units}
    units |= {dim for group in hint.equal_sizes if units & set(group) for dim in group}

    def is_aligned(role: Role, argument: str | None, dim: int | None) -> bool:
        if role is Role.POINTER or spec.alignment is not Alignment.ROWS:
            return role is Role.POINTER and spec.alignment >= Alignment.POINTERS

        # Without a known unit stride, any of a tensor's strides may be that one.
        return argument in with_rows if role is Role.STRIDE else (argument, dim) in units

    parameters = kernel.signature.parameters.values()

    return frozenset(p.name for p in parameters if is_aligned(p.role, p.argument, p.dim))


def is_multiple(aligned: frozenset[str], value: Formula) -> bool:
    """Whether it follows from those parameters that 16 divides ``value``."""
    if not isinstance(value, Operation):
        return value in aligned if isinstance(value, str) else value % ALIGNMENT == 0

    parts = (is_multiple(aligned, operand) for operand in value.operands)

    return all(parts) if value.name == "+" else value.name == "*" and any(parts)


def _text(kernel: Kernel, value: Formula) -> str:
    if isinstance(value, Operation):
        name, operands = value.name, [_text(kernel, operand) for operand in value.operands]

        return (
            f"{name}({', '.join(operands)})"
            if name.isidentifier()
            else f"({f' {name} '.join(operands)})"
        )

    if isinstance(value, int):
        return str(value)

    is_pointer = kernel.signature.parameters[value].role is Role.POINTER

    return kernel.signature.spell(value) + ".data_ptr()" * is_pointer
