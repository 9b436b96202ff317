"""The hint that holds for one call."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

from ninetoothed_spec.guards.reach import find_spares
from ninetoothed_spec.guards.tiles import ALIGNMENT, Coverage, Tiling
from ninetoothed_spec.guards.windows import infer_scalings
from ninetoothed_spec.hint import Dim, TilingHint
from ninetoothed_spec.ir.expr import Evaluator
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.ir.signature import Role


def infer_hint(
    kernel: Kernel,
    tilings: Sequence[Tiling],
    coverages: Sequence[Coverage],
    values: Mapping[str, int],
    evaluate: Evaluator,
    width: int,
) -> TilingHint:
    """State relations rather than numbers, so that other shapes share the variant."""
    sizes: dict[Dim, int] = {}
    strides: dict[Dim, int] = {}

    for name, argument in kernel.signature.arguments.items():
        for axis, expr in enumerate(kernel.sizes[name]):
            size = evaluate(expr)

            if size is not None and axis != argument.jagged_dim:
                sizes[name, axis] = size

    for parameter in kernel.signature.parameters.values():
        if parameter.role is Role.STRIDE:
            assert parameter.argument is not None and parameter.dim is not None

            # A dim of one element may have any stride.
            if sizes.get((parameter.argument, parameter.dim), 0) > 1:
                strides[parameter.argument, parameter.dim] = values[parameter.name]

    by_size = collections.defaultdict(list)

    for dim, size in sizes.items():
        by_size[size].append(dim)

    covers_grid = all(_covers(coverage, evaluate) for coverage in coverages)
    has_tail = {tiling.dims for tiling in tilings if not _divides(tiling, evaluate)}
    divisible = {tiling.dims for tiling in tilings if tiling.dims} - has_tail
    looped = {tiling.dims for tiling in tilings if tiling.is_looped and tiling.dims} & has_tail
    aligned = {
        tiling.dims
        for tiling in tilings
        if tiling.is_looped and not (evaluate(tiling.span) or 0) % ALIGNMENT
    }
    spares = list(map(evaluate, find_spares(kernel)))
    all_inside = bool(tilings) and covers_grid and not has_tail

    return TilingHint(
        contiguous_dims=[dim for dim, stride in strides.items() if stride == 1],
        broadcast_dims=[dim for dim, stride in strides.items() if stride == 0],
        dense_dims=_dense_dims(sizes, strides),
        known_sizes={dim: size for dim, size in sizes.items() if size <= 1},
        equal_sizes=[dims for size, dims in by_size.items() if size > 1 and len(dims) > 1],
        has_divisible_tiles=all_inside,
        divisible_dims=() if all_inside else divisible,
        unaligned_dims=looped - aligned,
        covers_grid=covers_grid,
        exact_innermost_sizes=all(
            evaluate(lanes) == evaluate(size) for _, lanes, size in kernel.tiles
        ),
        index_width=width,
        scaled_sizes=list(infer_scalings(kernel, tilings, sizes, evaluate)),
        covers_indices=bool(spares) and all(n is not None and n >= 0 for n in spares),
    )


def _divides(tiling: Tiling, evaluate: Evaluator) -> bool:
    span, step = evaluate(tiling.span), evaluate(tiling.step)

    return span is not None and step is not None and step > 0 and span % step == 0


def _covers(coverage: Coverage, evaluate: Evaluator) -> bool:
    demand, tiles, repeats = (evaluate(expr) for expr in vars(coverage).values())

    return demand is not None and demand <= (tiles or 0) * (repeats or 0)


def _dense_dims(
    sizes: Mapping[Dim, int], strides: Mapping[Dim, int]
) -> list[Dim | tuple[str, int, int]]:
    spans = {(dim[0], stride * sizes[dim]): dim[1] for dim, stride in strides.items() if stride}
    nested = (
        (name, dim, spans[name, stride])
        for (name, dim), stride in strides.items()
        if (name, stride) in spans
    )

    return [(name, dim) if inner == dim + 1 else (name, dim, inner) for name, dim, inner in nested]
