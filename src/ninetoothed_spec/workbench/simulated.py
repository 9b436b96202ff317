"""Gives a script the result of a launch that the interpreter cannot run."""

from __future__ import annotations

import torch

from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.simulator.experiment import Experiment, SimulationError
from ninetoothed_spec.simulator.simulation import simulate

# A few seconds.
_MAX_STEPS = 1_000_000


def run_simulated(probe: Probe) -> bool:
    """Says whether it could."""
    schedule = probe.schedules[0]
    values, grid = probe.call.named(schedule), probe.call.programs(schedule)

    if probe.kernel is None:
        return False

    try:
        # The first program shows whether all would take too long.
        simulate(
            probe.kernel, values, grid, range(min(grid, 1)), Experiment(), _MAX_STEPS / max(grid, 1)
        )
        run = simulate(probe.kernel, values, grid, range(grid), Experiment(), 2 * _MAX_STEPS)
    except SimulationError:
        return False

    for write in run.writes:
        tensor = values[write.pointer].data
        whole = tensor.new_empty(0).set_(tensor.untyped_storage())
        places = torch.from_numpy(write.offsets) + tensor.storage_offset()
        is_inside = (places >= 0) & (places < len(whole))
        whole[places[is_inside]] = torch.tensor(write.values).to(tensor.dtype)[is_inside]

    return True
