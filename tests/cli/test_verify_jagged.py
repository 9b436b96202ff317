"""``verify`` on calls with jagged tensors."""

import pytest
import torch
from ninetoothed import Tensor
from support import DEVICE, drop_masks, tiled

from ninetoothed_spec import make
from ninetoothed_spec.workbench.judge import tolerance_of
from ninetoothed_spec.workbench.subject import Subject
from ninetoothed_spec.workbench.tensors import copies
from ninetoothed_spec.workbench.variation import varied

QUICK = ("verify", "--json", "--no-compile", "--dtype", "fp32")

SCRIPT = """
def tiles(*tensors):
    return tuple(t.tile((1, 8, 16)) for t in tensors)


def nested(offsets):
    return torch.nested.nested_tensor_from_jagged(new(int(offsets[-1]), 16), offsets)


def halved(x):
    return x / 2


offsets = torch.tensor([0, 8, 16], device="cuda")
x, y = nested(offsets), nested(offsets)
ninetoothed.make(tiles, double, [Tensor(3, jagged_dim=1) for _ in range(2)])(x, y)
assert torch.equal(y.values(), x.values() * 2)
"""


def padded(x, y, dense):
    y = x
    dense = x


def pair(dim=1):
    offsets = torch.tensor([0, 3, 13, 18], device=DEVICE)
    values = (torch.randn(18, 12, device=DEVICE).movedim(0, dim - 1) for _ in range(2))

    return [torch.nested.nested_tensor_from_jagged(v, offsets, jagged_dim=dim) for v in values]


@pytest.mark.parametrize("dim", [1, 2])
def test_copies_have_memory_of_their_own_and_share_their_offsets(dim):
    x, y = pair(dim)
    first, second, offsets = copies((x, y, x.offsets()))

    assert first.offsets() is second.offsets() and offsets.is_set_to(first.offsets())
    assert torch.equal((first + second).values(), (x + y).values())
    assert first.values().stride() == x.values().stride()

    first.values().zero_()
    offsets.zero_()

    assert x.values().any() and x.offsets().any()


@pytest.mark.parametrize("shape", ["ragged", "small", (5, 6, 9)])
def test_a_variation_has_awkward_rows_that_a_dense_tensor_still_fits(shape):
    kernel = make(tiled(1, 8, 16), padded, [Tensor(3, jagged_dim=d) for d in (1, 1, None)])
    subject = Subject("padded", kernel, (*pair(), torch.empty(3, 10, 12, device=DEVICE)))
    x, y, dense = varied(subject, shape, torch.float16, "sliced").args
    lengths = x.offsets().diff().tolist()

    assert x.offsets() is y.offsets() and {0, 1} < set(lengths)
    assert dense.shape == (len(lengths), max(lengths), x.size(2)) != (3, 10, 12)
    assert x.dtype is torch.float16 and x.values().stride(0) == x.size(2) + 3


def test_a_sound_kernel_passes(terminal):
    result = terminal(*QUICK, "--shape", "launched", "--shape", "ragged", terminal.script(SCRIPT))

    assert [row["status"] for row in result.rows] == ["passed"] * 11
    assert result.rows[0]["launch"].startswith("x: jagged float32[2x8x16]")


def test_dropped_masks_fail_only_on_other_rows(terminal, monkeypatch):
    drop_masks(monkeypatch)
    cells = ("--shape", "launched", "--shape", "4x8x16", "--layout", "contiguous")
    result = terminal(*QUICK, *cells, terminal.script(SCRIPT))

    assert [row["status"] for row in result.rows] == ["passed", "failed"]


def test_a_reference_gets_jagged_tensors(terminal):
    cell = ("--shape", "small", "--layout", "offset", terminal.script(SCRIPT))
    (row,) = terminal(*QUICK, "--reference", "script:halved", *cell).rows

    assert row["cause"] == "the result differs from the reference"
    assert "y.values()[" in row["detail"]


def test_the_tolerance_follows_the_type_of_a_jagged_tensors_values():
    def copy(x, y):
        y = x

    kernel = make(tiled(1, 8, 16), copy, [Tensor(3, jagged_dim=1) for _ in range(2)])
    probe = Subject("copy", kernel, tuple(each.half() for each in pair())).probe()

    assert tolerance_of(probe) == 8 * torch.finfo(torch.float16).eps
