"""Switches rewrites off by name, for the ablation and for the listings in the docs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

from ninetoothed_spec.passes import pipeline
from ninetoothed_spec.runtime import padding, recurrence
from ninetoothed_spec.tuning import growth

_RUNTIME_SWITCHES: dict[str, tuple[Any, str, Any]] = {
    "constants": (recurrence, "MAX_CONSTANT_SHAPES", 0),
    "padding": (padding, "MIN_LOADED_ELEMENTS", math.inf),
    "growth": (growth, "FACTORS", ()),
}


@contextlib.contextmanager
def without(names: Sequence[str]) -> Iterator[None]:
    kept = tuple(step for step in pipeline.PIPELINE if step.name not in names)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(pipeline, "PIPELINE", kept))

        for name in _RUNTIME_SWITCHES.keys() & set(names):
            stack.enter_context(mock.patch.object(*_RUNTIME_SWITCHES[name]))

        yield
