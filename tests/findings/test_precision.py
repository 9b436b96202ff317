"""Kernels that only look mistaken have no finding, and a finding names what is at fault."""

import ninetoothed
import ninetoothed.language as ntl
import pytest
import torch
import triton
from finding_support import (
    LOWEST,
    add,
    found,
    new,
    reviewed,
    row_and_result,
    row_max,
    rows,
)
from kernels import block_sum
from ninetoothed.language import libdevice
from support import DEVICE, flat, tiled

from ninetoothed_spec.workbench import review


def numbers(*values, dtype=torch.int64):
    return torch.tensor(values, device=DEVICE).to(dtype)


def named(*args, **keywords):
    return [finding[:3] for finding in found(*args, **keywords)]


def tuned(*tensors):
    return flat(ninetoothed.block_size(16, 32))(*tensors)


@triton.jit
def chained(a, b, c, d):
    return a * c, b * c + d


class TestTiles:
    def test_dummies_that_a_run_time_flag_turns_off(self):
        def arrangement(x, bias, y, extra, flag):
            return *tiled(1, 4)(x, bias, y, extra), flag

        def application(x, bias, y, extra, flag):
            y = ntl.where(flag != 0, x + bias, x)

            if flag:
                extra = x

        args = (new(2, 8), new(2, 12), new(2, 8), new(3, 12))

        assert found(arrangement, application, *args, 0) == []
        assert {name for _, _, name in named(arrangement, application, *args, 1)} == {
            "bias",
            "extra",
        }

    def test_a_first_argument_without_its_expand_is_the_one_at_fault(self):
        first = reviewed(tiled(1, 4), add, new(3, 4), new(3, 8), new(3, 8)).findings[0]

        assert (first["kind"], first["argument"]) == ("outer-shape", "x")
        assert "`.expand((-1, y.shape[1]))`" in first["change"]

    def test_an_output_is_not_told_to_expand(self):
        (finding,) = reviewed(row_and_result, block_sum, new(3, 32), new(3, 1)).findings

        assert finding["change"].startswith("Give `y` a tile for each program")

    def test_a_mask_without_its_expand(self):
        def masked(x, mask, y):
            y = ntl.where(mask, 0.0, x)

        args = (new(3, 4), new(1, 4) > 0, new(3, 4))

        assert named(tiled(1, 4), masked, *args) == [("failed", "too-few-tiles", "mask")]

    def test_a_reduced_input_is_not_taken_for_padding(self):
        def scaled(x, w, y):
            y = x * ntl.sum(w)

        assert named(tiled(1, 4), scaled, new(4, 4), new(2, 4), new(4, 4), fills=(0, 0)) == [
            ("failed", "too-few-tiles", "w")
        ]

    def test_a_slice_with_a_fill_may_end_early(self):
        def arrangement(x, bias, y):
            return tiled(4)(x, bias[1:], y)

        assert found(arrangement, add, new(9), new(9), new(9), fills=(0, 0)) == []

    def test_column_sums_that_take_only_the_first_rows(self):
        def arrangement(x, y):
            return x.tile((4, 4)), y.tile((1, 4))

        def column_sums(x, y):
            y = ntl.sum(x, 0)[None, :]

        assert named(arrangement, column_sums, new(8, 8), new(1, 8)) == [
            ("failed", "too-few-tiles", "y")
        ]

    def test_a_total_that_every_program_would_repeat(self):
        def arrangement(x, y):
            return x.tile((4,)).expand((3,)), y.tile((1,))

        assert found(arrangement, block_sum, new(4), new(1)) == []


class TestWrites:
    def test_a_part_that_is_updated_in_place(self):
        def first_half(x, y):
            y[0] = y[0] * x[0]

        assert found(rows, first_half, new(3, 16), new(3, 32)) == []

    def test_a_scatter_through_the_lanes_past_its_indices(self):
        def scatter(x, places, y):
            y.source[places] = x

        args = (new(3), numbers(2, 0, 1), new(3))

        assert named(tiled(4), scatter, *args) == [("failed", "unset-fill", "places")]
        assert found(tiled(4), scatter, *args, fills=(None, -1)) == []

    def test_indices_that_repeat_in_the_middle_of_the_grid(self):
        def scatter(x, places, y):
            y.source[places] = x

        assert found(tiled(1), scatter, new(6), numbers(0, 1, 2, 2, 4, 5), new(6)) == [
            ("failed", "write-conflict", "y", "y[2]")
        ]


class TestFills:
    def test_rows_that_are_never_stored_are_not_blamed(self):
        def attention(q, k, o):
            total = ntl.zeros((16,), ntl.float32)

            for _ in range(2):
                total += ntl.sum(ntl.exp(ntl.dot(q, ntl.trans(k))), 1)

            o = q / total[:, None]

        (finding,) = reviewed(
            tiled(16, 16), attention, new(5, 16), new(11, 16), new(5, 16)
        ).findings

        assert finding["problem"].startswith("The lanes past the edge of `k` enter `sum`.")

    def test_the_tensor_whose_fill_mends_it_is_named(self):
        def arrangement(w, x, y):
            return w.tile((1, 16)), *row_and_result(x, y)

        def weighted(w, x, y):
            y = ntl.sum(w * x)

        args = (new(1, 11), new(1, 11), new(1, 1))
        (finding,) = reviewed(arrangement, weighted, *args, fills=(0, LOWEST)).findings

        assert finding["change"] == "Set the fill of `x`: `Tensor(..., other=0)`"

    @pytest.mark.parametrize(("dtype", "fill"), [(torch.uint32, 2**32 - 1), (torch.bool, 1)])
    def test_a_type_without_a_sign_whose_rows_hold_the_fill(self, dtype, fill):
        def row_min(x, y):
            y = ntl.min(ntl.cast(x, ntl.int64))

        args = (numbers([0, 1, 1], dtype=dtype), new(1, 1))
        (finding,) = reviewed(row_and_result, row_min, *args).findings

        assert finding["status"] == "failed"
        assert f"other={fill})" in finding["change"]

    def test_an_atomic_is_a_reduction(self):
        def count(x, y):
            ntl.atomic_add(y.source.data_ptr() + x, 1)

        def total(x, y):
            ntl.atomic_add(y.source.data_ptr() + x, x, None, "relaxed")

        args = (numbers(1, 2, 1), numbers(0, 0, 0, dtype=torch.int32))
        (finding,) = reviewed(tiled(4), count, *args).findings

        assert "y[0] after program 0 alone is then 1, and 0 without" in finding["problem"]
        assert "`mask=" in finding["change"]
        assert found(tiled(4), total, *args) == []

    def test_a_reduction_that_gives_an_index(self):
        def one_hot(x, y):
            y.source[ntl.argmax(x, 0) + ntl.arange(0, 1)] = 1.0

        (finding,) = reviewed(tiled(4), one_hot, new(3) - 2, new(3)).findings

        assert "is then unwritten, and 1 without them" in finding["problem"]

    def test_padding_with_a_value_is_chosen_unless_a_maximum_takes_it(self):
        def windows(x, y):
            return x.pad(((1, 1),)).tile((4,), strides=(1,)), y.tile((1,))

        args = (new(5) - 2, new(4))

        assert found(windows, block_sum, *args, fills=[3]) == []
        assert named(windows, row_max, *args, fills=[0]) == [("failed", "reduced-fill", "x")]

    def test_a_scan_that_starts_in_the_padding(self):
        def application(a, b, y):
            y = ntl.associative_scan((a, b), 0, chained, reverse=True)[1]

        args = (new(3), new(3), new(3))

        assert named(tiled(4), application, *args, fills=(1, 1)) == [
            ("failed", "reduced-fill", "b")
        ]
        assert found(tiled(4), application, *args, fills=(1, 0)) == []

    def test_a_tile_that_is_fetched_ahead_is_not_accumulated(self):
        def total(x, y):
            so_far, ahead = ntl.zeros(x.dtype.shape, ntl.float32), x[0]

            for i in range(x.shape[0]):
                so_far += ahead
                ahead = x[i + 1]

            y[0] = ntl.sum(so_far)

        assert found(rows, total, new(1, 27), new(1, 1)) == []

    def test_topk_and_histogram(self):
        def arrangement(x, y):
            return x.tile((8,)), y.tile((2,))

        def largest(x, y):
            y = ntl.topk(x, 2)

        def counts(x, y):
            y = ntl.histogram(ntl.cast(x, ntl.int32), 2)

        for application in (largest, counts):
            assert named(arrangement, application, new(5) - 2, new(2)) == [
                ("failed", "reduced-fill", "x")
            ]

    def test_an_unset_fill_that_is_overwritten(self):
        def twice(x, short, y):
            y = short
            y = x

        assert found(tiled(4), twice, new(4), new(2), new(4)) == []

    def test_no_size_is_tried_that_a_tile_does_not_hold(self):
        (finding,) = reviewed(row_and_result, row_max, new(2, 16), new(2, 1)).findings

        assert finding["problem"].startswith("If `x` had shape (2, 15)")


class TestBlockSizes:
    def test_a_sum_that_cancels(self):
        def arrangement(*tensors):
            return rows(*tensors, size=ninetoothed.block_size(16, 64))

        def excess(x, y):
            total = 0.0

            for i in range(x.shape[0]):
                total += ntl.sum(x[i] / 3)

            y[0] = total - ntl.max(x[0]) / 3 * x.source.shape[1]

        assert found(arrangement, excess, new(1, 1).abs().expand(1, 301), new(1, 1)) == []

    def test_another_stream_of_random_numbers_only_warns(self):
        def noisy(x, y):
            y = x + ntl.rand(ntl.program_id(0), ntl.arange(0, x.shape[0]))

        assert named(tuned, noisy, new(65), new(65)) == [("warning", "block-size", "y")]


def test_bits_block_types_and_libdevice_are_simulated():
    def application(x, y):
        value = ntl.cast(x, ntl.bfloat16).to(ntl.int16, bitcast=True).to(ntl.bfloat16, bitcast=True)
        value = value.to(ntl.float32) + ntl.zeros(value.shape, value.type.element_ty)
        y = libdevice.llrint(value) + libdevice.normcdf(value) + libdevice.exp10(value)

    assert found(flat(16), application, new(5), new(5)) == []


def test_a_failure_is_a_gap(monkeypatch):
    monkeypatch.setattr(review, "review", lambda *_: 1 // 0)
    findings, (gap,) = reviewed(flat(16), add, new(4), new(4), new(4))

    assert not findings and "ZeroDivisionError" in gap


def test_tiles_that_all_hold_the_same_data_cannot_be_the_wrong_ones():
    def arrangement(x, shared, y):
        x, shared, y = tiled(1, 4)(x, shared, y)

        return x, shared.expand((5, 7)), y

    assert found(arrangement, add, new(3, 8), new(1, 4), new(3, 8)) == []


def test_a_length_that_is_passed_follows_the_size_that_is_varied():
    def arrangement(x, length, y):
        return x.tile((1, 16)), length, y.tile((1, 1))

    def masked(x, length, y):
        y = ntl.max(ntl.where(x.offsets(1) < length, x, float("-inf")))

    assert found(arrangement, masked, new(3, 12), 12, new(3, 1)) == []
