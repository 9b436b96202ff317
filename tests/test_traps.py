"""Inputs on which a careless rewrite gives a wrong result, each with its right value."""

import ninetoothed.language as ntl
import pytest
import torch
from kernels import block_sum, copy, copy_into_first, tensors, tiles_of
from ninetoothed import Symbol, Tensor
from support import DEVICE, SENTINEL, Pair, counting, flat, strided, tensor, tiled, whole

import ninetoothed_spec
from ninetoothed_spec import TilingHint
from ninetoothed_spec.compat.dialect import ACCESSES_ADD_AXES, LOOPS_MAY_REBIND

FILL = -5

INF = float("inf")


@pytest.mark.parametrize("hint", [None, TilingHint(has_divisible_tiles=True)])
def test_a_multiple_of_16_is_not_divisible_by_32(hint):
    y = strided((16,))
    report = Pair(tiled(32), copy, tensors(1, 1), hint)(counting(16), y)

    assert (whole(y) != SENTINEL).sum() == 16
    assert report.hit == (hint is None)


@pytest.mark.parametrize("hint", [None, TilingHint(has_divisible_tiles=True)])
def test_only_the_first_argument_sets_the_grid(hint):
    y = strided((4,))
    Pair(tiled(2), copy_into_first, tensors(1, 1, other=FILL), hint)(y, counting(2))

    assert y.tolist() == [1, 2, FILL, FILL]


def test_each_tensor_unravels_the_program_by_its_own_shape():
    y = strided((2, 2))
    Pair(tiled(1, 1), copy_into_first, tensors(2, 2))(y, counting(2, 3))

    assert y.tolist() == [[1, 2], [3, 4]]


def sum_and_size(x, y):
    y = ntl.sum(x) + 100 * x.shape[0]


def test_a_tile_of_3_is_padded_to_4():
    y = strided((2,))
    kernel = Pair(lambda x, y: (x.tile((3,)), y.tile((1,))), sum_and_size, tensors(1, 1, other=0))

    assert kernel(counting(6), y).hit
    assert y.tolist() == [306, 315]


def test_overlapping_tiles_overrun_a_divisible_size():
    def arrangement(x, y):
        return x.tile((16,), strides=(12,)), y.tile((16,))

    y = strided((48,))
    Pair(arrangement, copy, tensors(1, 1, other=FILL))(counting(32), y)

    assert y[32:].tolist() == [*range(25, 33), *[FILL] * 8]


def test_padding_needs_the_lower_bound():
    def arrangement(x, y):
        return x.pad(((1, 1),)).tile((4,)), y.tile((4,))

    y = strided((4,))
    Pair(arrangement, copy, tensors(1, 1, other=-INF))(counting(2), y)

    assert y.tolist() == [-INF, 1, 2, -INF]


@pytest.mark.parametrize("strides", [(3, 1), (1, 2), (5, 1)])
def test_padding_feeds_negatives_to_a_flattened_index(strides):
    def arrangement(x, y):
        return x.flatten().pad(((1, 1),)).tile((8,)), y.tile((8,))

    y = strided((8,))
    Pair(arrangement, copy, tensors(2, 1, other=FILL))(tensor(counting(2, 3), strides), y)

    assert y.tolist() == [FILL, 1, 2, 3, 4, 5, 6, FILL]


def third_tile(x, y):
    y = x[2]


def test_an_inner_level_has_its_own_bound():
    y = strided((4,))
    Pair(tiles_of(2, 2), third_tile, tensors(1, 1, other=FILL))(counting(8), y)

    assert y.tolist() == [FILL] * 4


def tile_from_data(x, y, i):
    j = i
    y = x[j]


@pytest.mark.parametrize(("i", "expected"), [(2, [FILL] * 2), (-1, [FILL] * 2), (1, [3, 4])])
def test_an_index_from_data_needs_both_bounds(i, expected):
    y = strided((2,))
    Pair(tiles_of(2), tile_from_data, tensors(1, 1, 0, other=FILL))(counting(4), y, i)

    assert y.tolist() == expected


def previous_tiles(x, y):
    total = ntl.zeros((2,), ntl.float32)

    for i in range(x.shape[0]):
        total += x[i - 1]

    y = total


def next_tiles(x, y):
    total = ntl.zeros((2,), ntl.float32)

    for i in range(x.shape[0]):
        i = i + 1
        total += x[i]

    y = total


@pytest.mark.parametrize(
    ("application", "inside"), [(previous_tiles, [1, 2]), (next_tiles, [3, 4])]
)
def test_loop_variables_are_offset_and_rebound(application, inside):
    y, parts = strided((2,)), (tiles_of(2), application, tensors(1, 1, other=FILL))
    is_stock_right = LOOPS_MAY_REBIND or DEVICE == "cpu"
    (Pair if is_stock_right else ninetoothed_spec.make)(*parts)(counting(4), y)

    assert y.tolist() == [value + FILL for value in inside]


@pytest.mark.skipif(not ACCESSES_ADD_AXES, reason="this Triton refuses stock's kernel")
def test_the_mask_carries_the_shape_of_the_block():
    def arrangement(x, y):
        return x.unsqueeze(0).expand((4, -1)).tile((4, 2)), y.tile((1,))

    y = strided((1,))

    assert Pair(arrangement, block_sum, tensors(1, 1))(counting(2), y).hit
    assert y.item() == 12


def test_a_lane_times_zero_carries_the_shape_too():
    y = strided((1,))
    kernel = Pair(lambda x, y: (x.expand((4,)).tile((4,)), y.tile((1,))), block_sum, tensors(1, 1))

    assert kernel(counting(1), y).hit
    assert y.item() == 4


def test_the_options_of_a_symbol_are_not_enforced():
    size = Symbol("size", constexpr=True, power_of_two=True, lower_bound=16)
    x, y = counting(9), strided((9,))

    assert Pair(tiled(size), copy, tensors(1, 1))(x, y, size=3).hit
    assert torch.equal(x, y)


def count_programs(x, y):
    ntl.atomic_add(y.source.data_ptr(), ntl.sum(x) * 0 + 1)


def test_a_positive_grid_may_have_negative_factors():
    def arrangement(x, y):
        return x.tile((4, 4), strides=(1, 1)), y.tile((1,))

    y = tensor([0])
    Pair(arrangement, count_programs, tensors(2, 1, other=0))(counting(2, 2), y)

    assert y.item() == 1


def test_other_is_written_only_beside_a_mask_and_none_stays_none():
    filled = Pair(tiled(4), copy, tensors(1, 1, other=FILL))
    unfilled = Pair(tiled(4), copy, tensors(1, 1))

    assert "other=" not in filled(counting(8), strided((8,))).source
    assert "other=-5" in filled(counting(7), strided((7,))).source
    assert "other=" not in unfilled(counting(7), strided((7,))).source


def window_count(y, x):
    y = x.shape[0]


@pytest.mark.parametrize(("constexpr", "expected"), [(False, 1), (True, 0)])
def test_run_time_division_truncates_and_constant_division_floors(constexpr, expected):
    def arrangement(y, x):
        return y.tile((1,)), x.tile((4,), strides=(2,), floor_mode=True).tile((-1,))

    y = strided((1,))
    x = Tensor(1, shape_options={"constexpr": constexpr})
    Pair(arrangement, window_count, (Tensor(1), x))(y, counting(3))

    assert y.item() == expected


@pytest.mark.parametrize("hint", [None, TilingHint(has_divisible_tiles=True)])
def test_an_empty_tensor_is_not_divisible(hint):
    y = strided((0,))
    Pair(tiled(64), copy, tensors(1, 1), hint)(strided((0,)), y)

    assert (whole(y) == SENTINEL).all()


def gather_rows(rows, y, table):
    chosen = rows
    y = ntl.sum(table.source[chosen, 0], 0) + chosen * 0


def scatter_rows(rows, y, table):
    chosen = rows
    table.source[chosen, 0] = chosen
    y = 4 + chosen * 0


@pytest.mark.parametrize("application", [gather_rows, scatter_rows])
def test_an_index_from_data_shapes_an_access_to_an_empty_tensor(application):
    def arrangement(rows, y, table):
        return rows.tile((4,)), y.tile((4,)), table.tile((1, 1))

    pair, y = Pair(arrangement, application, tensors(1, 1, 2, other=1)), strided((4,))

    assert pair(tensor(range(4), dtype=torch.int64), y, strided((4, 0))).hit
    assert y.tolist() == [4] * 4


def optional_factor(x, y, factor):
    y = x if factor is None else x * factor


def negated_optional_factor(x, y, factor):
    y = x * factor if None is not factor else x


@pytest.mark.filterwarnings("error::SyntaxWarning")
@pytest.mark.parametrize("application", [optional_factor, negated_optional_factor])
def test_a_constant_may_be_compared_with_none(application):
    pair = Pair(tiled(4), application, [*tensors(1, 1), Tensor(0, constexpr=True)])

    for factor in (2, None, -3):
        assert pair(counting(4), strided((4,)), factor).hit


def shadowed_counter(x, y):
    for i in range(x.shape[0]):
        y[i] = (lambda i: x[i])(0)


@pytest.mark.interpreter
def test_a_lambda_may_shadow_a_loops_variable():
    y = strided((4,))
    Pair(lambda *ts: tuple(t.tile((2,)).tile((-1,)) for t in ts), shadowed_counter, tensors(1, 1))(
        counting(4), y
    )

    assert y.tolist() == [1, 2, 1, 2]


def memory_offsets(x, y):
    y = x.offsets()


def test_offsets_are_those_in_memory():
    y = strided((2, 3))
    Pair(flat(8), memory_offsets, tensors(2, 2))(strided((2, 3), (1, 2)), y)

    assert y.flatten().tolist() == [0, 2, 4, 1, 3, 5]


def last_row(x, y):
    y = ntl.max(x.offsets(0)) + x * 0


def test_offsets_are_visible_on_masked_lanes():
    y = strided((2, 3))
    Pair(flat(8), last_row, tensors(2, 2))(counting(2, 3), y)

    assert (y == 2).all()


def test_contiguous_is_not_collapsible():
    def arrangement(x, y):
        return x.permute((1, 0)).flatten().tile((8,)), y.tile((8,))

    y = strided((6,))
    Pair(arrangement, copy, tensors(2, 1))(counting(2, 3), y)

    assert (y - 1).tolist() == [0, 3, 1, 4, 2, 5]


@pytest.mark.parametrize(("shape", "strides"), [((1, 3), (99, 1)), ((3, 1), (1, 0))])
def test_a_dim_of_one_element_may_have_any_stride(shape, strides):
    x, y = tensor(counting(*shape), strides), strided(shape, strides)
    report = Pair(flat(2), copy, tensors(2, 2))(x, y)

    assert report.variant_name == "contiguous_tail"
    assert torch.equal(x, y)


def reload(x, y, z):
    y = x + 1
    z = x


def test_each_mention_reloads():
    x, z = counting(2), strided((2,))
    Pair(tiled(2), reload, tensors(1, 1, 1), num_warps=1)(x, x, z)

    assert z.tolist() == [2, 3]


def raw_column(x, y):
    y = ntl.load(x.source.data_ptr() + ntl.arange(0, 4) * x.source.stride(0))


def test_raw_pointers_and_strides_stay():
    y = strided((4,))
    kernel = Pair(lambda x, y: (x.tile((4, 4)), y.tile((4,))), raw_column, tensors(2, 1))

    assert kernel(counting(4, 3), y).hit
    assert y.tolist() == [1, 4, 7, 10]


def shadowing(x, y):
    mask, max, offsets, pid, tl, start, x_numel, x_pointers = 1, 2, 3, 4, 5, 6, 7, 8
    y = x + mask + max + offsets + pid + tl + start + x_numel + x_pointers


@pytest.mark.parametrize("names", [(None, None), ("a", "b")])
def test_new_names_do_not_capture_the_applications(names):
    x, y = counting(7), strided((7,))

    assert Pair(tiled(4), shadowing, [Tensor(1, name=name) for name in names])(x, y).hit
    assert torch.equal(y, x + 36)


def hashed_offsets(x, y):
    y = x + x.offsets() * 1103515245 % 7


def hashed_index(x, y):
    seed = 12345
    y = x[seed * 1103515245 % 3]


@pytest.mark.filterwarnings("ignore:overflow")
def test_the_applications_own_arithmetic_wraps_as_before():
    assert Pair(tiled(4), hashed_offsets, tensors(1, 1))(counting(8), strided((8,))).hit
    assert not Pair(tiles_of(4), hashed_index, tensors(1, 1, other=0))(
        counting(12), strided((4,))
    ).hit


def reversed_tiles(x, y):
    total = ntl.zeros((2,), ntl.float32)

    for i in range(x.shape[0] - 1, -1, -1):
        total = total * 10 + x[i]

    for j in ntl.static_range(2):
        for k in ntl.static_range(2 * j, 2 * j + 1):
            total += x[(k - 1) % 3] * 1000

    y = total


@pytest.mark.parametrize("hint", [None, TilingHint(index_width=64)])
def test_steps_and_static_limits_stay_constants(hint):
    y = strided((2,))
    report = Pair(tiles_of(2), reversed_tiles, tensors(1, 1), hint)(counting(6), y)

    assert y.tolist() == [8531, 10642]
    assert ", -1):" in report.source and "static_range(2 * j, 2 * j + 1)" in report.source


def test_a_grid_may_depend_on_a_scalar():
    def application(x, y, n):
        y = x

    declared = [Tensor(shape=(Symbol("n"),)), Tensor(1), Tensor(0, name="n")]
    kernel = Pair(tiled(4), application, declared)

    for n in (4, 12):
        y = torch.zeros(12, device=DEVICE)
        kernel(counting(12), y, n)

        assert y.count_nonzero() == n


def hash_of_a_chosen_tile(x, y, k):
    j = k
    y = x[j].offsets() * 1103515245 % 7


def test_a_hint_of_64_bits_does_not_widen_the_hash_of_an_offset_from_data():
    kernel = Pair(tiles_of(4), hash_of_a_chosen_tile, tensors(1, 1, 0), TilingHint(index_width=64))

    assert kernel(counting(12), strided((4,)), 2).hit


def fill_tiles(x, y, k):
    for i in range(k):
        j = i + 0 * k
        y[j] = x


@pytest.mark.interpreter
def test_a_division_by_a_constant_zero_stays_in_its_loop():
    def arrangement(x, y, k):
        return x.tile((2,)), y.tile((2,)).tile((-1,)), k

    declared = (Tensor(1), Tensor(1, shape_options={"constexpr": True}), Tensor(0))

    assert Pair(arrangement, fill_tiles, declared)(counting(2), strided((0,)), 0).hit
