"""Makes up a call of an AOT kernel from its declared tensors, where that is safe."""

from __future__ import annotations

from typing import Any

import torch

from ninetoothed_spec.aot.blueprint import TORCH_DTYPES
from ninetoothed_spec.ir.signature import Argument
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.workbench.aot.built import Built
from ninetoothed_spec.workbench.examples import real_device
from ninetoothed_spec.workbench.subject import UnfitError
from ninetoothed_spec.workbench.variation import handles_pointers

# By the highest rank, so that a call has a few thousand elements. 16 divides the first
# three and large tiles do not, so that the `aligned` shape reaches other variants.
_SIZES, _SMALLEST_SIZE = {1: 4048, 2: 80, 3: 16}, 8

# Larger than a tile, so that sizes which differ give different numbers of tiles.
_LARGE_SIZE = 2**20

_SCALAR = 0.75


def declared_call(built: Built) -> tuple[Any, ...]:
    """Nothing says which sizes must be equal, so all the symbolic ones are.

    :raises UnfitError: If that may be no valid call.
    """
    arguments = built.stock.arguments
    rank = max(len(argument.sizes) for argument in arguments)
    size = min(_SIZES.get(rank, _SMALLEST_SIZE), built.max_size)

    for each in (size, min(_LARGE_SIZE, built.max_size)):
        if len({_evaluated(a.outer, built, each) for a in arguments if a.sizes}) > 1:
            raise UnfitError("its tensors do not fit each other when all their sizes are equal")

    torch.manual_seed(0)
    args = tuple(_value(built, argument, size) for argument in arguments)
    probe = Probe(built.twin, args, {})

    if handles_pointers(probe):
        raise UnfitError("it handles pointers itself")

    if probe.kernel is None or any(access.offset.is_opaque for access in probe.kernel.accesses):
        raise UnfitError("it computes indices from its data")

    return args


def _evaluated(sizes: tuple[str, ...], built: Built, size: int) -> tuple[int, ...]:
    """:param sizes: Expressions that NineToothed wrote."""
    names = {name: size for argument in built.stock.arguments for name in argument.sizes}

    try:
        return tuple(int(eval(text, {}, names)) for text in sizes)
    except (NameError, ArithmeticError):
        raise UnfitError("its arrangement depends on more than its tensors' sizes") from None


def _value(built: Built, argument: Argument, size: int) -> Any:
    blueprint, label = built.blueprint, argument.name

    if label in blueprint.constants:
        return blueprint.constants[label]

    if (dtype := TORCH_DTYPES.get(blueprint.dtypes[label])) is None:
        raise UnfitError(f"PyTorch lacks the dtype of `{label}`")

    if not argument.sizes:
        if not dtype.is_floating_point:
            raise UnfitError(f"the integer `{label}` may have to match a size")

        return _SCALAR

    shape = _evaluated(argument.sizes, built, size)

    if dtype.is_floating_point:
        return torch.randn(shape, device=real_device()).to(dtype)

    # An integer may be a divisor.
    low, high = (0, 2) if dtype is torch.bool else (1, 8)

    return torch.randint(low, high, shape, device=real_device()).to(dtype)
