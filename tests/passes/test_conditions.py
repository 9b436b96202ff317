"""A `where` on offsets goes only if it is proved."""

import ninetoothed.language as ntl
import pytest
import torch
from kernels import tensors
from pass_support import fired, small
from support import Pair, counting, flat, strided, tensor

from ninetoothed_spec import explain, make
from ninetoothed_spec.operators import attention, linear


@pytest.mark.parametrize(("keys", "is_dropped"), [(128, True), (45, False)])
def test_attention_drops_its_where_over_whole_tiles(keys, is_dropped):
    inputs = [tensor(torch.randn(1, 1, n, 16), dtype=torch.float16) for n in (20, keys, keys)]
    launch = attention.prepare(*inputs)

    assert attention.error(launch.run(make), *inputs) < 2e-3
    assert ("tl.where(" not in explain(launch.kernel(make), *launch.args).source) == is_dropped


def masked_by_offsets(x, y):
    y = ntl.where(x.offsets(0) < x.source.shape[0], ntl.cast(1, ntl.int32), 0.5) / 2 + x


def compares_two_blocks(x, y):
    y = ntl.sum(ntl.where(x.offsets(0)[:, None] <= x.offsets(0)[None, :], 1, 0), 0)


def rebinds_offsets(x, y):
    positions = x.offsets(0)
    positions += 3
    y = ntl.where(positions < x.source.shape[0], x, 0.0)


def shadows_a_condition(x, y):
    inside = x.offsets(0) < x.source.shape[0]
    low, high = [ntl.where(inside, x, 0.0) for inside in (x < 3, x > 9)]
    y = high - low


def compares_a_hash(x, y):
    y = ntl.where(
        (ntl.arange(0, 8) + 1) * 1103515245 * x.source.stride(0) >= x.source.stride(0), 1, 0
    )


@pytest.mark.parametrize(
    ("application", "is_dropped"),
    [
        (masked_by_offsets, True),
        (compares_two_blocks, False),
        (rebinds_offsets, False),
        (shadows_a_condition, False),
        (compares_a_hash, False),
    ],
)
def test_a_condition_goes_only_if_it_is_proved(application, is_dropped):
    pair = Pair(flat(8), application, tensors(1, 1, other=0))

    assert ("conditions" in fired(pair(counting(16), strided((16,))))) == is_dropped
    assert "conditions" not in fired(pair(counting(13), strided((16,))))


def selects_wider(input, other, output, fallback):
    scores = ntl.dot(input[0], other[0])
    output = ntl.where(output.offsets(1) < output.source.shape[1], scores, fallback) / 3


def test_a_dropped_where_still_promotes_to_its_other_operand():
    with pytest.MonkeyPatch.context() as patch:
        for dim in "MNK":
            patch.setattr(linear, f"BLOCK_SIZE_{dim}", 16)

        pair = Pair(linear.arrangement, selects_wider, tensors(2, 2, 2, 2, other=float("-inf")))

    wide = [strided((16, 16), dtype=torch.float64) for _ in range(2)]

    assert "conditions" in fired(pair(small(16, 16), small(16, 16), *wide))
