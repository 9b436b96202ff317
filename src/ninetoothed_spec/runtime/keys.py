"""Sorts calls into those that one typed program can take, and those that are alike in size."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from typing import Any

import torch

from ninetoothed_spec.compat.compiling import type_of
from ninetoothed_spec.compat.settings import is_interpreting
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.memory import last_offset
from ninetoothed_spec.runtime.frozen.sketch import as_data
from ninetoothed_spec.runtime.layout import constant
from ninetoothed_spec.tuning.classes import layout_class


def typing_of(call: Call, freeable: Collection[str]) -> Hashable:
    """The dtypes, the scalars' types and the constants: all that a guard does not check.

    :param freeable: The ``constexpr`` sizes that are left to the guard.
    """
    parts: list[Hashable] = []

    for name in call.signature.with_role(Role.POINTER, Role.SCALAR, Role.SIZE, Role.DERIVED):
        parameter, value = call.signature.parameters[name], call.values[name]

        if parameter.role is Role.POINTER:
            parts.append(value.dtype)
        elif parameter.is_constexpr and parameter.name not in freeable:
            parts.append(constant_key(value))
        elif parameter.role is Role.SCALAR:
            parts.append(_scalar_key(value))

    return tuple(parts)


def scalar_type(value: Any) -> Any:
    """As Triton spells it. The interpreter also takes what the compiler has no type for."""
    try:
        return type_of(value)
    except (TypeError, OverflowError):
        if not is_interpreting():
            raise

    return type(value).__qualname__


def _scalar_key(value: Any) -> Hashable:
    if isinstance(value, tuple):
        return type(value), *map(_scalar_key, value)

    kind = scalar_type(value)

    return (
        (kind, type(value) is int)
        if isinstance(kind, str) and kind != "constexpr"
        else constant_key(value)
    )


def constant_key(value: Any) -> Hashable:
    key: Hashable = constant(as_data(value))

    return key


def has_far_scalar(call: Call) -> bool:
    """Whether a tensor that was passed for a scalar passes int32, which no guard speaks of."""
    return any(
        (last_offset(value) + 1) * value.element_size() > 2**31
        for name in call.signature.with_role(Role.SCALAR)
        if isinstance(value := call.values[name], torch.Tensor)
    )


def arrangement_of(call: Call) -> Hashable:
    """Each tensor's order, gaps and alignment, and which tensors start at one address."""
    starts = [tensor.data_ptr() for tensor in call.tensors.values()]

    return *map(layout_class, call.tensors.values()), *map(starts.index, starts)


def region_of(call: Call, octaves: int) -> Hashable:
    """Equal for calls of one arrangement whose sizes lie in one stretch of so many octaves."""
    return arrangement_of(call), *(size.bit_length() // octaves for size in call.sizes)
