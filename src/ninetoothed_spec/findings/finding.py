"""One mistake that a call of a kernel shows."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class Kind(str, enum.Enum):
    TOO_FEW_TILES = "too-few-tiles"
    OUTER_SHAPE = "outer-shape"
    UNWRITTEN = "unwritten"
    WRITE_CONFLICT = "write-conflict"
    REDUCED_FILL = "reduced-fill"
    UNSET_FILL = "unset-fill"
    BLOCK_SIZE = "block-size"


@dataclass(frozen=True)
class Finding:
    """:param argument: The application's name for the tensor at fault.
    :param element: An element of an output that shows it, such as ``output[1, 0]``.
    :param is_sure: Whether it changes a result of this call, or of one on values like its own.
    :param change: What to do about it.
    :param block_sizes: The tuned ones at which it shows.
    """

    kind: Kind
    argument: str
    element: str | None
    is_sure: bool
    problem: str
    change: str
    block_sizes: dict[str, int]


@dataclass(frozen=True)
class Acceptance:
    """Findings that the user intends. An empty field stands for any.

    :param kernel: Text in the kernel's name.
    """

    kind: Kind
    argument: str = ""
    kernel: str = ""

    def covers(self, kernel: str, finding: Finding) -> bool:
        return (
            self.kind is finding.kind
            and self.argument in ("", finding.argument)
            and self.kernel in kernel
        )
