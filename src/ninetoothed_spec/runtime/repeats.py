"""Hands a known layout to Triton with little Python, where the C launcher is off."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
import triton

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.program import Pointer, Scalar
from ninetoothed_spec.ir.signature import Signature
from ninetoothed_spec.memory import last_offset
from ninetoothed_spec.recent import Recent
from ninetoothed_spec.runtime.frozen.state import STATE
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.layout import MAX_LAYOUTS, constant, is_fixed, specialization
from ninetoothed_spec.stock.lifetime import keep_if_captured, unloads
from ninetoothed_spec.tally import Account, outcome_of

_TENSORS, _SCALARS = (torch.Tensor, torch.nn.Parameter), (int, float, bool, type(None))


class _Launch(NamedTuple):
    """:param arguments: With ``None`` for those that change from call to call.
    :param slots: The position of each of those, here and in the call.
    """

    submit: Callable[..., Any]
    arguments: list[Any]
    slots: list[tuple[int, int]]


class _Entry(NamedTuple):
    """:param lengths: The bytes from each tensor's start to its end.
    :param by_overlaps: The launches, and their key in the tally.
    """

    lengths: list[int]
    by_overlaps: dict[Hashable, tuple[list[_Launch], str]]


class Repeats:
    """One kernel's table. It holds no tensor, and tells calls apart as finely as ``layout_of``."""

    def __init__(self, signature: Signature, account: Account) -> None:
        places, parameters = signature.launch_names, signature.parameters.values()
        varying = [p for p in parameters if p.origin and not is_fixed(p, signature)]
        # A jagged tensor's parts are none of the call's arguments.
        self._is_plain = all(p.origin in places for p in varying)
        self._positions = {p.name: places.index(p.origin) for p in varying if p.origin in places}
        self._varies = [position in self._positions.values() for position in range(len(places))]
        self._keywords, self._account = signature.keywords, account
        self._table: Recent[Hashable, _Entry] = Recent(MAX_LAYOUTS)

    def launch(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Says whether it launched."""
        if len(args) + len(kwargs) != len(self._keywords):
            return False

        try:
            if kwargs:
                args = (*args, *map(kwargs.__getitem__, self._keywords[len(args) :]))

            key, starts = self._read(args)
            entry = self._table.get(key)
        except (KeyError, TypeError):
            return False

        if entry is None or not (found := entry.by_overlaps.get(_overlaps(starts, entry.lengths))):
            return False

        for submit, template, slots in found[0]:
            arguments = template.copy()

            for slot, position in slots:
                arguments[slot] = args[position]

            if unloads(compiled := submit(*arguments)):
                keep_if_captured(compiled)

        self._account.count(found[1])

        return True

    def remember(self, call: Call, bound: Bound) -> bool:
        """After ``bound`` has run the call. Says whether the next one like it will be known."""
        tensors = [value for value in call.arguments if isinstance(value, torch.Tensor)]

        # Whether the GPU reaches a CPU tensor's memory is checked for each.
        if not self._is_plain or any(t.is_cpu and t.numel() for t in tensors):
            return False

        if bound.program.buffers or bound.program.schedule.descriptors:
            return False

        try:
            key, starts = self._read(call.arguments)
        except TypeError:
            return False

        launches = []

        for launch, arguments, submit in bound.submissions(call):
            slots = [
                (slot, self._positions[argument.name])
                for slot, argument in enumerate(launch.arguments)
                if isinstance(argument, Pointer | Scalar) and argument.name in self._positions
            ]

            for slot, _ in slots:
                arguments[slot] = None

            launches.append(_Launch(submit, arguments, slots))

        lengths = [0 if t.is_meta else (last_offset(t) + 1) * t.element_size() for t in tensors]
        entry = self._table[key] = self._table.get(key) or _Entry(lengths, {})
        entry.by_overlaps[_overlaps(starts, lengths)] = launches, outcome_of(bound.program.hit)

        return True

    def clear(self) -> None:
        self._table.clear()

    def _read(self, args: Sequence[Any]) -> tuple[Hashable, list[int]]:
        """All of the layout but the overlaps, and each tensor's address.

        :raises TypeError: For an argument that is left to the general path.
        """
        parts: list[Hashable] = [triton.runtime.driver.active.get_current_device(), STATE.is_frozen]
        starts = []

        for value, varies in zip(args, self._varies):
            if varies and type(value) in _TENSORS:
                starts.append(start := value.data_ptr())
                parts.append((value.shape, value.stride(), value.dtype, value.device, start % 16))
            elif varies and type(value) in _SCALARS:
                parts.append(specialization(value))
            elif varies or isinstance(value, torch.Tensor):
                raise TypeError(type(value))
            else:
                parts.append(constant(value))

        return tuple(parts), starts


def _overlaps(starts: list[int], lengths: list[int]) -> Hashable:
    pairs = itertools.combinations(zip(starts, lengths), 2)

    return tuple([(a < b + n and b < a + m) * (1 + (a == b)) for (a, m), (b, n) in pairs])
