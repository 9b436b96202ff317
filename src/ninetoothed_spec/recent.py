"""A dictionary that cannot grow without end."""

from __future__ import annotations

from typing import TypeVar

_K = TypeVar("_K")
_V = TypeVar("_V")


class Recent(dict[_K, _V]):
    """Past its limit it forgets the entry that was added first."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def __setitem__(self, key: _K, value: _V) -> None:
        super().__setitem__(key, value)

        if len(self) > self._limit:
            self.pop(next(iter(self)), None)
