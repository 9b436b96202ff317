"""Derives calls at other shapes, dtypes and layouts from one that a script made."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch

from ninetoothed_spec.memory import distinct_elements, last_offset
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.workbench.jagged import is_jagged, padded_shape, values_of, with_values
from ninetoothed_spec.workbench.notation import Shape
from ninetoothed_spec.workbench.resizing import Resizer
from ninetoothed_spec.workbench.subject import Subject, UnfitError
from ninetoothed_spec.workbench.tensors import holds_data, is_same, laid_out

# Elements after a tensor, into which a kernel that forgot a mask can stray safely.
_SLACK = 2**16


def main_dtype(subject: Subject) -> torch.dtype:
    """That of the first float tensor, or else of the first tensor."""
    dtypes: list[torch.dtype] = [v.dtype for v in subject.args if holds_data(v)] or [torch.float32]

    return next((dtype for dtype in dtypes if dtype.is_floating_point), dtypes[0])


def varied(subject: Subject, shape: Shape | str, dtype: torch.dtype, layout: str) -> Subject:
    """Scalars stay as they were, and so does which arguments are one tensor."""
    probe, main = subject.probe(), main_dtype(subject)
    read = probe.tensors(probe.effects.reads).keys()
    written = probe.tensors(probe.effects.writes).keys()
    named = dict(zip(subject.handle.signature.launch_names, subject.args))
    tensors = {name: value for name, value in named.items() if holds_data(value)}
    resizer = Resizer(subject, list(tensors.values()), shape)
    has_raw_pointers = handles_pointers(probe)

    if has_raw_pointers and shape in ("small", "aligned", "large"):
        raise UnfitError(
            "the kernel handles pointers itself, so very different sizes may be unsafe"
        )

    torch.manual_seed(0)
    made: dict[str, torch.Tensor] = {}

    for name, tensor in tensors.items():
        names = {other for other, twin in tensors.items() if is_same(twin, tensor)}

        if name in made:
            continue

        own = values_of(tensor)
        values = _values_like(own, resizer.shape(tensor), is_read=bool(names & read))
        values = values.to(dtype if tensor.dtype is main else tensor.dtype)
        # An output may not repeat an address, and one in another order tests more.
        stays = {"expanded": bool(names & written), "transposed": not names & read}.get(layout)
        room = (max(last_offset(own) + 1, values.numel()) + _SLACK) * has_raw_pointers
        values = laid_out(values, "contiguous" if stays else layout, room)
        made |= dict.fromkeys(names, with_values(tensor, values, resizer.offsets(tensor)))

    # The offsets may also be passed on their own.
    for rows in filter(is_jagged, tensors.values()):
        offsets = rows.offsets() if (new := resizer.offsets(rows)) is None else new
        made |= {name: offsets for name in tensors if is_same(tensors[name], rows.offsets())}

    return _with_args(subject, tuple((named | made).values()))


def _with_args(subject: Subject, args: tuple[Any, ...]) -> Subject:
    """A kernel that computes addresses itself may take sizes and strides as scalars."""

    def numbers(tensor: torch.Tensor) -> tuple[int, ...]:
        values = values_of(tensor)

        return (*padded_shape(tensor), *values.shape, *values.stride(), values.numel())

    pairs = (zip(numbers(a), numbers(b)) for a, b in zip(subject.args, args) if holds_data(a))
    changed = {before for each in pairs for before, after in each if before != after}

    for name, value in zip(subject.handle.signature.launch_names, args):
        if type(value) is int and value in changed and handles_pointers(subject.probe()):
            raise UnfitError(f"`{name}` may be a size or a stride, and would no longer be right")

    return dataclasses.replace(subject, args=args)


def handles_pointers(probe: Probe) -> bool:
    """NineToothed's own reads of a jagged tensor's offsets do not count."""
    mentioned = probe.tensors(probe.effects.mentioned)

    return not mentioned.keys().isdisjoint(probe.handle.signature.launch_names)


def contiguous_twin(subject: Subject) -> Subject:
    """The same values with no gaps, in the usual order."""
    twins: list[tuple[torch.Tensor, torch.Tensor]] = []

    def twin(value: Any) -> Any:
        if not holds_data(value):
            return value

        if not any(is_same(value, seen) for seen, _ in twins):
            values = values_of(value)
            room = values.untyped_storage().nbytes() // values.element_size()
            twins.append((value, with_values(value, laid_out(values, "contiguous", room))))

        return next(made for seen, made in twins if is_same(value, seen))

    return _with_args(subject, tuple(map(twin, subject.args)))


def _values_like(tensor: torch.Tensor, shape: Shape, is_read: bool) -> torch.Tensor:
    """Floats are drawn from the tensor's own. Integers may be indices, so they keep their order."""
    if not is_read or not tensor.numel():
        return torch.full(shape, 77, device=tensor.device).to(tensor.dtype)

    if not tensor.is_floating_point():
        for dim, size in enumerate(shape):
            indices = torch.arange(size, device=tensor.device) % tensor.size(dim)
            tensor = tensor.index_select(dim, indices)

        return tensor

    own = distinct_elements(tensor).flatten()
    drawn = (
        own[torch.randint(len(own), shape, device=own.device)]
        .double()
        .nan_to_num(1, torch.inf, -torch.inf)
    )

    # Equal values would hide every wrong index.
    return drawn + torch.rand_like(drawn) * (drawn.min() == drawn.max())
