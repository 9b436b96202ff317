"""Host time of reading a kernel and running the passes: ``pytest benchmarks/bench_passes.py``."""

from typing import Any

import ninetoothed
import pytest
import torch

import ninetoothed_spec
from ninetoothed_spec.operators import OPERATORS
from ninetoothed_spec.runtime.handle import Handle
from ninetoothed_spec.runtime.runner import Runner
from ninetoothed_spec.stock import cpu, hook
from ninetoothed_spec.stock.generate import generate
from ninetoothed_spec.stock.identity import identity_of


@pytest.mark.parametrize("name", OPERATORS)
def test_first_variant(benchmark: Any, name: str) -> None:
    """All that the library adds between stock's generator and Triton's compiler."""
    operator = OPERATORS[name]
    launch = operator.prepare(*(torch.empty(s, device="meta") for s in operator.sample_shapes))
    cpu.prepare()

    with hook.install(generate):
        stock = launch.build(ninetoothed.make, *launch.build_args)

    def specialize() -> ninetoothed_spec.Report:
        return ninetoothed_spec.explain(
            Handle(Runner(stock, None, identity_of(stock, None), written=frozenset())),
            *launch.args,
            **launch.kwargs,
        )

    assert benchmark.pedantic(specialize, rounds=7).hit
