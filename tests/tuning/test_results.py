"""A product's schedule wins only if it computes what the author's form does."""

import dataclasses

import pytest
import torch
from ninetoothed import Tensor, block_size
from pass_support import fired
from product_support import FEW, on_a_gpu_of, result, tiles_of, whole
from triton.runtime.errors import OutOfResources

from ninetoothed_spec import SpecializationWarning, explain, make
from ninetoothed_spec.operators import linear
from ninetoothed_spec.runtime.launch import Bound


def new_matmul(rows):
    with tiles_of(rows):
        tensors = [Tensor(2, other=0) for _ in range(3)]

        return make(linear.arrangement, linear.matmul_kernel, tensors, num_warps=4, num_stages=2)


def rows_of(schedule):
    return schedule.block_sizes[0][1]


FAULTS = {"subtracts": ("+= tl.dot", "-= tl.dot"), "writes nothing": ("tl.store(", "(")}


def miscompile(monkeypatch, fault, is_affected):
    """Plants it in the programs that have descriptors and an affected schedule."""
    initialize = Bound.__init__

    def planted(bound, program, *rest):
        if program.schedule.descriptors and is_affected(program.schedule):
            (launch,) = program.launches
            wrong = dataclasses.replace(launch, source=launch.source.replace(*FAULTS[fault]))
            program = dataclasses.replace(program, launches=(wrong,))

        initialize(bound, program, *rest)

    monkeypatch.setattr(Bound, "__init__", planted)


@pytest.mark.parametrize(
    ("affected", "rows", "is_boxed"), [({32}, 16, True), ({16, 32}, 32, False)]
)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fast_and_wrong_schedule_does_not_win(
    monkeypatch, clock, fault, affected, rows, is_boxed
):
    x, z, y = whole(64, 32), whole(32, 48), result(64, 48)
    clock(lambda schedule: 1 / rows_of(schedule) + len(schedule.without))
    miscompile(monkeypatch, fault, lambda schedule: rows_of(schedule) in affected)

    with on_a_gpu_of(FEW), pytest.warns(SpecializationWarning, match="result differs"):
        kernel = new_matmul(block_size(16, 32))
        kernel(x, z, y)
        report = explain(kernel, x, z, y)

    assert torch.equal(y, x.float() @ z.float())
    assert ("descriptors" in fired(report)) == is_boxed
    assert not is_boxed or next(iter(report.config.values())) == rows


@pytest.mark.filterwarnings("error::ninetoothed_spec.SpecializationWarning")
def test_inputs_that_are_not_finite_drop_nothing(clock):
    x, z, y = whole(48, 32), whole(32, 48), result(48, 48)
    x[0, 0], z[1, 1] = torch.nan, torch.inf
    clock(lambda schedule: 1 + len(schedule.without))

    with on_a_gpu_of(FEW):
        kernel = new_matmul(block_size(16, 32))
        kernel(x, z, y)

        assert "descriptors" in fired(explain(kernel, x, z, y))


def test_a_form_that_does_not_fit_gives_way_to_the_authors_not_to_stock(monkeypatch):
    run = Bound.run

    def refuse(bound, call):
        if bound.program.schedule.descriptors:
            raise OutOfResources(2, 1, "shared memory")

        run(bound, call)

    monkeypatch.setattr(Bound, "run", refuse)
    x, z, y = whole(48, 32), whole(32, 48), result(48, 48)

    with on_a_gpu_of(FEW):
        kernel = new_matmul(16)
        kernel(x, z, y)
        report = explain(kernel, x, z, y)

    assert torch.equal(y, x.float() @ z.float())
    assert report.hit and "descriptors" not in fired(report)
