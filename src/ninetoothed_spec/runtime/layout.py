"""A call's layout: all that decides which compiled program it takes.

``launcher.c`` tells calls apart at least as finely.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Hashable
from typing import Any

import torch
import triton

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.ir.signature import NUMBERS, Parameter, Role, Signature
from ninetoothed_spec.memory import last_offset

MAX_LAYOUTS = 4096
"""Layouts remembered per kernel. The oldest is forgotten, and planned again if it returns."""

Layout = tuple[Hashable, ...]


def is_fixed(parameter: Parameter, signature: Signature) -> bool:
    """Whether calls of one layout agree in its value, unlike in an address or a run-time scalar."""
    is_operand = parameter.role in (Role.POINTER, Role.SCALAR) and not parameter.is_constexpr

    return not is_operand or parameter.name in signature.in_grid


def specialization(value: Any) -> Hashable:
    """What Triton compiles a run-time argument for."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.data_ptr() % 16 == 0

    if isinstance(value, int):
        widths = (-(2**31) <= value < 2**31, -(2**63) <= value < 2**63)

        return isinstance(value, bool), value == 1, value % 16 == 0, *widths

    if isinstance(value, tuple):
        return tuple(map(specialization, value))

    return "float" if isinstance(value, float) else constant(value)


def constant(value: Any) -> Any:
    """``1``, ``1.0`` and ``True`` are one key, as are ``0.0`` and ``-0.0``, but not to Triton."""
    if isinstance(value, tuple):
        return type(value), *map(constant, value)

    return type(value), repr(value) if isinstance(value, float) else value


def layout_of(call: Call) -> Layout:
    """The current device comes first.

    :raises AttributeError: If a pointer is no tensor.
    """
    parts: list[Hashable] = [triton.runtime.driver.active.get_current_device()]
    signature, spans = call.signature, []
    parts += map(call.values.__getitem__, signature.with_role(*NUMBERS))

    for name in signature.with_role(Role.POINTER, Role.SCALAR):
        parameter, value = signature.parameters[name], call.values[name]

        if is_fixed(parameter, signature):
            parts.append(constant(value))
        elif parameter.role is Role.SCALAR and not isinstance(value, torch.Tensor):
            parts.append(specialization(value))
        else:
            start, end = value.data_ptr(), (last_offset(value) + 1) * value.element_size()
            spans.append((start, 0 if value.is_meta else start + end))
            parts.append((value.shape, value.stride(), value.device.type, specialization(value)))

    for (start, end), (other_start, other_end) in itertools.combinations(spans, 2):
        parts.append((start < other_end and other_start < end) * (1 + (start == other_start)))

    return tuple(parts)


def is_portable(key: Any) -> bool:
    """Whether the ``repr`` of a layout or a specialization means the same in another process."""
    if isinstance(key, tuple):
        return all(map(is_portable, key))

    if isinstance(key, enum.Enum):
        return is_portable(key.value)

    return key is None or isinstance(
        key, int | float | str | type | torch.dtype | triton.language.dtype
    )
