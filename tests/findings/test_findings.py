"""Each kind of mistake is found and named, and the same kernel without it has no finding."""

import functools
import math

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
from kernels import block_sum, copy
from ninetoothed import Symbol
from ninetoothed.language import libdevice
from support import DEVICE, flat, tiled

from ninetoothed_spec.findings.finding import Acceptance, Kind
from ninetoothed_spec.workbench import examples
from ninetoothed_spec.workbench.review import QUICK, Depth, review_of


class TestTiles:
    def test_a_bias_without_its_expand(self):
        def expanded(x, bias, y):
            x, bias, y = tiled(1, 16)(x, bias, y)

            return x, bias.expand((y.shape[0], -1)), y

        args = (new(7, 40), new(1, 40), new(7, 40))
        (finding,) = reviewed(tiled(1, 16), add, *args).findings

        assert (finding["kind"], finding["argument"]) == ("too-few-tiles", "bias")
        assert (finding["status"], finding["element"]) == ("failed", "y[1, 0]")
        assert "`.expand((y.shape[0], -1))`" in finding["change"]
        assert found(expanded, add, *args) == []

    def test_a_column_without_its_expand_also_takes_the_wrong_tiles(self):
        def arrangement(x, bias, y):
            return x.tile((1, 16)), bias.tile((1, 1)), y.tile((1, 16))

        assert found(arrangement, add, new(7, 40), new(7, 1), new(7, 40)) == [
            ("failed", "too-few-tiles", "bias", "y[2, 16]")
        ]

    def test_a_wider_input_gives_the_wrong_tile(self):
        def backwards(y, x):
            y = x

        assert found(tiled(1, 1), backwards, new(2, 2), new(2, 3)) == [
            ("failed", "outer-shape", "x", "y[1, 0]")
        ]

    def test_a_transpose_without_its_permute(self):
        def transpose(x, y):
            y = ntl.trans(x)

        def permuted(x, y):
            return x.tile((4, 4)), y.tile((4, 4)).permute((1, 0))

        (finding,) = reviewed(tiled(4, 4), transpose, new(8, 12), new(12, 8)).findings

        assert (finding["kind"], finding["argument"]) == ("outer-shape", "y")
        assert "`permute`" in finding["change"]
        assert found(permuted, transpose, new(8, 12), new(12, 8)) == []

    def test_a_mistake_that_only_a_smaller_tuned_tile_shows(self):
        def arrangement(*tensors):
            return tiled(1, ninetoothed.block_size(16, 64))(*tensors)

        args = (new(1, 32), new(1, 16), new(1, 32))
        (finding,) = reviewed(arrangement, add, *args, fills=(0, 0)).findings

        assert finding["status"] == "failed"
        assert list(finding["block_sizes"].values()) == [16]

    def test_jagged_keys_that_are_tiled_after_their_expand(self):
        def application(q, k, o):
            total = ntl.zeros(q.shape, ntl.float32)

            for j in range(k.shape[0]):
                total += ntl.sum(k[j])

            o = q * total

        def arrangement(q, k, o, is_right):
            q, k, o = tiled(1, 4)(q, k, o)
            k = k.tile((1, -1))
            k.dtype = k.dtype.squeeze(0)

            return q, k.expand((-1, q.shape[1])) if is_right else k, o

        offsets = torch.tensor([0, 9, 12], device=DEVICE)
        args = [torch.nested.nested_tensor_from_jagged(new(12), offsets) for _ in range(3)]
        wrong, right = (functools.partial(arrangement, is_right=each) for each in (False, True))

        assert found(wrong, application, *args) == [
            ("failed", "too-few-tiles", "k", "o.values()[8]")
        ]
        assert found(right, application, *args) == []

    def test_a_short_input_that_the_application_masks(self):
        def concatenate(y, a, b):
            y = ntl.where(y.offsets(0) < a.source.shape[0], a, b)

        assert found(tiled(4), concatenate, new(16), new(6), new(16)) == []

    def test_a_short_input_with_a_fill_may_be_meant_as_padding(self):
        def pad(y, x):
            y = x

        assert found(tiled(4), pad, new(16), new(6), fills=(None, 0)) == [
            ("warning", "too-few-tiles", "x", "y[8]")
        ]
        assert found(tiled(4), add, new(16), new(6), new(16), fills=(None, 0)) == [
            ("warning", "too-few-tiles", "bias", "y[8]")
        ]

    def test_a_total_that_takes_only_the_first_tile(self):
        def arrangement(x, y):
            return x.tile((16,)), y.tile((1,))

        assert found(arrangement, block_sum, new(40), new(1)) == [
            ("failed", "too-few-tiles", "y", "y[0]")
        ]

    def test_outer_shapes_that_only_merge_dims_or_belong_to_other_outputs(self):
        def two_copies(x, y, a, b):
            y = x
            b = a

        def merged(x, y):
            return x.tile((1, 4)), y.tile((1, 4))

        assert found(merged, copy, new(6, 4), new(2, 12)) == []
        assert found(tiled(1, 4), two_copies, new(4, 8), new(4, 8), new(2, 12), new(2, 12)) == []

    def test_a_table_that_is_read_through_its_source(self):
        def gather(y, table):
            y = table.source[y.offsets(0) % 3]

        assert found(tiled(4), gather, new(16), new(3)) == []


class TestWrites:
    def test_a_grid_from_the_smaller_tensor(self):
        assert found(tiled(4), copy, new(8), new(16)) == [("failed", "unwritten", "y", "y[8]")]

    def test_a_tail_that_floor_mode_drops(self):
        arrangement = tiled(4, floor_mode=True)

        assert found(arrangement, copy, new(10), new(10)) == [("failed", "unwritten", "y", "y[8]")]
        assert found(arrangement, copy, new(12), new(12)) == []

    def test_gaps_between_tiles(self):
        assert found(tiled(4, strides=(8,)), copy, new(20), new(20)) == [
            ("failed", "unwritten", "y", "y[4]")
        ]

    def test_a_loop_that_stops_short(self):
        def application(x, y):
            for i in range(x.shape[0] - 1):
                y[i] = x[i]

        assert found(rows, application, new(3, 40), new(3, 40)) == [
            ("failed", "unwritten", "y", "y[0, 32]")
        ]

    def test_a_jagged_output_whose_tail_is_dropped(self):
        offsets = torch.tensor([0, 3, 13], device=DEVICE)
        x, y = (torch.nested.nested_tensor_from_jagged(new(13), offsets) for _ in range(2))

        assert found(tiled(1, 4), copy, x, y) == []
        assert found(tiled(1, 4, floor_mode=True), copy, x, y) == [
            ("failed", "unwritten", "y", "y.values()[11]")
        ]

    def test_an_output_too_large_to_list_still_shows_its_missing_tiles(self):
        depth = Depth(QUICK.steps, 8)

        assert reviewed(tiled(4), copy, new(16), new(16), depth=depth).gaps
        assert found(tiled(4), copy, new(16), new(17), depth=depth) == [
            ("failed", "unwritten", "y", "y[16]")
        ]

    def test_elements_that_the_author_picks(self):
        def diagonal(x, y):
            return x.tile((4,)), y.tile((4,), strides=(36,), dilation=(9,))

        def sliced(x, y):
            return x.tile((4,)), y[2:].tile((4,))

        def at_a_position(x, position, y):
            place = position
            y[place] = x

        def cache(x, position, y):
            y = y.tile((4,)).tile((-1,))

            return x.tile((4,)), position, y

        assert found(diagonal, copy, new(8), new(64)) == []
        assert found(sliced, copy, new(8), new(10)) == []
        assert found(cache, at_a_position, new(4), 2, new(16)) == []

    def test_partial_sums_that_overwrite_each_other(self):
        def arrangement(x, y):
            x = x.tile((1, 16))

            return x, y.tile((1, 1)).expand((-1, x.shape[1]))

        def the_same_everywhere(x, y):
            y = x.source.shape[1] + ntl.zeros((1, 1), ntl.float32)

        def added_atomically(x, y):
            ntl.atomic_add(y.source.data_ptr() + y.offsets(), ntl.sum(x, 1, keep_dims=True))

        args = (new(3, 48), new(3, 1))
        ((*start, element),) = found(arrangement, block_sum, *args)

        assert start == ["failed", "write-conflict", "y"]
        assert element in ("y[0, 0]", "y[2, 0]")
        assert found(arrangement, the_same_everywhere, *args) == []
        assert found(arrangement, added_atomically, *args) == []

    def test_overlapping_tiles_conflict_only_if_their_values_differ(self):
        def centred(x, y):
            y = x - ntl.max(x)

        assert found(tiled(4, strides=(2,)), copy, new(12), new(12)) == []
        assert found(tiled(4, strides=(2,)), centred, new(12), new(12))[0][1] == "write-conflict"

    def test_an_output_that_repeats_its_memory(self):
        assert found(flat(16), copy, new(2, 4), new(1, 4).expand(2, 4)) == [
            ("failed", "write-conflict", "y", "y[0, 0]")
        ]

    def test_a_scatter_whose_indices_repeat(self):
        def arrangement(x, slots, y):
            x = x.tile((1,))

            return x, slots.tile((1,)), y.tile((1,)).tile((-1,)).expand((x.shape[0],))

        def scatter(x, slots, y):
            slot = slots
            y[slot] = x

        def slots(*numbers):
            return torch.tensor(numbers, device=DEVICE)

        assert found(arrangement, scatter, new(3), slots(5, 0, 2), new(9)) == []
        assert found(arrangement, scatter, new(3), slots(5, 0, 5), new(9)) == [
            ("failed", "write-conflict", "y", "y[5]")
        ]


@triton.jit
def larger(a, b):
    return triton.language.maximum(a, b)


def softmax(x, y):
    powers = ntl.exp(x - ntl.max(x))
    y = powers / ntl.sum(powers)


def looped_max(x, y):
    best = ntl.full(x.dtype.shape, float("-inf"), ntl.float32)

    for i in range(x.shape[0]):
        best = ntl.maximum(best, x[i])

    y[0] = ntl.max(best)


def variance(x, y):
    centred = x - ntl.sum(x) / x.source.shape[1]
    y = ntl.sum(centred * centred)


def masked_variance(x, y):
    centred = x - ntl.sum(x) / x.source.shape[1]
    centred = ntl.where(x.offsets(1) < x.source.shape[1], centred, 0)
    y = ntl.sum(centred * centred)


def largest_size(x, y):
    y = ntl.max(ntl.abs(x))


def position(x, y):
    y = ntl.argmin(x, 1)[:, None]


def in_order(x, y):
    y = ntl.sort(x)


def by_a_helper(x, y):
    y = ntl.reduce(x, 1, larger)[:, None]


def with_libdevice(x, y):
    y = ntl.sum(libdevice.cosh(ntl.cast(x, ntl.float32)))


class TestFills:
    @pytest.mark.parametrize(
        ("arrangement", "application", "width", "right"),
        [
            (row_and_result, row_max, 1, LOWEST),
            (row_and_result, by_a_helper, 1, LOWEST),
            (row_and_result, position, 1, math.inf),
            (rows, looped_max, 1, LOWEST),
            (tiled(1, 16), softmax, 11, LOWEST),
            (tiled(1, 16), in_order, 11, math.inf),
        ],
    )
    @pytest.mark.parametrize("fill", [None, 0])
    def test_a_fill_that_a_reduction_notices(self, arrangement, application, width, right, fill):
        args = (new(3, 27 if arrangement is rows else 11), new(3, width))
        (finding,) = reviewed(arrangement, application, *args, fills=[fill]).findings

        assert (finding["status"], finding["kind"]) == ("failed", "reduced-fill")
        assert finding["argument"] == "x"
        assert finding["element"].startswith("y[2, ")
        assert f'other=float("{right}")' in finding["change"]
        assert found(arrangement, application, *args, fills=[right]) == []

    def test_a_term_that_no_fill_makes_neutral_needs_a_mask(self):
        args = (new(3, 11), new(3, 1))
        (finding,) = reviewed(row_and_result, variance, *args, fills=[0]).findings

        assert "ntl.where" in finding["change"]
        assert found(row_and_result, masked_variance, *args) == []

    def test_what_the_interpreter_cannot_run(self):
        args = (new(3, 11, dtype=torch.bfloat16), new(3, 1))

        assert found(row_and_result, with_libdevice, *args)[0][:2] == ("failed", "reduced-fill")

    def test_fills_that_no_result_shows(self):
        def shifted_by_the_fill(x, y):
            powers = ntl.where(x.offsets(1) < x.source.shape[1], ntl.exp(x - ntl.max(x)), 0)
            y = powers / ntl.sum(powers)

        assert found(row_and_result, block_sum, new(3, 11), new(3, 1)) == []
        assert found(row_and_result, largest_size, new(3, 11), new(3, 1)) == []
        assert found(tiled(1, 16), shifted_by_the_fill, new(3, 11), new(3, 11)) == []

    def test_values_that_are_all_above_the_fill_only_warn(self):
        assert found(row_and_result, row_max, new(3, 11, low=0.1), new(3, 1)) == [
            ("warning", "reduced-fill", "x", "y[2, 0]")
        ]

    def test_a_size_that_the_tile_divides_only_warns(self):
        (finding,) = reviewed(rows, looped_max, new(3, 32), new(3, 1)).findings

        assert (finding["status"], finding["kind"]) == ("warning", "reduced-fill")
        assert finding["problem"].startswith("If `x` had shape (3, 31)")

    def test_attention_that_does_not_mask_its_keys(self):
        def arrangement(q, k, o):
            return tiled(16, 16)(q, k, o)

        def unmasked(q, k, o):
            scores = ntl.exp(ntl.dot(q, ntl.trans(k)))
            o = ntl.dot(scores, k) / ntl.sum(scores, 1)[:, None]

        def masked(q, k, o):
            scores = ntl.exp(ntl.dot(q, ntl.trans(k)))
            scores = ntl.where(k.offsets(0) < k.source.shape[0], scores, 0)
            o = ntl.dot(scores, k) / ntl.sum(scores, 1)[:, None]

        args = (new(5, 16), new(11, 16), new(5, 16))

        assert found(arrangement, unmasked, *args) == [("failed", "reduced-fill", "k", "o[0, 0]")]
        assert found(arrangement, masked, *args) == []

    def test_a_lane_that_also_holds_an_element_is_no_padding(self):
        def arrangement(x, shifted, y):
            return x.tile((16,)), shifted.pad(((1, 0),))[:-1].tile((16,)), y.tile((1,))

        def variation(x, shifted, y):
            y = ntl.sum(ntl.abs(x - shifted))

        assert found(arrangement, variation, new(11), new(11), new(1), fills=(0, 0)) == []

    def test_an_unset_fill_that_is_stored(self):
        def padded(x, y):
            return x.pad(((1, 1),)).tile((4,)), y.tile((4,))

        assert found(padded, copy, new(5), new(7)) == [("failed", "unset-fill", "x", "y[6]")]
        assert found(padded, copy, new(5), new(7), fills=[0]) == []

    def test_a_short_bias_within_one_tile(self):
        assert found(flat(16), add, new(3, 4), new(4), new(3, 4)) == [
            ("failed", "unset-fill", "bias", "y[1, 0]")
        ]

    def test_an_unset_fill_that_a_zero_removes_or_a_flip_moves_away(self):
        def times_a_mask(x, bias, y):
            y = x + bias * (x.offsets(0) < bias.source.shape[0])

        def mirrored(x, y):
            y = ntl.flip(x, 0)

        def padded_in_front(x, y):
            return x.pad(((3, 0),)).tile((8,)), y.tile((8,))

        assert found(tiled(8), times_a_mask, new(7), new(4), new(7)) == []
        assert found(padded_in_front, mirrored, new(5), new(5)) == []


class TestBlockSizes:
    def tuned(self, *tensors):
        return flat(ninetoothed.block_size(16, 64))(*tensors)

    def test_a_reduction_over_the_tile(self):
        def centred(x, y):
            y = x - ntl.sum(x)

        (finding,) = reviewed(self.tuned, centred, new(128), new(128)).findings

        assert (finding["status"], finding["kind"]) == ("failed", "block-size")
        assert "= 16" in finding["problem"] and "= 64" in finding["problem"]
        assert found(flat(16), centred, new(128), new(128)) == []

    def test_a_position_within_the_tile(self):
        def numbered(x, y):
            y = x + ntl.arange(0, x.shape[0])

        assert found(self.tuned, numbered, new(129), new(129))[0][:2] == ("failed", "block-size")

    def test_rounding_in_a_coarse_type_is_no_finding(self):
        def arrangement(*tensors):
            return rows(*tensors, size=ninetoothed.block_size(16, 64))

        def total(x, y):
            so_far = ntl.zeros((), ntl.float16)

            for i in range(x.shape[0]):
                so_far += ntl.sum(x[i]).to(ntl.float16)

            y[0] = so_far

        assert found(arrangement, total, new(2, 700, dtype=torch.float16), new(2, 1)) == []

    def test_a_size_that_the_caller_passes_is_not_varied(self):
        def arrangement(*tensors):
            return tiled(1, Symbol("WIDTH", constexpr=True))(*tensors)

        args = (new(2, 8), new(2, 8))

        assert found(arrangement, softmax, *args, fills=[LOWEST], WIDTH=8) == []


@pytest.mark.parametrize(
    ("acceptance", "status"),
    [
        (Acceptance(Kind.UNWRITTEN), "accepted"),
        (Acceptance(Kind.UNWRITTEN, "y", "kern"), "accepted"),
        (Acceptance(Kind.UNWRITTEN, "x"), "failed"),
        (Acceptance(Kind.UNWRITTEN, "", "other"), "failed"),
        (Acceptance(Kind.BLOCK_SIZE), "failed"),
    ],
)
def test_an_acceptance_covers_only_what_it_names(acceptance, status):
    assert found(tiled(4), copy, new(8), new(16), accepted=[acceptance])[0][0] == status


def test_what_is_not_simulated_is_said_and_the_tiles_are_still_checked():
    def application(x, bias, y):
        y = x + ntl.umulhi(ntl.cast(bias, ntl.int32), 3)

    review = reviewed(tiled(1, 4), application, new(2, 4), new(1, 4), new(2, 4))

    assert [(f["kind"], f["element"]) for f in review.findings] == [("too-few-tiles", "y[1, 0]")]
    assert "`umulhi`" in review.gaps[0]


@pytest.mark.parametrize("name", examples.EXAMPLES)
def test_the_example_operators_have_none(name):
    shape = examples.EXAMPLES[name].small[0]
    subject = examples.subject_of(name, shape, torch.float16, "contiguous", DEVICE)

    assert review_of(subject, QUICK) == ([], [])
