"""Infers that one size is a multiple of another, as the heights in pixel_unshuffle are."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from ninetoothed_spec.guards.tiles import Tiling, dims_in
from ninetoothed_spec.hint import Dim, Scaling
from ninetoothed_spec.ir.expr import Binary, Evaluator, Expr, factors_of
from ninetoothed_spec.ir.kernel import Kernel


def infer_scalings(
    kernel: Kernel, tilings: Sequence[Tiling], sizes: Mapping[Dim, int], evaluate: Evaluator
) -> Iterator[Scaling]:
    """Only a window's own size is tried as a factor, so that few arise by chance."""
    if kernel.flow.loops:
        return

    windows = {tiling.count: tiling for tiling in tilings}

    def peers(dim: Dim) -> Iterator[Dim]:
        rank = len(kernel.sizes[dim[0]])

        for name, axis in sizes:
            if name != dim[0] and (axis == dim[1] or len(kernel.sizes[name]) != rank):
                yield name, axis

    for span in dict.fromkeys(tiling.span for tiling in tilings):
        factors = _flattened(span)
        widths = [n for f in factors if not dims_in(kernel, f) and (n := evaluate(f) or 0) > 1]

        for factor in factors if len(factors) > 1 else ():
            window = next((windows[part] for part in factor.operands if part in windows), None)
            step = (window and evaluate(window.step)) or 1

            for dim in (dim for dim in dims_in(kernel, factor) if sizes.get(dim)):
                for peer in peers(dim):
                    if step > 1 and sizes[dim] == step * sizes[peer]:
                        yield dim, step, peer

                    for width in {*widths, math.prod(widths)} - {1}:
                        if sizes[peer] == width * sizes[dim]:
                            yield peer, width, dim


def _flattened(span: Expr) -> list[Expr]:
    """The sizes whose product is tiled. Stock subtracts from it to count the tiles."""
    while isinstance(span, Binary) and span.symbol == "-":
        span = span.left

    return factors_of(span)
