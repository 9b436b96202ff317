"""Says, in the numbers of one call, what to change for a faster kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ninetoothed_spec.compiler.workload import WARP_SIZE
from ninetoothed_spec.guards.tiles import ALIGNMENT, find_tilings
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.kernel import Kernel
from ninetoothed_spec.passes.vectors import is_vectorized
from ninetoothed_spec.runtime.probe import Probe

# Their misses already name something that the author can change.
_PLAIN_SPOKEN = ("guard", "schedule", "constants", "limit")


def advise(probe: Probe, recurs: bool) -> list[str]:
    bound, variant = probe.bound(recurs=recurs), probe.variant(recurs=recurs)
    program, values = bound.program, probe.values(bound)
    advice = [
        f"{remark.reason[0].upper()}{remark.reason[1:]}"
        + (f"; it needs {remark.needs}" if remark.needs else "")
        for remark in program.remarks
        if not remark.fired and remark.pass_name in _PLAIN_SPOKEN
    ]

    if program.hit and variant is not None:
        copied = {copy.pointer for copy in program.schedule.copies}

        for access in variant.kernel.accesses:
            name, tensor = access.argument, values[access.pointer]
            gain = f"would allow vector {'stores' if access.is_store else 'loads'}"

            if access.pointer in copied:
                advice += _on_strides(name, tensor, "would save a padded copy at each call")
            elif access.shape and not access.spreads:
                advice += _on_start(name, tensor, gain)
                advice += _on_threads(math.prod(access.shape), program.schedule.num_warps)
                advice += [] if is_vectorized(access, values) else _on_strides(name, tensor, gain)

        advice += _on_tails(variant.original, variant.kernel, values)

    return list(dict.fromkeys(advice))


def _on_start(name: str, tensor: torch.Tensor, gain: str) -> Iterator[str]:
    if excess := tensor.data_ptr() % 16:
        yield f"`{name}` starts {excess} bytes past a 16-byte boundary; an aligned start {gain}"


def _on_threads(elements: int, num_warps: int) -> Iterator[str]:
    # A smaller block is a few results or scales, not the bulk of the data.
    if WARP_SIZE < elements <= WARP_SIZE * num_warps:
        yield (
            f"A tile of {elements} gives each thread of {num_warps} warps one element at most; "
            "vector loads and stores need a larger tile or fewer warps"
        )


def _on_strides(name: str, tensor: torch.Tensor, gain: str) -> Iterator[str]:
    strides = {d: s for d, s in enumerate(tensor.stride()) if s and tensor.size(d) > 1}
    odd = [(stride, dim) for dim, stride in strides.items() if stride > 1 and stride % ALIGNMENT]

    if not strides:
        return

    fastest = min(strides, key=strides.__getitem__)

    if 1 not in strides.values():
        yield f"`{name}` has strides {tensor.stride()}; a dim with stride 1 {gain}"
    elif odd:
        stride, dim = min(odd)
        what = f"row stride {stride}" if dim == tensor.ndim - 2 else f"stride {stride} in dim {dim}"

        yield f"`{name}` has {what}; a multiple of {ALIGNMENT} {gain}"
    elif (length := tensor.size(fastest)) % ALIGNMENT:
        yield f"`{name}` has rows of {length} elements; a multiple of {ALIGNMENT} {gain}"
    else:
        yield (
            f"`{name}` has stride 1 in dim {fastest}, but its tiles do not run along that dim in "
            f"aligned runs; tiles that do, or a copy in the order of the tiles, {gain}"
        )


def _on_tails(original: Kernel, written: Kernel, values: Mapping[str, Any]) -> Iterator[str]:
    masked = {access.argument for access in written.accesses if access.terms}
    tails: dict[tuple[int, int], dict[str, None]] = {}

    for tiling in find_tilings(original):
        span, step = evaluate(tiling.span, values), evaluate(tiling.step, values)

        if span is None or not step or span % step == 0:
            continue

        for name in sorted({name for name, _ in tiling.dims} & masked):
            sizes = (original.sizes[owner][dim] for owner, dim in tiling.dims if owner == name)
            length = math.prod(evaluate(size, values) or 0 for size in sizes)

            # Where windows are tiled, no size of the tensor is the one to change.
            if (length - span) % step == 0:
                tails.setdefault((length, step), {})[f"`{name}`"] = None

    for (length, step), names in tails.items():
        yield (
            f"Tiles of {step} do not divide the {length} elements of {', '.join(names)}; "
            f"a multiple of {step} would need no mask there"
        )
