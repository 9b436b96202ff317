"""Indices collapse as far as the layout allows."""

import pytest
import torch
from kernels import copy, tensors
from ninetoothed import Tensor
from pass_support import explain_add
from support import Pair, body_of, counting, flat, meta, strided, tensor

import ninetoothed_spec
from ninetoothed_spec import explain
from ninetoothed_spec.metrics import measure


def test_a_divisible_4d_add_reads_as_if_written_by_hand():
    x = meta(8, 6, 32, 64)

    assert body_of(explain_add(x, x, x).source) == (
        "    pid = tl.program_id(0)\n"
        "    offsets = pid * 1024 + tl.arange(0, 1024)\n"
        "    tl.store(y + offsets, tl.load(x + offsets) + tl.load(z + offsets))"
    )


@pytest.mark.parametrize("constexpr", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        (7,),
        (1, 1),
        (5, 1, 3),
        (3, 3, 3, 3),
        (6, 48, 64),
        (2, 56, 56),
        (2, 3, 1, 5, 8, 4),
        (3, 4, 1024),
    ],
)
def test_any_contiguous_shape_collapses(shape, constexpr):
    declared = [Tensor(len(shape), shape_options={"constexpr": constexpr}) for _ in range(2)]
    report = explain(ninetoothed_spec.make(flat(256), copy, declared), meta(*shape), meta(*shape))
    counts = measure(report.source)

    assert (counts.div_mod_count, counts.stride_expr_count) == (0, 0)


def test_dims_that_are_dense_in_the_arranged_order_collapse():
    def arrangement(*tensors):
        return flat(64)(*(t.permute((0, 2, 3, 1)) for t in tensors))

    x = meta(2, 8, 5, 7).contiguous(memory_format=torch.channels_last)
    report = explain(ninetoothed_spec.make(arrangement, copy, tensors(4, 4)), x, x)

    assert measure(report.source).div_mod_count == 0


def test_a_slice_keeps_one_division_and_one_stride():
    x = meta(8, 16, 256)
    report = explain_add(meta(8, 16, 768)[..., 256:512], x, x)
    counts = measure(report.source)

    assert (counts.div_mod_count, counts.stride_expr_count) == (1, 1)
    assert any(not r.fired and "('x', 1)" in r.needs for r in report.remarks)


def test_other_shapes_and_ranks_share_a_source():
    kernel = ninetoothed_spec.make(flat(64), copy, tensors(3, 3))
    shapes = [(2, 3, 5), (7, 7, 3), (1, 1, 99), (9, 1, 11)]

    assert len({body_of(explain(kernel, meta(*s), meta(*s)).source) for s in shapes}) == 1


def gather_rows(ids, table, y):
    row = ids
    y = table.source[row, y.offsets(1)[None, :]]


def test_an_index_from_data_keeps_its_bounds_and_says_so():
    def arrangement(ids, table, y):
        return ids.tile((1, 1)), table.tile((1, 4)), y.tile((1, 4))

    y = strided((3, 4))
    ids = tensor([[1], [5], [-1]], dtype=torch.int64)
    report = Pair(arrangement, gather_rows, tensors(2, 2, 2, other=0))(ids, counting(2, 4), y)

    assert y.tolist() == [[5, 6, 7, 8], [0] * 4, [0] * 4]
    assert report.hit and any("from data" in r.reason for r in report.remarks if not r.fired)
