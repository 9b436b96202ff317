"""Shapes that recur get constant sizes."""

import torch
from fuzz.compare import treated_as
from kernels import copy, tensors
from pass_support import fired, misses, sliced
from support import Pair, body_of, flat, meta

from ninetoothed_spec import explain, make
from ninetoothed_spec.operators import conv2d, linear
from ninetoothed_spec.runtime import selection


def test_a_shape_gets_constants_on_its_third_call():
    pair = Pair(flat(16), copy, tensors(2, 2))
    first, second, third = (pair(*sliced(4, 5)) for _ in range(3))

    assert not first.hint.known_sizes and "2 earlier calls" in misses(first)
    assert second.source == third.source and "// 5" in third.source
    assert "// 5" in pair(*sliced(9, 5)).source and "// 5" not in pair(*sliced(4, 7)).source


def test_shapes_that_are_seen_once_share_a_variant():
    pair = Pair(flat(16), copy, tensors(2, 2))

    assert len({pair(*sliced(3, columns)).source for columns in (5, 6, 7, 9, 10)}) == 1


def test_a_size_that_keeps_changing_is_never_a_constant():
    pair = Pair(flat(16), copy, tensors(2, 2))
    reports = [[pair(*sliced(2, columns)) for _ in range(3)][-1] for columns in range(17, 24, 2)]

    assert ["constants" in fired(report) for report in reports] == [True, True, False, False]
    assert "`x.size(1)` keeps changing" in misses(reports[-1])


def test_constants_stop_at_the_cap(monkeypatch):
    monkeypatch.setattr(selection, "MAX_CONSTANT_SHAPES", 2)
    pair = Pair(flat(16), copy, tensors(2, 2))
    reports = [[pair(*sliced(3, columns)) for _ in range(3)][-1] for columns in (5, 6, 9)]

    assert ["constants" in fired(report) for report in reports] == [True, True, False]
    assert "2 shapes already" in misses(reports[-1])


def test_thirty_conv_shapes_all_get_constants(monkeypatch):
    monkeypatch.setattr(linear, "BLOCK_SIZE_M", 16)
    monkeypatch.setattr(linear, "BLOCK_SIZE_N", 16)
    monkeypatch.setattr(linear, "BLOCK_SIZE_K", 16)
    launches = [conv2d.prepare(meta(2, 8, n, n), meta(16, 8, 3, 3)) for n in range(20, 50)]
    kernel = launches[0].build(make)

    with treated_as("recurring"):
        reports = [explain(kernel, *launch.args, **launch.kwargs) for launch in launches]

    assert [report.hint.known_sizes["input", 2] for report in reports] == list(range(20, 50))


def test_a_division_that_a_vector_load_shares_needs_no_constant():
    x, y = meta(64, 96)[:, :32], meta(64, 32)

    with treated_as("recurring"):
        report = explain(make(flat(256), copy, tensors(2, 2)), x, y)

    assert "//" in body_of(report.source) and not {"constants", "reciprocals"} & fired(report)


def add_half_the_margin(x, y):
    y = x + (x.source.shape[1] - 8) // 2


def test_a_constant_size_rounds_as_the_run_time_one():
    pair, (x, y) = Pair(flat(16), add_half_the_margin, tensors(2, 2)), sliced(3, 5)

    with treated_as("recurring"):
        assert "constants" in fired(pair(x, y))

    # A constant -3 // 2 would be -2.
    assert torch.equal(y, x - 1)
