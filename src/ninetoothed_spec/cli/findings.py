"""The findings about a launch, as the documents of ``verify`` and ``explain`` hold them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ninetoothed_spec.findings.finding import Acceptance
from ninetoothed_spec.workbench.review import Depth, Review, review_of
from ninetoothed_spec.workbench.subject import Subject


def of_launch(
    subject: Subject, depth: Depth, accepted: Iterable[Acceptance]
) -> dict[str, list[dict[str, Any]]]:
    """The example operators are the library's own, and its tests review them."""
    place = {"kernel": subject.name, "launch": subject.describe()}
    review = Review([], []) if subject.calls is None else review_of(subject, depth, accepted)

    # The script never called this AOT kernel, and the made-up call may not be one that it would.
    if subject.calls == 0:
        for finding in review.findings:
            finding["status"] = finding["status"].replace("failed", "warning")

    return {
        "findings": [place | finding for finding in review.findings],
        "unreviewed": [place | {"reason": gap} for gap in review.gaps],
    }
