"""A call as plain data, which holds no memory and can be given other sizes."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
import triton

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.hint import Dim
from ninetoothed_spec.ir.signature import Argument, Role, Signature
from ninetoothed_spec.memory import last_offset
from ninetoothed_spec.runtime.binder import Binder
from ninetoothed_spec.runtime.jagged import Rows

_APART = 1 << 44


class Placement(NamedTuple):
    """:param address: 0 for a meta tensor. Others keep only their alignment and their overlaps."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    address: int


class Jagged(NamedTuple):
    """:param shape: With the longest row for the jagged dim."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dim: int
    data: Placement
    starts: Placement


class Member(NamedTuple):
    """Of an ``IntEnum``, whose module another process must not import."""

    kind: str
    name: str
    value: int


class TritonType(NamedTuple):
    name: str


class Sketch(NamedTuple):
    """:param schedule: The tuner's part of the one that the call ran under."""

    arguments: tuple[Any, ...]
    schedule: Schedule

    @staticmethod
    def of(call: Call, schedule: Schedule) -> Sketch:
        addresses = _addresses(call)
        # A tensor that is passed for a constant is part of the typing.
        constants = {
            id(v) for n, v in call.values.items() if call.signature.parameters[n].is_constexpr
        }

        def plain(value: Any) -> Any:
            if not isinstance(value, torch.Tensor) or id(value) in constants:
                return as_data(value)

            dtype = str(value.dtype).removeprefix("torch.")

            return Placement(tuple(value.shape), value.stride(), dtype, addresses.get(id(value), 0))

        def jagged(argument: Argument, dim: int) -> Jagged:
            def value(role: Role, axis: int | None) -> Any:
                parameter = call.signature.find(role, argument.name, axis)

                return call.values[parameter.name] if parameter else 0

            dims = range(len(argument.sizes))
            longest = next(call.values[n] for n in size_names(call.signature)[argument.name, dim])
            shape = tuple(longest if d == dim else value(Role.SIZE, d) for d in dims)
            data, starts = (plain(value(Role.POINTER, axis)) for axis in (None, 0))

            return Jagged(shape, tuple(value(Role.STRIDE, d) for d in dims), dim, data, starts)

        pairs = itertools.zip_longest(call.arguments, call.signature.arguments.values())
        arguments = (
            jagged(a, a.jagged_dim) if a and a.jagged_dim is not None else plain(value)
            for value, a in pairs
        )

        return Sketch(tuple(arguments), schedule.tuners_part())

    @property
    def is_portable(self) -> bool:
        """Whether another process can read it."""
        return _is_plain(self.arguments)

    def bound(self, binder: Binder) -> Call:
        return binder.bind(tuple(map(_revived, self.arguments)), {})

    def resized(self, signature: Signature, sizes: Mapping[Dim, int], gap: int = 0) -> Sketch:
        """:param gap: How many elements to leave between the rows along each dim."""

        def resized(name: str, value: Any) -> Any:
            if not isinstance(value, Placement | Jagged):
                return value

            shape = tuple(sizes.get((name, dim), size) for dim, size in enumerate(value.shape))
            strides = value.strides if isinstance(value, Jagged) else _strides(value, shape, gap)

            return value._replace(shape=shape, strides=strides)

        return self._replace(arguments=tuple(map(resized, signature.launch_names, self.arguments)))


RECORDS = (Sketch, Placement, Jagged, Member, TritonType, Schedule)


def size_names(signature: Signature) -> dict[Dim, list[str]]:
    """The parameters that hold each dim's size. A jagged dim's is its longest row."""
    names: dict[Dim, list[str]] = {}

    for p in signature.parameters.values():
        if p.argument and (p.role is Role.SIZE or p.origin.endswith(".item()")):
            dim = p.dim if p.role is Role.SIZE else signature.arguments[p.argument].jagged_dim
            names.setdefault((p.argument, dim or 0), []).append(p.name)

    return names


def as_data(scalar: Any) -> Any:
    if isinstance(scalar, enum.IntEnum):
        return Member(type(scalar).__name__, scalar.name, scalar.value)

    return TritonType(scalar.name) if type(scalar) is triton.language.dtype else scalar


class _Placed(torch.Tensor):
    """A meta tensor that passes for one at an address."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    is_meta = False

    address: int

    def data_ptr(self) -> int:
        return self.address


def _revived(value: Any) -> Any:
    match value:
        case Placement(shape, strides, dtype, address):
            tensor = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="meta")

            if address:
                tensor = torch.Tensor._make_subclass(_Placed, tensor)
                tensor.address = address

            return tensor
        case Jagged(shape, strides, dim, data, starts):
            return Rows(shape, strides, _revived(data), _revived(starts), shape[dim])
        case Member():
            return _member(value)
        case TritonType(name):
            return triton.language.dtype(name)

    return value


@functools.lru_cache(256)
def _member(member: Member) -> Any:
    return enum.IntEnum(member.kind, {member.name: member.value})(member.value)  # type: ignore[operator]


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, *RECORDS):
        return all(map(_is_plain, value))

    return value is None or type(value) in (bool, int, float, str)


def _addresses(call: Call) -> dict[int, int]:
    """By ``id``. Tensors that are apart stay so when they grow."""
    tensors = [v for v in call.values.values() if isinstance(v, torch.Tensor) and not v.is_meta]
    addresses, end, shift = {}, -1, 0

    for tensor in sorted(tensors, key=lambda tensor: tensor.data_ptr()):
        if (start := tensor.data_ptr()) >= end:
            # The order of the arguments, so that equal calls give equal sketches.
            position = next(i for i, other in enumerate(tensors) if other is tensor)
            shift = (position + 1) * _APART - start + start % 16

        end = max(end, start + (last_offset(tensor) + 1) * tensor.element_size())
        addresses[id(tensor)] = start + shift

    return addresses


def _strides(old: Placement, shape: tuple[int, ...], gap: int) -> tuple[int, ...]:
    """Without a gap, a dim that began where another one ended still does."""
    strides, reach = list(old.strides), 1
    spans: dict[int, int] = {}

    for dim in _fastest_first(old.strides):
        stride, has_grown = old.strides[dim], shape[dim] > old.shape[dim]
        strides[dim] = spans.get(stride, max(stride, reach * has_grown))
        strides[dim] += gap * (stride > 1)
        reach = spans[stride * old.shape[dim]] = strides[dim] * shape[dim]

    return tuple(strides)


def _fastest_first(strides: tuple[int, ...]) -> Iterator[int]:
    return (
        dim for dim in sorted(range(len(strides))[::-1], key=strides.__getitem__) if strides[dim]
    )
