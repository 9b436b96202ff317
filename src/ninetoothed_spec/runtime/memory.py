"""Where tensors lie in memory, and saving those that a second run would change."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch

from ninetoothed_spec.guards.predicates import Gap
from ninetoothed_spec.ir.effects import Effects


def last_offset(tensor: torch.Tensor) -> int:
    """The offset of the last element, in elements."""
    if tensor.numel() == 0:
        return 0

    return sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))


def is_vectorizable(tensor: torch.Tensor) -> bool:
    """Whether Triton can tell that each row of the tensor starts on a 16-byte boundary."""
    strides = (stride for size, stride in zip(tensor.shape, tensor.stride()) if size > 1)

    return tensor.data_ptr() % 16 == 0 and all(s == 1 or s % 16 == 0 for s in strides)


def tensors_among(values: Mapping[str, Any], names: frozenset[str]) -> dict[str, torch.Tensor]:
    return {
        name: value
        for name, value in values.items()
        if name in names and isinstance(value, torch.Tensor) and value.numel() and not value.is_meta
    }


def overlap(first: torch.Tensor, second: torch.Tensor) -> bool:
    def end(tensor: torch.Tensor) -> int:
        return tensor.data_ptr() + (last_offset(tensor) + 1) * tensor.element_size()

    return first.data_ptr() < end(second) and second.data_ptr() < end(first)


def gap_between(values: Mapping[str, Any], first: str, second: str) -> Gap:
    ahead, behind = (
        (last_offset(t) + 1) * t.element_size()
        for t in map(values.get, (first, second))
        if t is not None
    )

    return Gap(first, second, range(1 - behind, ahead), allows_zero=False)


def are_spaced(gaps: Iterable[Gap], values: Mapping[str, Any]) -> bool:
    """Meta tensors, which only `explain` takes, have no addresses and count as apart."""
    return all(
        values[gap.first].is_meta
        or values[gap.second].is_meta
        or gap.holds({name: values[name].data_ptr() for name in (gap.first, gap.second)})
        for gap in gaps
    )


class Snapshot:
    """Copies of the tensors that a kernel writes and that overlap one that it reads.

    :param partial: Outputs to save too, since configurations write different parts.
    """

    def __init__(
        self, values: Mapping[str, Any], effects: Effects, partial: Collection[str]
    ) -> None:
        written = tensors_among(values, effects.writes)
        read = tensors_among(values, effects.reads)
        pairs = [(w, r) for w in written for r in read if overlap(written[w], read[r])]
        rewritten = {w for w, _ in pairs} - _settled(effects, {r for _, r in pairs})
        views = [distinct_elements(t) for n, t in written.items() if n in rewritten or n in partial]
        # Nothing orders the host's copies of pinned memory after the GPU's work on it.
        self._waits = torch.cuda.is_initialized() and any(view.is_cpu for view in views)  # type: ignore[no-untyped-call]
        self._wait()
        self._saved = [(view, view.clone()) for view in views]

    def restore(self) -> None:
        self._wait()

        # Only inference mode may write to both ordinary and inference tensors.
        with torch.inference_mode():
            for view, saved in self._saved:
                view.copy_(saved)

    def _wait(self) -> None:
        if self._waits:
            torch.cuda.current_stream().synchronize()


def _settled(effects: Effects, changing: set[str]) -> set[str]:
    """The tensors that are complete before the kernel reads any of ``changing``.

    Every run stores the same values there, so finding them stored is one outcome of a
    single run. Kernels that append to a cache and then read all of it depend on that
    outcome, since nothing orders their programs, and stock's tuner gives it to them.
    """
    early = list(itertools.takewhile(lambda step: not step.reads & changing, effects.steps))
    late = {name for step in effects.steps[len(early) :] for name in step.writes}

    return {name for step in early for name in step.writes} - late


def distinct_elements(tensor: torch.Tensor) -> torch.Tensor:
    """A view without expanded dims, whose changes autograd does not count."""
    shape = [size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride())]

    return tensor.data.as_strided(shape, tensor.stride())


def bytes_around(tensor: torch.Tensor) -> torch.Tensor:
    """All of the storage that ``tensor`` lies in."""
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
