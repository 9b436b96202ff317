"""A planted fault: the library without anything that keeps a program's accesses in order."""

import contextlib
import re
import sys
from unittest import mock

from ninetoothed_spec.passes import pipeline
from ninetoothed_spec.runtime import launch

BARRIER = re.compile(r"[\w.]+\.debug_barrier\(\)")


@contextlib.contextmanager
def without_barriers():
    honest = launch.define
    steps = tuple(step for step in pipeline.PIPELINE if step.name != "forward")

    def define(source, *args, **kwargs):
        return honest(BARRIER.sub("0", source), *args, **kwargs)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(pipeline, "PIPELINE", steps))

        for name, module in list(sys.modules.items()):
            if name.startswith("ninetoothed_spec.") and vars(module).get("define") is honest:
                stack.enter_context(mock.patch.object(module, "define", define))

        yield
