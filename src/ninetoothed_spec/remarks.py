"""What each pass did, or could not do."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Remark:
    """One finding of a pass or of the launcher.

    :param pass_name: Who made the remark.
    :param fired: Whether a rewrite happened. If not, the remark is a miss.
    :param reason: What was done, or what stood in the way.
    :param needs: For a miss, the fact that would let the rewrite happen.
    """

    pass_name: str
    fired: bool
    reason: str
    needs: str | None = None

    def __str__(self) -> str:
        text = f"{self.pass_name} {'fired' if self.fired else 'missed'}: {self.reason}"

        return text if self.needs is None else f"{text} (needs {self.needs})"
