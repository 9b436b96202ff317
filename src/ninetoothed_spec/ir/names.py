"""Readable names that never capture the application's."""

from __future__ import annotations

import itertools
import keyword
import re
from collections.abc import Iterable

# Triton's launcher takes these as keywords, or binds them beside the kernel's parameters.
_RESERVED = (
    *("backend", "debug", "grid", "options", "params", "self", "specialization"),
    *("specialize_impl", "warmup", "instrumentation_mode", "num_warps", "num_stages"),
    *("device", "device_type", "stream", "range", "triton", "interpreter_semantic"),
)

_TEMPORARY = re.compile(r"(?:ninetoothed_temporary_\d+_)+(\w*)")


class Names:
    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {*taken, *_RESERVED, *keyword.kwlist}

    def fresh(self, wanted: str) -> str:
        numbered = (f"{wanted}_{number}" for number in itertools.count(2))
        free = next(n for n in itertools.chain([wanted], numbered) if n not in self._taken)
        self._taken.add(free)

        return free

    def temporary(self, label: str) -> str:
        """A name for a pass's own local, which the writer shortens to ``label``."""
        return self.fresh(f"ninetoothed_temporary_0_{label}")


def temporary_label(name: str) -> str | None:
    """What the author called a local of an inlined function; ``None`` for other names."""
    match = _TEMPORARY.fullmatch(name)

    return match and (match[1] or "result")
