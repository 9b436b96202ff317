"""The simulator gives what stock gives, on the fuzzer's kernels."""

import collections

import numpy as np
import pytest
import torch
from fuzz.memory import Memory, fill_buffers
from fuzz.oracle import answer
from fuzz.programs import draw_program
from fuzz.scripts import Script, Target, keywords_of

import ninetoothed_spec
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.simulator.experiment import Experiment, SimulationError
from ninetoothed_spec.simulator.simulation import simulate

CALLS_OF_A_KERNEL = 2


def simulated(probe, memory):
    schedule = probe.planner.schedules[0]
    values, grid = probe.call.named(schedule), probe.call.programs(schedule)

    for write in simulate(probe.kernel, values, grid, range(grid), Experiment(), 1e6).writes:
        tensor = values[write.pointer]
        whole = tensor.new_empty(0).set_(tensor.untyped_storage()).numpy()

        with np.errstate(all="ignore"):
            whole[write.offsets + tensor.storage_offset()] = write.values

    return memory.read()


def outcomes(seed, folder):
    path = folder / f"fuzzed_{seed}.py"
    # Such a kernel means the same to the interpreter and to the compiler.
    path.write_text(draw_program(seed, Target(is_parallel=True)).text())
    script = Script(path)

    # The simulator has random numbers of its own, and no `bool` that holds another byte than 1.
    if "rand" in path.read_text() or any(
        script.tensors[n]["dtype"] == "bool" for n in script.views
    ):
        return

    for call in script.calls[:CALLS_OF_A_KERNEL]:
        if isinstance(result := answer(script.path, call), str):
            continue

        expected, _ = result
        memory = Memory(script, call, fill_buffers(script, call), "cpu")
        kernel = ninetoothed_spec.make(*script.parts(), num_warps=1, num_stages=1)

        try:
            actual = simulated(Probe(kernel, tuple(memory.arguments), keywords_of(call)), memory)
        except SimulationError as error:
            yield str(error)
        else:
            pairs = (
                (torch.from_numpy(actual[n]), torch.from_numpy(e)) for n, e in expected.items()
            )
            is_same = all(torch.allclose(*pair, 4e-3, 4e-3, equal_nan=True) for pair in pairs)

            yield "same" if is_same else f"differs at seed {seed}"


@pytest.mark.interpreter
def test_it_agrees_with_stock(tmp_path, is_thorough):
    seeds = range(300 if is_thorough else 6)
    counts = collections.Counter(each for seed in seeds for each in outcomes(seed, tmp_path))

    assert not [outcome for outcome in counts if outcome.startswith("differs")], counts
    assert counts["same"] >= 0.8 * counts.total() > 0, counts
