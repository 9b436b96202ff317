"""The hint that holds for one call."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

from ninetoothed_spec.guards.tiles import Tiling
from ninetoothed_spec.hint import Dim, TilingHint
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role


def infer_hint(
    kernel: Kernel, tilings: Sequence[Tiling], values: Mapping[str, int], width: int
) -> TilingHint:
    """State relations rather than numbers, so that other shapes share the variant."""
    sizes: dict[Dim, int] = {}
    strides: dict[Dim, int] = {}

    for name, argument in kernel.signature.arguments.items():
        for dim, expr in enumerate(kernel.sizes[name]):
            size = evaluate(expr, values)

            if size is not None and dim != argument.jagged_dim:
                sizes[name, dim] = size

    for parameter in kernel.signature.parameters.values():
        if parameter.role is Role.STRIDE:
            assert parameter.argument is not None and parameter.dim is not None

            # A dim of one element may have any stride.
            if sizes.get((parameter.argument, parameter.dim), 0) > 1:
                strides[parameter.argument, parameter.dim] = values[parameter.name]

    by_size = collections.defaultdict(list)

    for dim, size in sizes.items():
        by_size[size].append(dim)

    has_tail = {tiling.dims for tiling in tilings if not _divides(tiling, values)}
    divisible = {tiling.dims for tiling in tilings if tiling.dims} - has_tail

    return TilingHint(
        contiguous_dims=[dim for dim, stride in strides.items() if stride == 1],
        broadcast_dims=[dim for dim, stride in strides.items() if stride == 0],
        dense_dims=_dense_dims(sizes, strides),
        known_sizes={dim: size for dim, size in sizes.items() if size <= 1},
        equal_sizes=[
            dims for size, dims in by_size.items() if size > 1 and len(dims) > 1
        ],
        has_divisible_tiles=bool(tilings) and not has_tail,
        divisible_dims=divisible if has_tail else (),
        exact_innermost_sizes=all(
            evaluate(lanes, values) == evaluate(size, values)
            for _, lanes, size in kernel.tiles
        ),
        index_width=width,
    )


def _divides(tiling: Tiling, values: Mapping[str, int]) -> bool:
    span, step = evaluate(tiling.span, values), evaluate(tiling.step, values)

    return span is not None and step is not None and step > 0 and span % step == 0


def _dense_dims(
    sizes: Mapping[Dim, int], strides: Mapping[Dim, int]
) -> list[Dim | tuple[str, int, int]]:
    spans = {
        (dim[0], stride * sizes[dim]): dim[1]
        for dim, stride in strides.items()
        if stride
    }
    nested = (
        (name, dim, spans[name, stride])
        for (name, dim), stride in strides.items()
        if (name, stride) in spans
    )

    return [
        (name, dim) if inner == dim + 1 else (name, dim, inner)
        for name, dim, inner in nested
    ]
