"""Reads from PTX what predicts most of a kernel's speed."""

from __future__ import annotations

import collections
import re
from typing import Any

_DIVISION = re.compile(r"\b(?:div|rem)\.[su]\d+")

_ACCESS = re.compile(r"\b(ld|st)\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s")

_ASYNC_COPY = re.compile(r"\bcp\.async\.c[ag]\.shared\.global\S*\s*\[.*?\],\s*\[.*?\],\s*(\w+)")


def summarize(ptx: str) -> dict[str, Any]:
    """The integer divisions, and how many loads and stores there are of each width in bytes."""
    widths: dict[str, list[int]] = {"ld": [int(n, 0) for n in _ASYNC_COPY.findall(ptx)], "st": []}

    for kind, lanes, bits in _ACCESS.findall(ptx):
        widths[kind].append(int(lanes or 1) * int(bits) // 8)

    loads, stores = (collections.Counter(map(str, sorted(each))) for each in widths.values())

    return {"divisions": len(_DIVISION.findall(ptx)), "loads": dict(loads), "stores": dict(stores)}
