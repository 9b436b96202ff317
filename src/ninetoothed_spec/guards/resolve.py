"""Checks a hint's names and dims against a kernel's arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from ninetoothed_spec.guards.tiles import find_tilings
from ninetoothed_spec.hint import TilingHint, as_group
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Argument
from ninetoothed_spec.mode import RequestError


def resolve(hint: TilingHint, arguments: Mapping[str, Argument]) -> TilingHint:
    """The same hint with no negative dims.

    :raises ValueError: If it names a tensor or a dim that the kernel does not have.
    """
    ranks = {name: len(a.sizes) for name, a in arguments.items() if a.sizes}

    strided = set(hint.strided_dims())

    for name, dim in hint.named_dims():
        if name not in ranks:
            valid = ", ".join(f"`{name}`" for name in ranks)

            raise RequestError(f"The hint names `{name}`; the application's tensors are {valid}.")

        # A jagged dim has no single size, and the batch around it no single stride.
        jagged_dim, rank = arguments[name].jagged_dim, ranks[name]
        lacking = [jagged_dim, 0] if jagged_dim and (name, dim) in strided else [jagged_dim]
        dims = [d for d in range(-rank, rank) if d % rank not in lacking]

        if dim not in dims:
            raise RequestError(
                f"The hint names dim {dim} of `{name}`; its valid dims are "
                f"{', '.join(map(str, dims)) or 'none'}."
            )

    def absolute(named: Any) -> Any:
        name, *dims = named

        return (name, *(dim % ranks[name] for dim in dims))

    def absolute_keys(field: str) -> dict[Any, int]:
        numbers: dict[Any, int] = {}

        for dim, number in getattr(hint, field).items():
            if numbers.setdefault(absolute(dim), number) != number:
                raise RequestError(f"`{field}` gives {absolute(dim)} two different values.")

        return numbers

    def absolute_groups(field: str) -> list[set[Any]]:
        return [set(map(absolute, group)) for group in getattr(hint, field)]

    return dataclasses.replace(
        hint,
        contiguous_dims=list(map(absolute, hint.contiguous_dims)),
        dense_dims=list(map(absolute, hint.dense_dims)),
        broadcast_dims=list(map(absolute, hint.broadcast_dims)),
        known_strides=absolute_keys("known_strides"),
        known_sizes=absolute_keys("known_sizes"),
        equal_sizes=[g for g in absolute_groups("equal_sizes") if len(g) > 1],
        divisible_dims=absolute_groups("divisible_dims"),
        unaligned_dims=absolute_groups("unaligned_dims"),
        scaled_sizes=[(absolute(dim), n, absolute(other)) for dim, n, other in hint.scaled_sizes],
    )


def check_tiled_dims(hint: TilingHint, kernel: Kernel) -> None:
    """:raises ValueError: If a resolved hint speaks of tiles that the kernel lacks."""
    valid = {tiling.dims for tiling in find_tilings(kernel) if tiling.dims}

    for group in map(as_group, (*hint.divisible_dims, *hint.unaligned_dims)):
        if group not in valid:
            raise RequestError(
                f"No tile of the kernel spans exactly {sorted(group)}; "
                f"the tiled dims are {sorted(map(sorted, valid))}."
            )
