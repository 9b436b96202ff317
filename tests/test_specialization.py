"""Hits, fallbacks and the guard."""

import dataclasses
import runpy

import ninetoothed
import ninetoothed.language as ntl
import pytest
import torch
from kernels import add, copy, tensors
from ninetoothed import Symbol, Tensor
from support import Pair, body_of, counting, flat, strided, tensor, tiled

import ninetoothed_spec
from ninetoothed_spec import TilingHint, explain, operators
from ninetoothed_spec.metrics import measure

CONTIGUOUS = TilingHint(contiguous_dims={("x", -1), ("y", -1)})


DIVISIBLE = TilingHint(has_divisible_tiles=True)


BOTH = dataclasses.replace(CONTIGUOUS, has_divisible_tiles=True)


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


def test_a_tuned_block_size_becomes_a_constant():
    kernel = ninetoothed_spec.make(flat(ninetoothed.block_size(64, 128)), copy, tensors(2, 2))
    x, y = counting(4, 64), strided((4, 64))
    kernel(x, y)
    report = explain(kernel, x, y)

    assert torch.equal(x, y) and report.variant_name == "contiguous_divisible"
    assert f"tl.arange(0, {next(iter(report.config.values()))})" in report.source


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

    assert torch.equal(y, torch.nn.utils.rnn.pad_sequence(parts, True, -1))
    assert report.hit and measure(report.source).mask_complexity <= 4
