"""Which of a variant's numbers Triton is told that 16 divides."""

from __future__ import annotations

from ninetoothed_spec.aot.specs import Alignment, Spec
from ninetoothed_spec.arith.formula import Formula, Operation
from ninetoothed_spec.guards.tiles import ALIGNMENT
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role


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
