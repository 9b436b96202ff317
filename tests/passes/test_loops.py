"""A loop's whole steps lose their masks."""

import pytest
import torch
from kernels import row_sum, rows, tensors
from support import Pair, counting, strided

from ninetoothed_spec.metrics import measure


@pytest.mark.parametrize(
    ("width", "loops", "masks"), [(64, 1, 0), (48, 1, 1), (75, 2, 1), (5, 2, 1)]
)
def test_a_loop_is_split_only_under_an_unaligned_bound(width, loops, masks):
    x, y = counting(3, width), strided((3,))
    report = Pair(rows(32), row_sum, tensors(2, 1, other=0))(x, y)

    assert torch.equal(y, x.sum(1))
    assert (report.source.count("for i"), measure(report.source).mask_expr_count) == (loops, masks)
