"""The checks on the width of indices, for a program that is built before its calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ninetoothed_spec.arith.formula import Formula, call
from ninetoothed_spec.compiler.program import Check
from ninetoothed_spec.guards.formulas import expression_ranges, is_defined, uniform_formulas
from ninetoothed_spec.ir.expr import Expr
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role


def dims_of(kernel: Kernel, tensor: str) -> list[tuple[Formula, str]]:
    """The size and the stride of each dim whose stride the kernel takes."""
    sizes = uniform_formulas(kernel.sizes[tensor])
    pairs = (
        (sizes[size], kernel.signature.find(Role.STRIDE, tensor, dim))
        for dim, size in enumerate(kernel.sizes[tensor])
    )

    return [(size, stride.name) for size, stride in pairs if stride]


def last_offset(kernel: Kernel, tensor: str) -> Formula:
    return call("+", *(call("*", call("-", n, 1), stride) for n, stride in dims_of(kernel, tensor)))


def reachable(kernel: Kernel, tensor: str, scale: int) -> Check:
    """Every element lies within int32 of the first, and each stride fits too.

    :param scale: What an element counts as.
    """
    reach = call("*", call("+", *(call("reach", *dim) for dim in dims_of(kernel, tensor))), scale)
    is_known = is_defined(uniform_formulas(kernel.sizes[tensor]))

    return Check(f"the offsets of {tensor} fit int32", call("&&", is_known, fits(reach, 32)))


def narrow(
    exprs: Iterable[Expr],
    constants: Mapping[str, Any],
    subject: str,
    uniforms: Mapping[Expr, Formula] | None = None,
) -> Check:
    """Some of the stock kernel's own expressions fit int32 throughout the launch."""
    ranges = dict.fromkeys(filter(None, map(expression_ranges(constants, uniforms), exprs)))

    return Check(f"{subject} fit int32", call("&&", *(call("fits", each, 32) for each in ranges)))


def fits(value: Formula, width: int) -> Formula:
    return call("fits", call("exactly", value), width)
