"""What became of one cell of ``verify``."""

from __future__ import annotations

from dataclasses import dataclass, field

STATUSES = ("generated", "compiled", "ran", "interpreted", "passed", "failed", "skipped")


@dataclass
class Outcome:
    """:param status: The last stage that was reached, or ``failed`` or ``skipped``.
    :param cause: Why it is not ``passed``. It has no numbers, so that cells group by it.
    :param errors: MERE and MARE, against ``stock``, and ``pytorch`` or ``reference``.
    :param code: The PTX, if any, for the source of each variant.
    """

    status: str = "skipped"
    cause: str | None = None
    detail: str | None = None
    variant_name: str | None = None
    errors: dict[str, dict[str, float]] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)


class StopError(Exception):
    """The cell goes no further. The arguments are fields of its outcome."""

    def __init__(self, status: str, cause: str, detail: str | None = None) -> None:
        super().__init__(status, cause, detail)
