"""Saves the memory that a second run of a kernel would change."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from typing import Any

import torch

from ninetoothed_spec import memory
from ninetoothed_spec.compat.pytorch import accelerator, device_module, started_module
from ninetoothed_spec.ir.effects import Effects

MAX_RAW_BYTES = 2**28
"""A larger storage is likely a cache, of which a call writes too little to be worth a copy."""


class NoUndoError(Exception):
    """Says why a run cannot be undone."""


class Snapshot:
    """Copies of the tensors that a kernel writes and that overlap one that it reads.

    :param unsteady: Outputs to save too, since another run may write other parts of them.
        Where the application stores through a pointer, that is all of its storage.
    """

    def __init__(
        self, values: Mapping[str, Any], effects: Effects, unsteady: Collection[str]
    ) -> None:
        def reach(names: Collection[str], raw: Collection[str]) -> dict[str, torch.Tensor]:
            tensors = memory.tensors_among(values, names).items()

            return {name: memory.bytes_around(t) if name in raw else t for name, t in tensors}

        written = reach(effects.writes, effects.raw if unsteady else ())
        read = reach(effects.reads, effects.raw)
        pairs = [(w, r) for w in written for r in read if memory.overlap(written[w], read[r])]
        settled = _settled(effects, {r for _, r in pairs})
        # A pointer that it casts may lead to any of them.
        rewritten = set(written) if effects.casts_pointers else {w for w, _ in pairs} - settled
        appended = settled & {w for w, r in pairs if w != r and _is_within(written[w], read[r])}
        views = {
            name: memory.distinct_elements(tensor)
            for name, tensor in written.items()
            if name in rewritten or (name in unsteady and name not in appended)
        }
        storages = [view for name, view in views.items() if unsteady and name in effects.raw]

        if any(storage.nbytes > MAX_RAW_BYTES for storage in storages):
            raise NoUndoError(f"it stores through a pointer into over {MAX_RAW_BYTES >> 20} MiB")

        # Another stream may be writing to another part of a storage.
        for device in {
            storage.device for storage in storages if storage.device.type == accelerator()
        }:
            device_module().synchronize(device)

        # Nothing orders the host's copies of pinned memory after the GPU's work on it.
        self._waits = any(view.is_cpu for view in views.values()) and bool(started_module())
        self._wait()
        self._saved = {name: (view, view.clone()) for name, view in views.items()}
        self._rewritten = rewritten

    def restore(self) -> None:
        """Enough for the next run to read what the first one did."""
        self._copy_back(self._rewritten)

    def undo(self) -> None:
        """Enough for one more run to leave what a single run would."""
        self._copy_back(self._saved)

    def _copy_back(self, names: Collection[str]) -> None:
        self._wait()

        # Only inference mode may write to both ordinary and inference tensors.
        with torch.inference_mode():
            for view, saved in map(self._saved.__getitem__, names):
                view.copy_(saved)

    def _wait(self) -> None:
        if self._waits:
            device_module().current_stream().synchronize()


def _is_within(part: torch.Tensor, whole: torch.Tensor) -> bool:
    """Whether ``part`` is a slice of ``whole``, and does not only lie between its elements."""

    def dims(tensor: torch.Tensor) -> list[tuple[int, int]]:
        """The bytes of a step and the number of steps, the longest step first."""
        steps = (stride * tensor.element_size() for stride in tensor.stride())

        return sorted(
            ((s, n - 1) for s, n in zip(steps, tensor.shape) if s and n > 1), reverse=True
        )

    start, outer = part.data_ptr() - whole.data_ptr(), dims(whole)

    if whole.is_contiguous():
        outer = dims(whole.view(-1))

    moves = [(start, 1), *dims(part)]

    for step, room in outer:
        if sum(distance // step * count for distance, count in moves) > room:
            return False

        moves = [(distance % step, count) for distance, count in moves]

    return start >= 0 and not any(distance for distance, _ in moves)


def _settled(effects: Effects, changing: set[str]) -> set[str]:
    """The tensors that are complete before the kernel reads any of ``changing``.

    Every run stores the same values there, so they need no undoing: in a single run, too, a
    program may read them after another has stored them. A kernel that appends to a cache and
    then reads all of it is right only in that order, which stock's tuner happens to give it.
    """
    early = list(
        itertools.takewhile(
            lambda stage: not (stage.reads & changing or stage.may_exit), effects.stages
        )
    )
    others = [*effects.stages[len(early) :], *(stage for stage in early if not stage.is_plain)]
    late = {name for stage in others for name in stage.writes}

    return {name for stage in early for name in stage.writes} - late
