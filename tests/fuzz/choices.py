"""A small GPU and low limits, under which tiny products get the schedules of large ones."""

import contextlib
import random
from unittest import mock

from ninetoothed_spec.compiler.device import current_device

LOWEST = {
    "bands.BAND_ROWS": 2,
    "bands.MIN_COLUMNS": 2,
    "bands.MIN_ROW_BYTES": 0,
    "delay.HELD_PER_THREAD": 10**6,
    "delay.MIN_SHAPE": (0, 0),
    "delay.MIN_STAGES": 0,
    "delay.MIN_STEPS": 0,
    "persist.FEW_STEPS": 10**6,
    "persist.MIN_TILE": 0,
    "reorder.MAX_WASTE": 16,
    "share.MERGED_ELEMENTS": 64,
    "share.MIN_LOOP_BYTES": 0,
    "share.MIN_PART_BYTES": 1,
}


@contextlib.contextmanager
def limited_products(limits=LOWEST, **device):
    """:param device: What to change in the GPU's description."""
    described = current_device()._replace(**device)

    with contextlib.ExitStack() as stack:
        for module in ("selection", "stored"):
            name = f"ninetoothed_spec.runtime.{module}.current_device"
            stack.enter_context(mock.patch(name, lambda: described))

        for name, value in limits.items():
            stack.enter_context(mock.patch(f"ninetoothed_spec.passes.products.{name}", value))

        yield


def drawn_limits(seed):
    if seed is None:
        return {"limits": {}}

    rng = random.Random(seed)
    limits = LOWEST | {
        "bands.BAND_ROWS": rng.choice([2, 3, 16]),
        "delay.HELD_WITH_SUMS": rng.choice([0, 128]),
        "delay.MIN_STEPS": rng.choice([0, 0, 10**6]),
        "persist.MIN_TILE": rng.choice([0, 0, 10**6]),
        "share.MERGED_ELEMENTS": rng.choice([32, 128, 1024]),
    }
    older = {"architecture": 80} if rng.random() < 0.15 else {}

    return {"limits": limits, "multiprocessors": rng.choice([1, 2, 3, 3, 24, 132]), **older}
