"""Derives calls at other shapes, dtypes and layouts from one that a script made."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.memory import distinct_elements, last_offset
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.workbench.notation import Shape, shape_text
from ninetoothed_spec.workbench.subject import Subject
from ninetoothed_spec.workbench.tensors import is_plain, laid_out

# For the largest size, the next one, and so on. Stock is slow on the interpreter.
_SMALL_SIZES = (67, 7, 3, 2)

# Elements after a tensor, into which a kernel that forgot a mask can stray safely.
_SLACK = 2**16


class UnfitError(Exception):
    """This variation makes no valid call of the kernel."""


def main_dtype(subject: Subject) -> torch.dtype:
    """That of the first float tensor, or else of the first tensor."""
    dtypes: list[torch.dtype] = [v.dtype for v in subject.args if is_plain(v)] or [torch.float32]

    return next((dtype for dtype in dtypes if dtype.is_floating_point), dtypes[0])


def varied(subject: Subject, shape: Shape | str, dtype: torch.dtype, layout: str) -> Subject:
    """Scalars stay as they were, and so does which arguments are one tensor."""
    probe, main = subject.probe(), main_dtype(subject)
    read = probe.tensors(probe.effects.reads).keys()
    written = probe.tensors(probe.effects.writes).keys()
    named = dict(zip(subject.handle.signature.launch_names, subject.args))
    tensors = {name: value for name, value in named.items() if is_plain(value)}
    resize = _resizer(subject, list(tensors.values()), shape)
    has_raw_pointers = _has_raw_pointers(probe)

    if has_raw_pointers and shape == "small":
        raise UnfitError("the kernel handles pointers itself, so smaller sizes may be unsafe")

    torch.manual_seed(0)
    made: dict[str, torch.Tensor] = {}

    for name, tensor in tensors.items():
        names = {other for other, twin in tensors.items() if _is_same(twin, tensor)}

        if name in made:
            continue

        values = _values_like(tensor, resize(tensor.shape), is_read=bool(names & read))
        values = values.to(dtype if tensor.dtype is main else tensor.dtype)
        # An output may not repeat an address, and one in another order tests more.
        stays = {"expanded": bool(names & written), "transposed": not names & read}.get(layout)
        room = (max(last_offset(tensor) + 1, values.numel()) + _SLACK) * has_raw_pointers
        made |= dict.fromkeys(names, laid_out(values, "contiguous" if stays else layout, room))

    return _with_args(subject, tuple((named | made).values()))


def _with_args(subject: Subject, args: tuple[Any, ...]) -> Subject:
    """A kernel that computes addresses itself may take sizes and strides as scalars."""

    def numbers(tensor: torch.Tensor) -> tuple[int, ...]:
        return (*tensor.shape, *tensor.stride(), tensor.numel())

    pairs = (zip(numbers(a), numbers(b)) for a, b in zip(subject.args, args) if is_plain(a))
    changed = {before for each in pairs for before, after in each if before != after}

    for name, value in zip(subject.handle.signature.launch_names, args):
        if type(value) is int and value in changed and _has_raw_pointers(subject.probe()):
            raise UnfitError(f"`{name}` may be a size or a stride, and would no longer be right")

    return dataclasses.replace(subject, args=args)


def _has_raw_pointers(probe: Probe) -> bool:
    return bool(probe.tensors(probe.effects.mentioned))


def contiguous_twin(subject: Subject) -> Subject:
    """The same values with no gaps, in the usual order."""
    twins: list[tuple[torch.Tensor, torch.Tensor]] = []

    def twin(value: Any) -> Any:
        if not is_plain(value):
            return value

        if not any(_is_same(value, seen) for seen, _ in twins):
            room = value.untyped_storage().nbytes() // value.element_size()
            twins.append((value, laid_out(value, "contiguous", room)))

        return next(made for seen, made in twins if _is_same(value, seen))

    return _with_args(subject, tuple(map(twin, subject.args)))


def _is_same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.dtype is b.dtype and a.is_set_to(b)


def _resizer(
    subject: Subject, tensors: Sequence[torch.Tensor], shape: Shape | str
) -> Callable[[Sequence[int]], Shape]:
    """Sizes that were equal stay equal, since that is how a kernel's tensors relate."""
    fixed = {0, 1} | _fixed_sizes(subject)
    free = sorted({size for tensor in tensors for size in tensor.shape} - fixed, reverse=True)
    first = tuple(tensors[0].shape) if tensors else ()
    mapping: dict[int, int] = {}

    if shape == "ragged":
        mapping = {size: size + 1 + size % 2 for size in free}
    elif shape == "small":
        targets = [*_SMALL_SIZES, *[_SMALL_SIZES[-1]] * len(free)]
        mapping = {size: min(size, target) for size, target in zip(free, targets)}
    elif not isinstance(shape, str):
        if len(shape) != len(first) or any(a != b for a, b in zip(first, shape) if a in fixed):
            raise UnfitError(f"{shape_text(shape)} cannot stand for {shape_text(first)}")

        mapping = dict(zip(first, shape))

    def resize(sizes: Sequence[int]) -> Shape:
        if not isinstance(shape, str) and tuple(sizes) == first:
            return shape

        return tuple(mapping.get(size, size) for size in sizes)

    return resize


def _fixed_sizes(subject: Subject) -> set[int]:
    """Those that are integers or ``constexpr`` in the kernel, where tiles may depend on them."""
    signature, values = subject.handle.signature, subject.probe().call.values
    declared = (size for argument in signature.arguments.values() for size in argument.sizes)
    pairs = zip(signature.parameters.values(), values.values())

    return {int(size) for size in declared if size.isdigit()} | {
        value
        for parameter, value in pairs
        if parameter.role is Role.SIZE and parameter.is_constexpr
    }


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
