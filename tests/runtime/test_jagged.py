"""A jagged kernel reads its longest row from the GPU once for each version of the offsets."""

from unittest import mock

import pytest
import torch
from kernels import copy, tensors
from ninetoothed import Tensor
from support import DEVICE, counting, tiled

from ninetoothed_spec import VerificationError, make
from ninetoothed_spec.runtime.runner import Runner


@pytest.fixture
def reads(monkeypatch):
    item = mock.create_autospec(lambda self: None, side_effect=torch.Tensor.item)
    monkeypatch.setattr(torch.Tensor, "item", item)

    return item


def copied(offsets):
    """Copies 12 rows with the kernel, and gives how many arrived."""
    x, y = counting(12, 8).clone(), torch.zeros(12, 8, device=DEVICE)
    kernel = make(tiled(1, 4, 8), copy, [Tensor(3, jagged_dim=1) for _ in range(2)])
    kernel(*(torch.nested.nested_tensor_from_jagged(t, offsets) for t in (x, y)))

    return (x == y).all(1).tolist().count(True)


def new_offsets(*numbers):
    return torch.tensor(numbers, device=DEVICE)


def test_one_read_serves_all_arguments_and_later_calls(reads):
    offsets = new_offsets(0, 3, 7, 12)

    assert [copied(offsets) for _ in range(3)] == [12] * 3 and reads.call_count == 1


def test_offsets_that_change_in_place_are_read_again(reads):
    offsets = new_offsets(0, 4, 8, 12)
    assert copied(offsets) == 12
    offsets[1:3] = 1
    assert copied(offsets) == 12 and reads.call_count == 2


def test_offsets_that_a_kernel_writes_are_read_again():
    write, offsets = make(tiled(4), copy, tensors(1, 1)), new_offsets(0, 0, 0, 0)

    for numbers in [(0, 4, 8, 12)] * 2 + [(0, 1, 1, 12)]:
        write(new_offsets(*numbers), offsets)
        assert copied(offsets) == 12


def test_verify_finds_offsets_that_changed_behind_pytorchs_back(monkeypatch):
    offsets = new_offsets(0, 4, 8, 12)
    assert copied(offsets) == 12
    offsets.data[1:3] = 1
    monkeypatch.setenv("NINETOOTHED_SPEC", "verify")

    with pytest.raises(VerificationError, match="increment_version"):
        copied(offsets)

    torch.autograd.graph.increment_version(offsets)
    assert copied(offsets) == 12


def test_inference_tensors_have_no_version_and_are_read_once_a_call(reads):
    with torch.inference_mode():
        offsets = new_offsets(0, 4, 8, 12)
        assert copied(offsets) == 12
        offsets[1:3] = 1
        assert copied(offsets) == 12 and reads.call_count == 2


@pytest.mark.gpu
def test_a_known_layout_is_launched_from_c():
    offsets = new_offsets(0, 3, 7, 12)
    assert [copied(offsets) for _ in range(4)] == [12] * 4

    with mock.patch.object(Runner, "_run") as slow:
        assert copied(offsets) == 12 and not slow.called
