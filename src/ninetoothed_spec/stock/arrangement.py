"""Reads from an arranged tensor what its generated code no longer shows."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any


def is_selective(tensor: Any) -> bool:
    """Whether a slice or a dilation picks some of the elements."""
    return any(
        given.get("start")
        or given.get("stop") is not None
        or given.get("step") not in (None, 1, -1)
        or any(str(spacing) != "1" for spacing in given.get("dilation") or ())
        for given in _operations(tensor)
    )


def _operations(tensor: Any) -> Iterator[dict[str, Any]]:
    """The arguments of each call that made one of its levels."""
    level = tensor

    while isinstance(level, type(tensor)):
        for function, args, kwargs in level._history:
            yield inspect.signature(function).bind(level, *args, **kwargs).arguments

        level = level.dtype
