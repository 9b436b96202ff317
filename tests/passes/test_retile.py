"""Lane-wise kernels get new tiles, and only where that changes no result."""

import ninetoothed.language as ntl
import pytest
import torch
from fuzz.compare import treated_as
from kernels import add, copy, tensors
from ninetoothed import block_size
from support import Pair, body_of, counting, flat, meta, strided, tiled

from ninetoothed_spec import TilingHint, clear_cache, explain, make
from ninetoothed_spec.guards.predicates import Divisible, first_broken
from ninetoothed_spec.metrics import measure
from ninetoothed_spec.operators import rope
from ninetoothed_spec.runtime.probe import Probe


def retiling(report):
    return next((r.reason for r in report.remarks if r.pass_name == "retile" and r.fired), None)


def misses(report):
    return "\n".join(str(remark) for remark in report.remarks if not remark.fired)


def permuted(shape, order):
    """``order`` lists the dims from slowest to fastest."""
    return counting(*(shape[dim] for dim in order)).permute(*map(order.index, range(len(order))))


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (3, 2, 1, 0), (1, 0, 2, 3)])
@pytest.mark.parametrize("shape", [(2, 4, 2, 4), (3, 5, 2, 3)])
def test_a_shared_order_is_walked_flat(shape, order):
    pair = Pair(flat(32), add, tensors(4, 4, 4))
    report = pair(*(permuted(shape, order) for _ in range(3)))

    assert retiling(report) and measure(report.source).div_mod_count == 0
    assert report.hint.disjoint_outputs and "y does not overlap itself" in report.guard


@pytest.mark.parametrize("arrangement", [flat(32), tiled(1, 32)])
@pytest.mark.parametrize("shape", [(32, 32), (37, 5), (2, 70)])
def test_different_orders_get_two_dims(arrangement, shape):
    pair = Pair(arrangement, add, tensors(2, 2, 2))

    assert " by " in retiling(pair(counting(*shape), permuted(shape, (1, 0)), strided(shape)))


def test_new_tiles_without_a_mask_guard_their_own_sizes():
    kernel, x = make(flat(16), add, tensors(2, 2, 2)), meta(64, 64)
    probe = Probe(kernel, (x, x.T, x), {})
    variant = probe.variant()
    # Stock's tiles still divide 68 by 68, so only the new ones can object.
    odd = {
        name: 68 if value == 64 else value
        for name, value in probe.values(probe.bound()).items()
        if type(value) is int
    }

    assert "mask" not in variant.written.source
    assert first_broken([p for p in variant.guard if isinstance(p, Divisible)], odd)


def test_a_transposing_arrangement_gets_two_dims():
    def transposing(x, y):
        return flat(32)(x.permute((1, 0)), y)

    assert " by " in retiling(
        Pair(transposing, copy, tensors(2, 2))(counting(9, 20), strided((20, 9)))
    )


def test_a_short_dim_gets_a_short_side():
    x, y = meta(8, 224, 224, 3).permute(0, 3, 1, 2), meta(8, 3, 224, 224)

    assert "4 by 1024" in retiling(explain(make(flat(1024), copy, tensors(4, 4)), x, y))


@pytest.mark.parametrize("arrangement", [flat(1024), tiled(64, 64)])
def test_tiles_that_follow_memory_stay(arrangement):
    x = meta(2048, 2048)
    z = x.T if arrangement(*tensors(2))[0].ndim == 2 else x

    assert not retiling(explain(make(arrangement, add, tensors(2, 2, 2)), x, z, x))


def test_small_tiles_are_merged_in_a_large_call_only():
    inputs = (counting(2, 3, 5, 12), counting(3, 6), counting(3, 6))
    launch = rope.prepare(*inputs)

    def run():
        kernel = launch.build(make)
        kernel(*launch.args)

        assert torch.equal(launch.output, rope.reference(*inputs))

        return retiling(explain(kernel, *launch.args))

    assert run() is None
    launch.output.zero_()
    clear_cache()

    with treated_as("large"):
        assert "512 elements" in run()


def summed(x, y):
    y = x + ntl.sum(x)


def scanned(x, y):
    y = ntl.cumsum(x, 0)


def shaped(x, y):
    value = x
    y = value + value.shape[0]


def numbered(x, y):
    y = x + ntl.program_id(0)


def random(x, y):
    y = x + ntl.rand(1, ntl.arange(0, 8))


def raw(x, y):
    y = x + ntl.load(x.source.data_ptr() - 1)


def atomic(x, y):
    y = x + ntl.atomic_add(x.source.data_ptr(), 0.0) * 0


def by_method(x, y):
    value = x
    y = value - value.max()


@pytest.mark.parametrize(
    ("application", "cause"),
    [
        (summed, "`sum`"),
        (scanned, "`cumsum`"),
        (shaped, "indexes"),
        (numbered, "`program_id`"),
        (random, "`arange`"),
        (raw, "`load`"),
        (atomic, "`atomic_add`"),
        (by_method, "`max`"),
    ],
)
def test_an_application_that_sees_its_tile_keeps_it(application, cause):
    pair = Pair(flat(8), application, tensors(2, 2, other=0))
    report = pair(counting(5, 4).T, strided((4, 5)))

    assert report.hit and not retiling(report) and cause in misses(report)


def rectified(x, y):
    value = x

    if value.dtype == ntl.float32:
        value = max(ntl.full((), 3, x.dtype), value)

    y = value


def test_common_idioms_are_lanewise():
    assert retiling(Pair(flat(8), rectified, tensors(2, 2))(counting(5, 4).T, strided((4, 5))))


def test_the_truth_of_a_single_lane_keeps_the_tiles():
    report = Pair(tiled(1, 1), rectified, tensors(2, 2))(counting(3, 2).T, strided((2, 3)))

    assert "a tile of one element" in misses(report)


def test_a_value_for_each_tile_keeps_the_tiles():
    def arrangement(x, z, y):
        return *flat(8)(x), z.tile((1,)), *flat(8)(y)

    report = Pair(arrangement, add, tensors(2, 1, 2))(
        counting(6, 4).T, counting(3), strided((4, 6))
    )

    assert "depends on where its tile begins" in misses(report)


# The order of the writes decides these, and only the interpreter has one.
@pytest.mark.interpreter
@pytest.mark.parametrize("strides", [(1, 2), (1, 0), (2, 3)])
def test_an_output_that_overlaps_itself_keeps_its_order(strides):
    report = Pair(flat(4), copy, tensors(2, 2))(counting(5, 4).T * 1, strided((4, 5), strides))

    assert report.hit and not retiling(report)


@pytest.mark.interpreter
def test_overlapping_windows_keep_their_order():
    def arrangement(x, y):
        return x.tile((1, 4)), y.tile((1, 4), strides=(1, 2))

    with treated_as("large"):
        assert not retiling(Pair(arrangement, copy, tensors(2, 2))(counting(2, 8), strided((2, 6))))


@pytest.mark.interpreter
@pytest.mark.parametrize("shifts", [(24, 1, 24, 23, -23, -24, 0), (1, 24, 0, -1)])
def test_one_layout_is_checked_for_overlap_at_every_call(shifts):
    pair = Pair(flat(4), copy, tensors(2, 2))

    for shift in shifts:
        buffer = counting(96)
        x, y = (buffer[start : start + 24].view(6, 4).T for start in (32, 32 + shift))

        assert bool(retiling(pair(x, y))) == (shift in (-24, 0, 24))


@pytest.mark.interpreter
def test_one_address_with_other_strides_is_an_overlap():
    x = counting(6, 6)

    assert "do not overlap" in misses(Pair(flat(4), copy, tensors(2, 2))(x.T, x))


@pytest.mark.interpreter
def test_one_address_with_another_dtype_is_an_overlap():
    kernel, x = make(flat(4), copy, tensors(2, 2)), counting(6, 4)
    halves = x.view(torch.float16).view(-1)[:24].view(6, 4)

    assert not retiling(explain(kernel, x.T, halves.T))


def test_a_hint_must_allow_new_tiles():
    x, y = permuted((4, 6), (1, 0)), strided((4, 6), (1, 4))
    facts = {"equal_sizes": [[("x", d), ("y", d)] for d in (0, 1)], "contiguous_dims": [("y", 0)]}
    plain, allowed = (
        Pair(flat(8), copy, tensors(2, 2), TilingHint(**facts, disjoint_outputs=flag))
        for flag in (False, True)
    )

    assert not retiling(plain(x, y)) and retiling(allowed(x, y))


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("size", "application", "largest"),
    [(block_size(), copy, 8192), (block_size(32, 512), copy, 512), (block_size(), summed, 1024)],
)
def test_only_a_lanewise_tile_grows_past_the_default_bound(clock, size, application, largest):
    clock(lambda config: 1 / config.block_sizes[0][1] * 1e6)
    x, y = counting(9000), strided((9000,))

    with treated_as("large"):
        kernel = make(flat(size), application, tensors(1, 1, other=0))
        kernel(x, y)
        report = explain(make(flat(size), application, tensors(1, 1, other=0)), x, y)

    assert max(report.config.values()) == largest
    assert f"tl.arange(0, {largest})" in body_of(report.source)
    assert application is summed or torch.equal(x, y)
