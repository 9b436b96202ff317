"""Makes constants of the sizes that lanes divide by, for the shapes that come back."""

from __future__ import annotations

from dataclasses import replace

from ninetoothed_spec.heuristics.loads import advise
from ninetoothed_spec.compiler.workload import Workload
from ninetoothed_spec.hint import Dim, TilingHint
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.remarks import Remark
from ninetoothed_spec.runtime.choice import Occasion, Selection
from ninetoothed_spec.runtime.refiner import Refiner
from ninetoothed_spec.compiler.build import Variant

CALLS_BEFORE_CONSTANTS = 2
"""A layout's next call is worth a compilation of its own."""

MAX_CONSTANT_SHAPES = 64
"""Sets of constant sizes per kernel. Further shapes keep the symbolic variant."""

_Sizes = frozenset[tuple[Dim, int]]


class Recurrences:
    """The sizes that one kernel has constant variants for."""

    def __init__(self) -> None:
        self._shapes: set[_Sizes] = set()

    def refine(self, selection: Selection, refiner: Refiner) -> Selection:
        assert selection.variant is not None
        sizes, occasion = (
            _divisor_sizes(selection.variant, refiner.workload),
            refiner.attempt.occasion,
        )

        def noting(fired: bool, reason: str, needs: str | None = None) -> Selection:
            return replace(
                selection, remarks=(*selection.remarks, Remark("constants", fired, reason, needs))
            )

        if not sizes:
            return selection

        if sizes not in self._shapes and len(self._shapes) >= MAX_CONSTANT_SHAPES:
            reason = f"the kernel has constant sizes for {MAX_CONSTANT_SHAPES} shapes already"

            return noting(False, reason, "a kernel of its own, or `known_sizes`")

        if sizes not in self._shapes and occasion is Occasion.RARE:
            needs = f"{CALLS_BEFORE_CONSTANTS} earlier calls with this layout"

            return replace(
                noting(False, "lanes divide by run-time sizes", needs), awaits_constants=True
            )

        hint = _with_constants(selection.variant, sizes, refiner.workload)

        if broken := refiner.first_broken(refiner.plain(hint)):
            return noting(False, "the variant with constant sizes does not apply", broken)

        if occasion is Occasion.RECURRING:
            self._shapes.add(sizes)

        selection = refiner.scheduled(hint)

        return noting(True, f"the shape recurs, so the sizes {sorted(dict(sizes))} are constants")


def _divisor_sizes(variant: Variant, workload: Workload) -> _Sizes:
    parameters = map(
        variant.kernel.signature.parameters.__getitem__, advise(variant, workload).constants
    )

    return frozenset(
        ((p.argument, p.dim), workload.values[p.name])
        for p in parameters
        if p.role is Role.SIZE and p.argument is not None and p.dim is not None
    )


def _with_constants(variant: Variant, sizes: _Sizes, workload: Workload) -> TilingHint:
    """The variant's hint with ``sizes``, and with the strides that they are multiplied by."""
    hint, signature = variant.facts.hint, variant.kernel.signature
    fixed = dict(sizes)
    dims = set(fixed).union(*(group for group in hint.equal_sizes if fixed.keys() & set(group)))
    free = dims - {*hint.contiguous_dims, *hint.broadcast_dims, *(d[:2] for d in hint.dense_dims)}
    strides = {
        dim: workload.values[parameter.name]
        for dim in free
        if (parameter := signature.find(Role.STRIDE, *dim))
    }

    return replace(hint, known_sizes={**hint.known_sizes, **fixed}, known_strides=strides)
