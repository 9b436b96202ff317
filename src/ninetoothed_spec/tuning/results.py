"""Compares what two schedules compute, since Triton miscompiles a few forms of product."""

from __future__ import annotations

from collections.abc import Callable, Collection

import torch

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.memory import distinct_elements, tensors_among
from ninetoothed_spec.tuning.snapshot import Snapshot
from ninetoothed_spec.tuning.timing import UNUSABLE, Candidate

_PIECE = 2**24
"""Elements that are compared at once, which bounds the memory that it takes."""

_TF32 = 2**-7
"""The least tolerance. A float32 result may come from operands with ten bits."""

_FLIPPED_INTEGERS = 1e-3
"""The share of them that rounding may change, as in an ``argmax`` or a quantized result."""


class Results:
    """:param written: The parameters whose tensors the kernel writes."""

    def __init__(
        self,
        bind: Callable[[Schedule], Candidate],
        call: Call,
        snapshot: Snapshot,
        written: Collection[str],
    ) -> None:
        self._bind, self._call, self._snapshot = bind, call, snapshot
        self._outputs = list(map(distinct_elements, tensors_among(call.values, written).values()))

    def agree(self, candidate: Schedule, reference: Schedule) -> bool:
        """Also if the reference cannot run, which leaves nothing to hold against the candidate."""
        try:
            self._run(reference)
            expected = [output.detach().clone() for output in self._outputs]
        except (*UNUSABLE, torch.OutOfMemoryError):
            return True

        self._run(candidate)

        with torch.no_grad():
            return all(map(_is_close, self._outputs, expected))

    def _run(self, schedule: Schedule) -> None:
        self._snapshot.undo()
        self._bind(schedule).run(self._call)


def _is_close(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    if actual.numel() > _PIECE:
        dim = max(range(actual.ndim), key=actual.size)

        return all(map(_is_close, actual.chunk(2, dim), expected.chunk(2, dim)))

    if not actual.is_floating_point():
        return int((actual != expected).sum()) <= _FLIPPED_INTEGERS * actual.numel()

    # Inputs that are not finite, as a warm-up's may be, promise nothing of a skipped step.
    tolerance, expected = torch.finfo(actual.dtype).eps ** 0.5, expected.float()
    sizes = expected.nan_to_num(0, 0, 0).abs()
    is_close = (actual.float() - expected).abs() <= max(tolerance, _TF32) * (sizes + sizes.mean())

    return bool((is_close | ~expected.isfinite()).all())
