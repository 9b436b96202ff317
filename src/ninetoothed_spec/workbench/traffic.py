"""How many bytes a launch has to move: each distinct element once if read, and once if written."""

from __future__ import annotations

from typing import Any

import torch

from ninetoothed_spec.compiler.source import define
from ninetoothed_spec.memory import bytes_around
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.stock.helpers import globals_of
from ninetoothed_spec.workbench.capacity import is_gpu_lost
from ninetoothed_spec.workbench.examples import real_device
from ninetoothed_spec.workbench.marking import marking_source
from ninetoothed_spec.workbench.subject import Subject
from ninetoothed_spec.workbench.tensors import is_plain

# Around each storage, so that a kernel that strays a little harms no other.
_MARGIN_BYTES = 4096

# PyTorch widens what it sums to int64 first.
_MARKS_PER_SUM = 2**24


def bytes_touched(subject: Subject) -> int | None:
    """In one run of stock's kernel on copies. ``None`` if its accesses cannot be followed."""
    probe = subject.probe()

    # Such a pointer leads out of the copies.
    if probe.kernel is None or probe.effects.casts_pointers or probe.wraps_in_stock:
        return None

    try:
        return _count(probe)
    except Exception:
        if is_gpu_lost():
            raise

        return None


def _count(probe: Probe) -> int:
    assert probe.kernel is not None
    # The first configuration has the smallest tiles, which compile soonest.
    stock, schedule = probe.handle.stock, probe.handle.stock.configs[0]
    values = probe.call.named(schedule)
    tensors = {name: value for name, value in values.items() if is_plain(value) and value.numel()}

    if (programs := probe.call.programs(schedule)) <= 0 or not tensors:
        return 0

    data, moved = _in_one_buffer(tensors)
    unit = min(tensor.element_size() for tensor in tensors.values())
    marks = data.new_zeros(2 * len(data) // unit)
    unused = {n: data.view(v.dtype) for n, v in values.items() if _is_meta(v)}
    arguments = [(values | moved | unused)[name] for name in probe.handle.signature.parameters]
    source = marking_source(stock, probe.kernel.helpers, unit)
    kernel = define(source, stock.entry, globals_of(stock.helpers))
    options = {"num_warps": schedule.num_warps, "num_stages": 1}
    kernel[(programs,)](data, marks, len(data) // unit, *arguments, **options)

    return int(sum(part.sum() for part in torch.split(marks, _MARKS_PER_SUM)))


def _is_meta(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_meta


def _in_one_buffer(
    tensors: dict[str, torch.Tensor],
) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    """The buffer, and copies in it that share memory as the tensors do."""
    storages = {t.untyped_storage().data_ptr(): bytes_around(t) for t in tensors.values()}
    starts, end = {}, _MARGIN_BYTES

    for address, storage in storages.items():
        starts[address] = end
        end += (len(storage) // _MARGIN_BYTES + 2) * _MARGIN_BYTES

    data = torch.zeros(end, dtype=torch.uint8, device=real_device())

    for address, storage in storages.items():
        data[starts[address] :][: len(storage)] = storage

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        start = starts[tensor.untyped_storage().data_ptr()] // tensor.element_size()

        return data.view(tensor.dtype).as_strided(
            tensor.shape, tensor.stride(), start + tensor.storage_offset()
        )

    return data, {name: moved(tensor) for name, tensor in tensors.items()}
