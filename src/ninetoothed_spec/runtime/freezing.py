"""Freezes and unfreezes all of the process's kernels."""

from __future__ import annotations

import contextlib
import gc
import threading

from ninetoothed_spec.collector import uncollected
from ninetoothed_spec.pool import Pool
from ninetoothed_spec.runtime.frozen.sharing import shared_out
from ninetoothed_spec.runtime.frozen.state import STATE
from ninetoothed_spec.runtime.making import revive_loaded
from ninetoothed_spec.runtime.runner import RUNNERS, Runner
from ninetoothed_spec.stock.generate import LOCK

_lock = threading.Lock()


def freeze(background: bool) -> None:
    with _lock:
        revive_loaded()
        # Kernels that are gone need no programs.
        gc.collect()

        with uncollected(), Pool() as pool:
            dispatchers = [runner.dispatcher for runner in _runners()]
            steps = [step for each in dispatchers for step in each.steps_for(each.seen.sketches())]

            with contextlib.closing(shared_out(steps)) as ready:
                for step in ready:
                    step.start(pool)

            for step in steps:
                step.finish(pool)

            # Python would otherwise look through all that was built in the middle of a request.
            gc.collect()

        STATE.set(is_frozen=True, has_background=background)


def unfreeze() -> None:
    with _lock:
        if STATE.is_frozen:
            STATE.set(is_frozen=False)

            for runner in _runners():
                runner.planner.forget_direct()


def _runners() -> list[Runner]:
    """Another thread may be making a kernel."""
    with LOCK:
        return list(RUNNERS)
