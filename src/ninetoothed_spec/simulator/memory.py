"""A call's tensors as a simulation sees them. It reads them in place, and only logs its stores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl

from ninetoothed_spec.simulator.experiment import PROGRESS
from ninetoothed_spec.simulator.lanewise import scrambled
from ninetoothed_spec.simulator.tile import Array, Marks, Tile, as_tile, converted, only, union

_TYPE_NAMES = {
    **{"bool": "int1", "float8_e4m3fn": "float8e4nv", "float8_e5m2": "float8e5"},
    **{"float8_e4m3fnuz": "float8e4b8", "float8_e5m2fnuz": "float8e5b16"},
}

_MARK_BITS = 32

ATOMICS = {
    **{"add": np.add, "max": np.maximum, "min": np.minimum},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}


class Write(NamedTuple):
    """The lanes of one store that its mask lets through.

    :param offsets: In elements, from the tensor's start.
    :param unset: Marks the values that come from an unset fill.
    :param misplaced: Marks the offsets that do.
    """

    pointer: str
    offsets: Array
    values: Array
    unset: Marks = None
    misplaced: Marks = None
    is_atomic: bool = False

    @property
    def is_misplaced(self) -> bool:
        return self.misplaced is not None and bool(self.misplaced.any())


class Memory:
    """:param tensors: By their pointer parameters. A meta tensor holds made-up numbers.
    :ivar padded: Those that have a fill and were read before their start, as no mere overhang is.
    """

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self.program = 0
        self.writes: list[Write] = []
        self.padded: set[str] = set()
        self._tensors = tensors
        self._written: dict[Any, list[tuple[Array, Array]]] = {}

    def pointer(self, name: str) -> Tile:
        kind = str(self._tensors[name].dtype).removeprefix("torch.")
        dtype = tl.pointer_type(getattr(tl, _TYPE_NAMES.get(kind, kind)))

        return Tile(np.asarray(0), dtype, pointer=name)

    def mark(self, name: str) -> int:
        """The bit of the lanes that come from this tensor's fill."""
        return 1 << list(self._tensors).index(name) % _MARK_BITS

    def load(self, pointer: Tile, mask: Any = None, other: Any = None, **_: Any) -> Tile:
        name, progress, dtype = str(pointer.pointer), PROGRESS.get(), pointer.dtype.element_ty
        test = as_tile(True if mask is None else mask)
        offsets, is_active = np.broadcast_arrays(pointer.data, test.data != 0)
        fill = as_tile(0 if other is None else other)
        data = np.broadcast_to(converted(fill.data, dtype), offsets.shape)
        data = np.array(converted(progress.experiment.fills.get(name, np.asarray)(data), dtype))
        data[is_active] = self._read(name, offsets[is_active], dtype)
        marks = only(np.asarray(self.mark(name), np.uint32), ~is_active)
        progress.spend(25, 8 * data.size)

        return Tile(
            data,
            dtype,
            union(None if fill.is_data else marks, pointer.padding),
            union(marks if other is None else None, only(pointer.unset, is_active)),
            is_data=data.size > 1,
        )

    def store(self, pointer: Tile, value: Any, mask: Any = None, **_: Any) -> None:
        places, values = _active(pointer, value, mask)
        self._log(Write(str(pointer.pointer), places.data, values.data, values.unset, places.unset))

    def atomic(
        self, operation: str, pointer: Tile, val: Any, mask: Any = None, *_: Any, **__: Any
    ) -> None:
        """It gives no value, since that would depend on the programs that are not simulated."""
        name, (places, values) = str(pointer.pointer), _active(pointer, val, mask)
        offsets, slots = np.unique(places.data, return_inverse=True)
        results = self._read(name, offsets, pointer.dtype.element_ty).copy()
        kept = np.ones(slots.shape, bool)

        # It is a reduction into memory.
        if (padding := union(places.padding, values.padding)) is not None and padding.any():
            kept = ~PROGRESS.get().leak(f"`atomic_{operation}`", padding, padding != 0, True)

        ATOMICS[operation].at(results, slots[kept], values.data[kept])
        self._log(Write(name, offsets, results, is_atomic=True))

    def _log(self, write: Write) -> None:
        if write.offsets.size:
            storage, places = self._places(write.pointer, write.offsets)
            order = np.argsort(places, kind="stable")
            self.writes.append(write)
            self._written.setdefault(storage, []).append((places[order], write.values[order]))

    def _places(self, name: str, offsets: Array) -> tuple[Any, Array]:
        """The memory that the tensor may share with others, and the offsets within that."""
        tensor = self._tensors[name]
        storage = id(tensor) if tensor.is_meta else tensor.untyped_storage().data_ptr()

        return (storage, tensor.dtype), offsets + int(tensor.storage_offset())

    def _read(self, name: str, offsets: Array, dtype: Any) -> Array:
        progress, (storage, places) = PROGRESS.get(), self._places(name, offsets)
        values = converted(self._elements(name, places), dtype)
        values = converted(progress.experiment.changes.get(name, np.asarray)(values), dtype)

        for written, stored in self._written.get(storage, ()) if places.size else ():
            progress.spend(1)

            if written[0] <= places.max() and places.min() <= written[-1]:
                found = np.searchsorted(written, places, side="right") - 1
                values = np.where(written[found] == places, stored[found], values)

        return np.asarray(values)

    def _elements(self, name: str, places: Array) -> Array:
        tensor = self._tensors[name]

        if tensor.is_meta:
            numbers = scrambled(self.mark(name) << 32, places) * 4 - 2

            return np.asarray(numbers * tensor.is_floating_point())

        # PyTorch indexes only some types on a GPU.
        bits = getattr(torch, f"int{8 * tensor.element_size()}")
        whole = tensor.new_empty(0, dtype=bits).set_(tensor.untyped_storage())

        # A wrong kernel may read outside its memory, where any number will do.
        indices = torch.from_numpy(places.clip(0, len(whole) - 1)).to(tensor.device)
        picked = whole[indices].cpu().view(tensor.dtype)

        return np.asarray(picked.double() if picked.is_floating_point() else picked)


def _active(pointer: Tile, value: Any, mask: Any) -> list[Tile]:
    """The lanes of a store's pointer and of its value that the mask lets through."""
    tile, test = as_tile(value), as_tile(True if mask is None else mask)
    data = converted(tile.data, pointer.dtype.element_ty)
    offsets, data, is_active = np.broadcast_arrays(pointer.data, data, test.data != 0)
    spread = replace(pointer, data=offsets), replace(tile, data=data)
    PROGRESS.get().spend(15, 4 * data.size)

    return [each.moved(lambda array: array[is_active]) for each in spread]
