"""Mask terms that the facts imply go."""

import functools

import pytest
from kernels import tensors, tiles_of
from pass_support import explain_operator
from support import Pair, counting, meta, strided

import ninetoothed_spec
from ninetoothed_spec import TilingHint, explain, operators
from ninetoothed_spec.metrics import measure


def test_a_divisible_matmul_has_no_mask_and_hoists_its_invariants():
    source = explain_operator(operators.matmul, meta(256, 128), meta(128, 512)).source
    loop = source[source.index("for k") : source.index("tl.store")]

    assert measure(source).mask_expr_count == 0
    assert "arange" not in loop and "//" not in loop and "input_base" in loop


def test_a_ragged_m_leaves_the_k_loop_without_comparisons():
    source = explain_operator(operators.matmul, meta(3, 128), meta(128, 512)).source

    assert "<" not in source[source.index("for k") : source.index("tl.store")]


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
    kernel = launch.kernel(
        functools.partial(ninetoothed_spec.make, hint=TilingHint(has_divisible_tiles=True))
    )

    assert measure(explain(kernel, *launch.args).source).mask_expr_count == 0
