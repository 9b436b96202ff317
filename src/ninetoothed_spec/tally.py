"""Counts and logs what this process's kernels do."""

from __future__ import annotations

import collections
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

TALLY: collections.defaultdict[str, int] = collections.defaultdict(int)
"""Over all kernels. Each launch is one of ``hits`` or ``fallbacks``. Some hits are ``verified``."""

LOGGER = logging.getLogger("ninetoothed_spec")

_REPORTED = ("hits", "fallbacks", "compilations", "tunings", "unserved")


class _Wait(threading.local):
    cause: Callable[[], str] | None = None


_wait = _Wait()


class Account:
    """Of all the kernels that have one name.

    :ivar counts: As in the tally. ``launcher.c`` adds to both.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.counts: collections.defaultdict[str, int] = collections.defaultdict(int)
        self.seconds_waited = 0.0

    def count(self, key: str) -> None:
        self.counts[key] += 1
        TALLY[key] += 1

    def log(self, event: str, level: int = logging.INFO) -> None:
        if LOGGER.isEnabledFor(level):
            cause = f" for {_wait.cause()}" if _wait.cause else ""
            LOGGER.log(level, "%s: %s%s", self.name, event, cause)

    @contextlib.contextmanager
    def waiting(self, cause: Callable[[], str]) -> Iterator[None]:
        """The caller waits for the block, and the lines that it logs name this cause."""
        outer, start = _wait.cause, time.perf_counter()
        _wait.cause = outer or cause

        try:
            yield
        finally:
            _wait.cause = outer
            self.seconds_waited += (time.perf_counter() - start) * (outer is None)


_ACCOUNTS: dict[str, Account] = {}


def account_of(name: str) -> Account:
    return _ACCOUNTS.setdefault(name, Account(name))


def stats() -> dict[str, dict[str, float]]:
    """What this process's JIT kernels have done, by the name that a profiler shows for each.

    The fields are ``makes``, ``launches``, ``hits``, ``fallbacks``, ``compilations``,
    ``tunings``, ``unserved`` and ``seconds_waited``.
    """

    def fields(account: Account) -> dict[str, float]:
        counts = collections.Counter(dict(account.counts))

        return {
            "makes": counts["makes"],
            "launches": counts["hits"] + counts["fallbacks"],
            **{key: counts[key] for key in _REPORTED},
            "seconds_waited": account.seconds_waited,
        }

    return {name: fields(account) for name, account in sorted(dict(_ACCOUNTS).items())}


def outcome_of(is_hit: bool) -> str:
    return "hits" if is_hit else "fallbacks"


def summary() -> str:
    hits, fallbacks, verified = (TALLY[key] for key in ("hits", "fallbacks", "verified"))
    line = f"ninetoothed-spec: {hits + fallbacks} launches, {hits} hits, {fallbacks} fallbacks"

    return line + f", {verified} verified" * bool(verified)
