"""The buffers in which one launch leaves partial results for the next, one for each type."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import torch

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.compiler.program import Buffer
from ninetoothed_spec.guards.formulas import formula_of
from ninetoothed_spec.ir.expr import Normal, Shape
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.lower import shape_of
from ninetoothed_spec.ir.signature import Parameter, Role
from ninetoothed_spec.ir.statements import Access


def with_partials(kernel: Kernel, counts: Mapping[torch.dtype, Polynomial]) -> Kernel:
    signature = kernel.signature
    labels = {_pointer(dtype): f"{_name(dtype)}_partials" for dtype in counts}
    own = {n: Parameter(n, Role.POINTER, False, label, label) for n, label in labels.items()}
    signature = replace(
        signature,
        parameters={**signature.parameters, **own},
        launch_names=(*signature.launch_names, *labels.values()),
    )
    buffers = (Buffer(_pointer(d), _name(d), formula_of(n)) for d, n in counts.items())

    return replace(kernel, signature=signature, buffers=tuple(buffers))


def partial_access(dtype: torch.dtype, offset: Polynomial, shape: Shape, is_store: bool) -> Access:
    address = Normal(offset, shape_of(offset))

    return Access("partials", _pointer(dtype), is_store, (), address, (), shape, is_buffer=True)


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _pointer(dtype: torch.dtype) -> str:
    return f"{_name(dtype)}#partials"
