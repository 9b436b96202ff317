"""Which of a kernel's sizes and strides change from call to call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ninetoothed_spec.ir.signature import Role, Signature

_VALUES_PER_OCTAVE = 2
"""A network's own sizes lie far apart, and the lengths of requests close together."""


class Changes(NamedTuple):
    """:param varied: The parameters that have had several values.
    :param changing: Those of them that are likely to go on taking new ones.
    :param is_example: Whether the call only stands for calls to come.
    """

    varied: frozenset[str] = frozenset()
    changing: frozenset[str] = frozenset()
    is_example: bool = False


class History:
    def __init__(self, signature: Signature) -> None:
        names = signature.with_role(Role.SIZE, Role.STRIDE)
        self._seen: dict[str, set[int]] = {name: set() for name in names}
        self._changes = Changes()

    @property
    def varied(self) -> frozenset[str]:
        return self._changes.varied

    def changes(self, values: Mapping[str, Any]) -> Changes:
        """As they are once this call is counted."""
        varied, changing, _ = self._changes
        new = {
            name: seen
            for name, seen in self._seen.items()
            if seen and name not in changing and values[name] not in seen
        }
        crowded = (
            name
            for name, seen in new.items()
            if [n.bit_length() for n in tuple(seen)].count(values[name].bit_length())
            >= _VALUES_PER_OCTAVE
        )

        return Changes(varied.union(new), changing.union(crowded)) if new else self._changes

    def add(self, values: Mapping[str, Any]) -> None:
        self._changes = self.changes(values)

        for name in self._seen.keys() - self._changes.changing:
            self._seen[name].add(values[name])
