"""Reads from PTX what predicts most of a kernel's speed."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_DIVISION = re.compile(r"\b(?:div|rem)\.[su]\d+")

_ACCESS = re.compile(r"\b(ld|st)\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s[^;\[]*\[(.*?)\]")

_ASYNC_COPY = re.compile(r"\bcp\.async\.c[ag]\.shared\.global\S*\s*\[.*?\],\s*\[(.*?)\],\s*(\w+)")

_ADDRESS = re.compile(r"%rd\d+|_param_\d+")

_ASSIGNMENT = re.compile(r"\b(?<![.:%])(?!ld\.global)[a-z][\w.:]*\s+(%rd\d+),([^;]*);")

_TTIR_PARAMETERS = re.compile(r"tt\.func public .*")


class _Move(NamedTuple):
    is_store: bool
    width: int
    address: str


def summarize(ptx: str) -> dict[str, Any]:
    """The integer divisions, and how many loads and stores there are of each width in bytes."""
    moves = sorted(_moves(ptx))
    loads, stores = (
        collections.Counter(str(move.width) for move in moves if move.is_store is is_store)
        for is_store in (False, True)
    )

    return {"divisions": len(_DIVISION.findall(ptx)), "loads": dict(loads), "stores": dict(stores)}


def widest_by_pointer(ptx: str, ttir: str) -> dict[tuple[int, bool], int]:
    """The widest access in bytes, by a pointer's place among the pointers and whether it stores."""
    types = re.findall(r"%[\w.]+: (\S+)", "".join(_TTIR_PARAMETERS.findall(ttir)[:1]))
    pointers = [f"_param_{n}" for n, kind in enumerate(types) if kind.startswith("!tt.ptr")]
    users, moves = collections.defaultdict(set), sorted(_moves(ptx))
    widest = {}

    for target, operands in _ASSIGNMENT.findall(ptx):
        for operand in _ADDRESS.findall(operands):
            users[operand].add(target)

    for place, pointer in enumerate(pointers):
        derived, new = set(), {pointer}

        while new:
            derived |= new
            new = {user for register in new for user in users[register]} - derived

        for move in moves:
            if derived.intersection(_ADDRESS.findall(move.address)):
                widest[place, move.is_store] = move.width

    return widest


def _moves(ptx: str) -> Iterator[_Move]:
    for address, width in _ASYNC_COPY.findall(ptx):
        yield _Move(False, int(width, 0), address)

    for kind, lanes, bits, address in _ACCESS.findall(ptx):
        yield _Move(kind == "st", int(lanes or 1) * int(bits) // 8, address)
