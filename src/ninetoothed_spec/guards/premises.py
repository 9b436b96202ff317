"""All that a variant may assume of a call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import torch

from ninetoothed_spec.guards.width import Widths
from ninetoothed_spec.hint import TilingHint


class Overlap(NamedTuple):
    """Two pointers whose tensors share memory, or one whose tensor overlaps itself.

    :param is_whole: Whether the two are one tensor, element for element.
    """

    first: str
    second: str
    is_whole: bool

    @staticmethod
    def of(first: str, second: str, is_whole: bool) -> Overlap:
        return Overlap(min(first, second), max(first, second), is_whole)


@dataclass(frozen=True)
class Premises:
    """The guard checks ``hint`` and ``overlaps``. Whoever builds a variant vouches for the rest.

    :param hint: A resolved hint, or ``None`` for stock's kernel with only its corrections.
    :param constants: Each ``constexpr`` integer, and whether it is a ``bool``: ``1`` and
        ``True`` are one key, but not one type.
    :param dtypes: PyTorch's name for each pointer's.
    :param overlaps: Those that the kernel must have barriers for. The guard rules out any
        other that would need one. ``None`` stands for every possible overlap.
    :param integers: The run-time scalars that are int32.
    """

    hint: TilingHint | None
    constants: tuple[tuple[str, int, bool], ...]
    dtypes: tuple[tuple[str, str], ...]
    widths: Widths
    overlaps: frozenset[Overlap] | None
    integers: frozenset[str] = frozenset()

    def dtype(self, pointer: str) -> torch.dtype:
        dtype: torch.dtype = getattr(torch, dict(self.dtypes)[pointer])

        return dtype
