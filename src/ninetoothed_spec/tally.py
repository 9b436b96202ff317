"""Counts this process's launches."""

import collections

TALLY: collections.defaultdict[str, int] = collections.defaultdict(int)
"""Each launch is one of ``hits`` or ``fallbacks``. Some hits are also ``verified``.

``tunings`` counts the searches for a configuration.
"""


def outcome_of(is_hit: bool) -> str:
    return "hits" if is_hit else "fallbacks"


def summary() -> str:
    hits, fallbacks, verified = (TALLY[key] for key in ("hits", "fallbacks", "verified"))
    line = f"ninetoothed-spec: {hits + fallbacks} launches, {hits} hits, {fallbacks} fallbacks"

    return line + f", {verified} verified" * bool(verified)
