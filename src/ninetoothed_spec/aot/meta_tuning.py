"""Chooses among the members of a ``build`` that differ only in their meta-parameters."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton

from ninetoothed_spec.aot.blueprint import TORCH_DTYPES, read_target
from ninetoothed_spec.aot.kernel import AotKernel
from ninetoothed_spec.aot.library import Library
from ninetoothed_spec.aot.members import Member
from ninetoothed_spec.mode import SpecializationWarning
from ninetoothed_spec.stock.aot import launch_error

# Stock times every symbolic size at 256. With four such dims that is too much memory.
_SYMBOLIC_SIZE, _MAX_ELEMENTS = 256, 2**26


def find_winners(members: Sequence[Member], load: Callable[[], Library]) -> list[Member]:
    """One member for each key."""
    groups: dict[Any, list[Member]] = {}

    for member in members:
        groups.setdefault(tuple(member.key.items()), []).append(member)

    if not any(member.tuned for group in groups.values() if len(group) > 1 for member in group):
        return [group[0] for group in groups.values()]

    if not torch.cuda.is_available() or members[0].blueprint.architecture != read_target(None):
        message = (
            "Meta-parameters are not tuned without the target GPU. Each takes its first value."
        )
        warnings.warn(message, SpecializationWarning, stacklevel=1)

        return [group[0] for group in groups.values()]

    library = load()

    return [
        min(group, key=lambda member: _time(member, library)) if len(group) > 1 else group[0]
        for group in groups.values()
    ]


def _time(member: Member, library: Library) -> float:
    # Nothing asks it which variant it takes.
    kernel, args = AotKernel(member.blueprint, library, ()), _sample_arguments(member)

    with contextlib.suppress(type(launch_error(0))):
        return float(triton.testing.do_bench(lambda: kernel(*args), return_mode="median"))

    return math.inf


def _sample_arguments(member: Member) -> list[Any]:
    def shapes(symbolic: int) -> list[list[int]]:
        return [
            [size if isinstance(size, int) else min(size[-1], symbolic) for size in shape]
            for shape in member.shapes
        ]

    symbolic = _SYMBOLIC_SIZE

    while symbolic > 16 and max(map(math.prod, shapes(symbolic))) > _MAX_ELEMENTS:
        symbolic //= 2

    def sample(label: str, shape: list[int]) -> Any:
        if not shape:
            return 1

        dtype = TORCH_DTYPES.get(member.blueprint.dtypes[label], torch.int8)
        # An integer may be an index. A generator of its own leaves the user's alone.
        tensor = torch.zeros(shape, dtype=dtype, device="cuda")
        generator = torch.Generator("cuda")

        return tensor.normal_(generator=generator) if dtype.is_floating_point else tensor

    return list(map(sample, member.labels, shapes(symbolic)))
