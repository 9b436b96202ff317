"""Checks a drawn program, and shrinks it if it fails."""

import collections
import math
import pathlib
import tempfile
import time
import warnings
from typing import NamedTuple

from fuzz.compare import FailureError, compare, is_device_alive
from fuzz.shrink import shrink


class Finding(NamedTuple):
    """:param script: Reproduces it."""

    kind: str
    message: str
    script: str
    call_number: int


def attempt(program, tally=None, deadline=math.inf):
    """The program's first failure, if it has one."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = pathlib.Path(folder, "fuzzed.py")
        path.write_text(program.text())

        try:
            compare(path, tally, deadline)
        except FailureError as failure:
            return failure

    return None


def check(program, shrink_seconds=0, deadline=math.inf):
    """Counts of what ran, and a `Finding` or ``None``."""
    tally = collections.Counter(kernels=1)
    failure = attempt(program, tally, deadline)

    if failure is None:
        return tally, None

    deadline = min(deadline, time.time() + shrink_seconds)

    def attempt_again(candidate):
        return attempt(candidate, deadline=deadline) if is_device_alive() else None

    program, failure = shrink(program, failure, attempt_again, deadline)

    return tally, Finding(failure.kind, str(failure), program.text(), failure.call_number)
