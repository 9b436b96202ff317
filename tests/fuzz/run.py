"""Drives the fuzzer with Hypothesis."""

import collections
import pathlib
import random
import runpy
import tempfile
import uuid
import warnings

import hypothesis
from hypothesis import strategies
from support import DEVICE

from fuzz.scripts import draw_script


def fuzz(kernels, seed):
    """Returns counts of what ran. A failure carries the whole script as a note."""
    tally = collections.Counter()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=kernels,
        derandomize=False,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategies.integers(0, 2**32))
    def check(number):
        # Hypothesis always starts at 0, so the seed is mixed in to keep runs distinct.
        rng = random.Random(f"{seed}/{number}")
        script = draw_script(rng, is_sequential=DEVICE == "cpu")
        hypothesis.note(script)

        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            # NumPy warns of the overflows and divisions by zero that the scripts ask for.
            warnings.filterwarnings("ignore", module="triton")
            path = pathlib.Path(folder, f"fuzzed_{uuid.uuid4().hex}.py")
            path.write_text(script)
            tally.update(runpy.run_path(str(path))["main"]())

    check()

    return tally
