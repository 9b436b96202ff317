"""Hits, fallbacks and the structure of the emitted source."""

import ast
import dataclasses
import functools
import runpy

import ninetoothed
import ninetoothed.language as ntl
import pytest
import torch
from kernels import add, copy, row_sum, rows, tensors, tiles_of
from ninetoothed import Symbol, Tensor
from support import Pair, body_of, counting, flat, meta, strided, tensor, tiled

import ninetoothed_spec
from ninetoothed_spec import TilingHint, explain, operators
from ninetoothed_spec.metrics import measure

CONTIGUOUS = TilingHint(contiguous_dims={("x", -1), ("y", -1)})
DIVISIBLE = TilingHint(has_divisible_tiles=True)
BOTH = dataclasses.replace(CONTIGUOUS, has_divisible_tiles=True)


def explain_add(*args, block=1024):
    kernel = ninetoothed_spec.make(flat(block), add, tensors(*(arg.ndim for arg in args)))

    return explain(kernel, *args)


def explain_operator(operator, *inputs, **options):
    launch = operator.prepare(*inputs, **options)

    return explain(launch.kernel(ninetoothed_spec.make), *launch.args, **launch.kwargs)


@pytest.mark.parametrize(
    ("shape", "hint", "hit", "masks", "strides"),
    [
        ((64,), BOTH, True, 0, 0),
        ((67,), CONTIGUOUS, True, 2, 0),
        ((64,), DIVISIBLE, True, 0, 2),
        ((67,), BOTH, False, 2, 2),
        ((32, 32), DIVISIBLE, True, 0, 4),
        ((35, 32), DIVISIBLE, False, 2, 4),
    ],
)
def test_reference_scenarios(shape, hint, hit, masks, strides):
    kernel = Pair(tiled(*[16] * len(shape)), copy, tensors(len(shape), len(shape)), hint)
    report = kernel(counting(*shape), strided(shape))
    counts = measure(report.source)

    assert (report.hit, counts.mask_expr_count, counts.stride_expr_count) == (hit, masks, strides)
    assert report.hint == hint
    assert hit or (report.source, report.variant_name) == (report.stock_source, "stock")


def test_an_empty_hint_gives_the_stock_source():
    kernel = Pair(tiled(16), copy, tensors(1, 1), TilingHint())
    report = kernel(counting(32), strided((32,)))

    with open(kernel.stock._source) as stock:
        assert not report.hit and report.source == stock.read()


SQUARE = ((4, 4), (4, 1))


@pytest.mark.parametrize(
    ("hint", "x", "y"),
    [
        (TilingHint(contiguous_dims=[("x", 1)]), ((4, 4), (1, 4)), SQUARE),
        (TilingHint(known_strides={("x", 0): 4}), ((4, 4), (5, 1)), SQUARE),
        (TilingHint(dense_dims=[("x", 0), ("x", 1)]), ((4, 4), (5, 1)), SQUARE),
        (TilingHint(known_sizes={("x", 1): 4}), ((4, 3), (4, 1)), SQUARE),
        (TilingHint(equal_sizes=[[("x", 0), ("y", 0)]]), SQUARE, ((3, 4), (4, 1))),
        (TilingHint(divisible_dims=[("y", 1)]), SQUARE, ((4, 3), (4, 1))),
        (TilingHint(covers_grid=True), SQUARE, ((2, 4), (4, 1))),
        (DIVISIBLE, SQUARE, ((2, 4), (4, 1))),
        (DIVISIBLE, SQUARE, ((0, 4), (4, 1))),
    ],
)
def test_each_fact_is_checked_at_every_launch(hint, x, y):
    kernel = Pair(tiled(2, 2), copy, tensors(2, 2, other=0), hint)

    assert kernel(counting(4, 4), strided((4, 4))).hit

    report = kernel(tensor(counting(*x[0]), x[1]), strided(*y))

    assert not report.hit
    assert report.remarks[0].needs


def test_a_broadcast_hint_is_checked():
    kernel = Pair(tiled(4), copy, tensors(1, 1), TilingHint(broadcast_dims=[("x", 0)]))

    assert kernel(counting(1).expand(8), strided((8,))).hit
    assert not kernel(counting(8), strided((8,))).hit


def test_exact_sizes_and_divisibility_are_decided_per_block_size():
    hint = TilingHint(has_divisible_tiles=True, exact_innermost_sizes=True)
    kernel = Pair(tiled(Symbol("B", constexpr=True)), copy, tensors(1, 1), hint)
    hits = {B: kernel(counting(24), strided((24,)), B=B).hit for B in (8, 16, 3)}

    assert hits == {8: True, 16: False, 3: False}


def test_an_inferred_hint_can_be_given_back():
    args = (counting(4, 6), counting(6).expand(4, 6), strided((4, 6)))
    inferred = Pair(flat(8), add, tensors(2, 2, 2))(*args)
    given = Pair(flat(8), add, tensors(2, 2, 2), inferred.hint)(*args)

    assert given.hit and given.source == inferred.source


def test_a_divisible_4d_add_reads_as_if_written_by_hand():
    x = meta(8, 6, 32, 64)

    assert body_of(explain_add(x, x, x).source) == (
        "    pid = tl.program_id(0)\n"
        "    offsets = pid * 1024 + tl.arange(0, 1024)\n"
        "    tl.store(y + offsets, tl.load(x + offsets) + tl.load(z + offsets))"
    )


def test_a_tail_costs_one_comparison_of_a_block():
    x = meta(3, 5, 7, 111)
    source = explain_add(x, x, x).source
    comparisons = [
        ast.unparse(n) for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Compare)
    ]
    interior = body_of(source).partition("return")[0]

    assert comparisons == ["start < x_numel - 1023", "offsets < x_numel"]
    assert "tl.store" in interior and "mask" not in interior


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


def test_a_bias_costs_one_remainder_and_a_scalar_nothing():
    x = meta(8, 16, 256)
    bias = explain_add(x, meta(256).expand_as(x), x).source
    scalar = explain_add(x, meta(1).expand_as(x), x).source

    assert "tl.load(z + offsets % x_size_2)" in bias
    assert "tl.broadcast_to(tl.load(z), (1024,))" in scalar


def test_other_shapes_and_ranks_share_a_source():
    kernel = ninetoothed_spec.make(flat(64), copy, tensors(3, 3))
    shapes = [(2, 3, 5), (7, 7, 3), (1, 1, 99), (9, 1, 11)]

    assert len({body_of(explain(kernel, meta(*s), meta(*s)).source) for s in shapes}) == 1


def test_a_divisible_matmul_has_no_mask_and_hoists_its_invariants():
    source = explain_operator(operators.matmul, meta(256, 128), meta(128, 512)).source
    loop = source[source.index("for k") : source.index("tl.store")]

    assert measure(source).mask_expr_count == 0
    assert "arange" not in loop and "//" not in loop and "input_base" in loop


def test_a_ragged_m_leaves_the_k_loop_without_comparisons():
    source = explain_operator(operators.matmul, meta(3, 128), meta(128, 512)).source

    assert "<" not in source[source.index("for k") : source.index("tl.store")]


@pytest.mark.parametrize(
    ("width", "loops", "masks"), [(64, 1, 0), (48, 1, 1), (75, 2, 1), (5, 2, 1)]
)
def test_a_loop_is_split_only_under_an_unaligned_bound(width, loops, masks):
    x, y = counting(3, width), strided((3,))
    report = Pair(rows(32), row_sum, tensors(2, 1, other=0))(x, y)

    assert torch.equal(y, x.sum(1))
    assert (report.source.count("for i"), measure(report.source).mask_expr_count) == (loops, masks)


def test_a_tuned_block_size_becomes_a_constant():
    kernel = ninetoothed_spec.make(flat(ninetoothed.block_size(64, 128)), copy, tensors(2, 2))
    x, y = counting(4, 64), strided((4, 64))
    kernel(x, y)
    report = explain(kernel, x, y)

    assert torch.equal(x, y) and report.variant_name == "contiguous_divisible"
    assert f"tl.arange(0, {next(iter(report.config.values()))})" in report.source


def leading_tiles(x, y, count):
    total = x[0]
    last = min(x.shape[0], count)

    for i in range(1, last):
        total += x[i]

    y = total


@pytest.mark.parametrize(("count", "expected"), [(2, [4, 6]), (9, [9, 12])])
def test_a_constant_index_and_a_loop_up_to_a_minimum_need_no_mask(count, expected):
    y = strided((2,))
    report = Pair(tiles_of(2), leading_tiles, tensors(1, 1, 0))(counting(6), y, count)

    assert y.tolist() == expected and measure(report.source).mask_expr_count == 0


@pytest.mark.parametrize("operator", [operators.matmul, operators.attention])
def test_divisible_tiles_alone_remove_every_mask(operator):
    shapes = [(128, 64), (64, 256)] if operator is operators.matmul else [(2, 3, 128, 32)] * 3
    launch = operator.prepare(*(meta(*shape) for shape in shapes))
    kernel = launch.kernel(functools.partial(ninetoothed_spec.make, hint=DIVISIBLE))

    assert measure(explain(kernel, *launch.args).source).mask_expr_count == 0


def optional_addend(x, z, y, with_z):
    value = x

    if with_z:
        value += z

    y = value


def test_an_empty_tensor_in_a_dead_branch_costs_nothing():
    kernel = Pair(tiled(4), optional_addend, [*tensors(1, 1, 1), Tensor(0, constexpr=True)])
    report = kernel(counting(8), strided((0,)), strided((8,)), False)

    assert report.variant_name == "contiguous_divisible" and "z" not in body_of(report.source)
    assert "tl.load(z" in kernel(counting(8), counting(8), strided((8,)), True).source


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


def test_the_source_is_a_module_that_runs_by_itself(tmp_path):
    x, w = counting(3, 75), counting(75)
    launch = operators.rms_norm.prepare(x, w)
    path = tmp_path / "standalone.py"
    path.write_text(explain(launch.kernel(ninetoothed_spec.make), *launch.args).source)
    runpy.run_path(str(path))["launch_rms_norm_kernel"](*launch.args)

    assert operators.rms_norm.error(launch.output, x, w) < 1e-5


def dropout(x, y, seed):
    y = ntl.where(ntl.rand(seed, x.offsets()) > 0.5, x, 0)


@pytest.mark.parametrize("strides", [(6, 1), (1, 4)])
def test_random_numbers_are_stocks(strides):
    y = strided((4, 6))
    report = Pair(flat(8), dropout, tensors(2, 2, 0))(tensor(counting(4, 6), strides), y, 3)

    assert report.hit and 0 < y.count_nonzero() < 24
    assert (measure(report.source).div_mod_count == 0) == (strides == (6, 1))


@pytest.mark.parametrize("lengths", [(3, 9, 1), (4, 4)])
def test_a_jagged_tensor_loses_the_terms_that_do_not_depend_on_its_lengths(lengths):
    parts = [counting(length, 8).clone() for length in lengths]
    x = torch.nested.nested_tensor(parts, layout=torch.jagged)
    y = strided((len(lengths), max(lengths), 8))
    declared = (Tensor(3, jagged_dim=1, other=-1), Tensor(3))
    kernel = ninetoothed_spec.make(tiled(1, 4, 4), copy, declared)
    kernel(x, y)
    report = explain(kernel, x, y)

    assert torch.equal(y, torch.nested.to_padded_tensor(x, -1))
    assert report.hit and measure(report.source).mask_complexity <= 4
