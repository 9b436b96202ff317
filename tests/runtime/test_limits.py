"""Past a limit, a kernel is less specialized and says so."""

import runpy

import torch
from kernels import copy, tensors, tiles_of
from support import Pair, counting, flat, meta, strided

from ninetoothed_spec import explain, make
from ninetoothed_spec.arith import prover
from ninetoothed_spec.metrics import measure
from ninetoothed_spec.runtime import runner, selection


def test_further_layouts_share_a_general_variant(monkeypatch):
    monkeypatch.setattr(selection, "MAX_HINTS", 1)
    kernel = Pair(flat(4), copy, tensors(2, 2))
    first = kernel(counting(2, 4), strided((2, 4)))
    second = kernel(counting(3, 5), strided((3, 5)))

    assert first.variant_name == "contiguous_divisible"
    assert second.variant_name == "strided_tail" and second.remarks[-1].pass_name == "limit"
    assert kernel(counting(6, 2), strided((6, 2))).variant_name == first.variant_name


def test_the_oldest_layout_is_forgotten(monkeypatch):
    monkeypatch.setattr(runner, "MAX_LAYOUTS", 3)
    kernel = Pair(flat(4), copy, tensors(1, 1))

    for size in (*range(1, 8), 1):
        assert kernel(counting(size), strided((size,))).hit

    assert len(kernel.kernel.runner._settled) == 3


def test_an_exhausted_prover_keeps_the_masks(monkeypatch):
    monkeypatch.setattr(prover, "MAX_STEPS", 0)
    report = Pair(flat(4), copy, tensors(2, 2))(counting(2, 4), strided((2, 4)))

    assert measure(report.source).mask_expr_count == 2
    assert any(remark.pass_name == "prover" for remark in report.remarks)


def test_a_long_expression_does_not_exhaust_the_stack(tmp_path):
    path = tmp_path / "long.py"
    path.write_text(f"def long(x, y):\n    y = {' + '.join(f'x[{i}]' for i in range(150))}\n")
    kernel = make(tiles_of(2), runpy.run_path(str(path))["long"], tensors(1, 1))

    assert explain(kernel, meta(300, dtype=torch.int32), meta(2)).hit
