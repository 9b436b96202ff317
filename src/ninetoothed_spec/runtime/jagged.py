"""Reads a jagged tensor's longest row from the GPU once, where stock does so at each mention."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from ninetoothed_spec.compat.pytorch import NESTED_TENSOR
from ninetoothed_spec.ir.signature import Signature
from ninetoothed_spec.memory import overlap
from ninetoothed_spec.mode import Mode, VerificationError, current_mode
from ninetoothed_spec.stock.lifetime import is_capturing

LONGEST: Any = WeakTensorKeyDictionary()
"""For a tensor of offsets, what identifies its contents, and its longest row."""

_Launch = Callable[[tuple[Any, ...], dict[str, Any]], bool]


class Rows(NamedTuple):
    """All that the stock launcher asks of a jagged tensor, without PyTorch's dispatch."""

    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    data: Any
    starts: Any
    longest: int

    def size(self, dim: int) -> Any:
        return self.shape[dim]

    def stride(self, dim: int) -> Any:
        return self.strides[dim]

    def values(self) -> Any:
        return self.data

    def offsets(self) -> Any:
        return self.starts


def rows_of(*tensors: Any) -> list[Rows]:
    """For the jagged arguments of one call."""
    read: dict[int, int] = {}

    def rows(tensor: Any) -> Rows:
        if isinstance(tensor, Rows):
            return tensor

        offsets = tensor.offsets()

        if id(offsets) not in read:
            read[id(offsets)] = _longest(offsets)

        if type(tensor) is NESTED_TENSOR:
            return Rows(tensor._size, tensor._strides, tensor._values, offsets, read[id(offsets)])

        dims = range(len(tensor.shape))
        shape, strides = tuple(map(tensor.size, dims)), tuple(map(tensor.stride, dims))

        return Rows(shape, strides, tensor.values(), offsets, read[id(offsets)])

    return list(map(rows, tensors))


class Stores:
    """Forgets the offsets that one kernel overwrites, since its stores raise no tensor's version.

    :param written: The arguments that it may write.
    """

    def __init__(self, signature: Signature, written: Collection[str]) -> None:
        self._keywords = signature.keywords
        self._is_written = [name in written for name in signature.launch_names]
        self._needs_watching = False

    def note(self, arguments: Iterable[Any]) -> None:
        """After a launch."""
        for argument in self._suspects(arguments) if LONGEST else ():
            tensor = argument.values() if argument.is_nested else argument

            for reference in LONGEST.keyrefs():
                if (offsets := reference()) is not None and overlap(tensor, offsets):
                    LONGEST.pop(offsets, None)

    def watching(self, launch: _Launch, arguments: Iterable[Any]) -> _Launch:
        """``launch``, which also takes note if this call or an earlier one needs that."""

        def launch_and_note(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
            if (is_launched := launch(args, kwargs)) and LONGEST:
                self.note((*args, *(kwargs[name] for name in self._keywords[len(args) :])))

            return is_launched

        self._needs_watching |= bool(self._suspects(arguments))

        return launch_and_note if self._needs_watching else launch

    def _suspects(self, arguments: Iterable[Any]) -> list[torch.Tensor]:
        """Offsets may be written as bytes. Watching floats too would slow down every launch."""
        return [
            value
            for value in itertools.compress(arguments, self._is_written)
            if isinstance(value, torch.Tensor)
            if not (value.dtype.is_floating_point or value.dtype is torch.bool)
        ]


def _longest(offsets: torch.Tensor) -> int:
    # An inference tensor has no version. A graph would keep the length for other offsets.
    if offsets.is_inference() or is_capturing():
        return int(offsets.diff().max().item())

    contents = (offsets._version, offsets.data_ptr(), offsets.shape)

    if (known := LONGEST.get(offsets)) is None or known[0] != contents:
        known = LONGEST[offsets] = contents, int(offsets.diff().max().item())

    longest: int = known[1]

    if current_mode() is Mode.VERIFY and longest != offsets.diff().max().item():
        raise VerificationError(
            "A jagged tensor's offsets have changed, and their version has not. After writing "
            "them outside PyTorch, call `torch.autograd.graph.increment_version(offsets)`."
        )

    return longest
