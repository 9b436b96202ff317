"""Compares what two schedules compute, since Triton miscompiles a few forms of product."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import torch

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.ir.effects import Effects
from ninetoothed_spec.memory import distinct_elements, overlap, tensors_among
from ninetoothed_spec.tuning.snapshot import Snapshot
from ninetoothed_spec.tuning.timing import UNUSABLE, Candidate

_PIECE = 2**24
"""Elements that are compared at once, which bounds the memory that it takes."""

_TF32 = 2**-7
"""The least tolerance. A float32 result may come from operands with ten bits."""

_FLIPPED_INTEGERS = 1e-3
"""The share of them that rounding may change, as in an ``argmax`` or a quantized result."""


_UNWRITTEN = 77
"""Every type holds it, or something as unlike a result."""


class Results:
    def __init__(
        self,
        bind: Callable[[Schedule], Candidate],
        call: Call,
        snapshot: Snapshot,
        effects: Effects,
    ) -> None:
        self._bind, self._call, self._snapshot = bind, call, snapshot
        written, read = (tensors_among(call.values, n) for n in (effects.writes, effects.reads))
        unread = (t for t in written.values() if not any(overlap(t, r) for r in read.values()))
        self._outputs = list(map(distinct_elements, written.values()))
        self._unread = [] if effects.raw else list(map(distinct_elements, unread))

    def agree(self, candidate: Schedule, reference: Schedule, otherwise: bool = True) -> bool:
        """:param otherwise: The answer if the reference cannot run."""
        # Only inference mode may write to both ordinary and inference tensors.
        with torch.inference_mode(), contextlib.ExitStack() as undo:
            try:
                for output in self._unread:
                    undo.callback(output.copy_, output.clone())

                self._run(reference)
                expected = [output.clone() for output in self._outputs]
            except (*UNUSABLE, torch.cuda.OutOfMemoryError):
                return otherwise

            self._run(candidate)

            return all(map(_is_close, self._outputs, expected))

    def _run(self, schedule: Schedule) -> None:
        self._snapshot.undo()

        # An earlier run has left the right result there.
        for output in self._unread:
            output.fill_(_UNWRITTEN)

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
