"""Turning the library on and off, hints, reports and faults."""

import copy as copying
import dataclasses
import gc
import importlib.util
import pathlib
import warnings
import weakref

import ninetoothed
import ninetoothed.language as ntl
import pytest
import torch
import triton
import triton.language as tl  # noqa: F401  The interpreter looks for it beside a helper.
from kernels import copy, tensors
from ninetoothed import Tensor, make
from ninetoothed.debugging import simulate_arrangement
from support import DEVICE, counting, flat, meta, run_script, strided, tensor, tiled

import ninetoothed_spec
from ninetoothed_spec import SpecializationWarning, TilingHint, explain
from ninetoothed_spec.codegen.write import Writer
from ninetoothed_spec.passes.divisible import Divisible
from ninetoothed_spec.runtime import planner
from ninetoothed_spec.stock import support as stock_support


def is_specialized(kernel):
    x, y = counting(8), strided((8,))
    kernel(x, y)

    assert torch.equal(x, y)

    return explain(kernel, x, y).hit


def new_kernel(make=make, **options):
    return make(tiled(4), copy, (Tensor(1) for _ in range(2)), **options)


def test_enable_reaches_a_make_that_was_imported_earlier():
    before = new_kernel()
    ninetoothed_spec.enable()
    ninetoothed_spec.enable()
    during = new_kernel()
    ninetoothed_spec.disable()

    assert [is_specialized(k) for k in (before, during, new_kernel())] == [False, True, False]


def test_the_context_manager_restores_what_it_found():
    with ninetoothed_spec.enable():
        with ninetoothed_spec.enable():
            pass

        assert is_specialized(new_kernel())

    assert not is_specialized(new_kernel())


def test_jit_works_bare_with_options_and_under_enable():
    def declare(decorator):
        @decorator
        def kernel(x: Tensor(1).tile((4,)), y: Tensor(1).tile((4,))):
            y = x

        return kernel

    assert is_specialized(declare(ninetoothed_spec.jit))
    assert not is_specialized(declare(ninetoothed_spec.jit(num_warps=2, hint=TilingHint())))

    with ninetoothed_spec.enable():
        assert is_specialized(declare(ninetoothed.jit))


def test_the_environment_turns_the_library_off(monkeypatch):
    monkeypatch.setenv("NINETOOTHED_SPEC", "off")
    ninetoothed_spec.enable()

    assert not is_specialized(new_kernel())
    assert not is_specialized(new_kernel(ninetoothed_spec.make))


def test_an_unknown_mode_lists_the_valid_ones(monkeypatch):
    monkeypatch.setenv("NINETOOTHED_SPEC", "of")

    with pytest.raises(ValueError, match="on, off, strict, verify"):
        ninetoothed_spec.enable()


def test_a_handle_keeps_stocks_attributes_and_no_tensor():
    kernel = new_kernel(ninetoothed_spec.make)
    x, y = counting(8), strided((8,))
    kernel._launch(x, y)
    kernel(x, y)
    reference = weakref.ref(x)

    assert pathlib.Path(kernel._source).read_text() == explain(kernel, x, y).stock_source
    assert kernel._kernel.__name__ == "copy"
    assert is_specialized(copying.deepcopy(kernel))

    del x
    gc.collect()

    assert reference() is None


def test_named_tensors_are_passed_by_keyword():
    kernel = ninetoothed_spec.make(tiled(4), copy, (Tensor(1, name="a"), Tensor(1, name="b")))
    y = strided((5,))
    kernel(b=y, a=counting(5))

    assert y.tolist() == [1, 2, 3, 4, 5]


def test_eval_and_debugging_keep_working():
    ninetoothed_spec.enable()
    declared = (Tensor(shape=(2, 3)),)
    _, (simulated,) = simulate_arrangement(tiled(2, 2), declared, device=DEVICE)
    expected = [[[0, 1], [3, 4]], [[2, -1], [5, -1]]]

    assert simulated.tolist() == expected
    assert ninetoothed.eval(declared[0].tile((2, 2))).tolist() == [expected]


@triton.jit
def doubled(value):
    return value * 2


def double(x, y):
    y = doubled(x)


def test_a_triton_helper_is_reachable():
    y = strided((5,))
    ninetoothed_spec.make(tiled(4), double, tensors(1, 1))(counting(5), y)

    assert y.tolist() == [2, 4, 6, 8, 10]


def test_explain_launches_nothing_and_prints_for_a_person():
    y = tensor([0] * 7)
    report = explain(new_kernel(ninetoothed_spec.make), counting(7), y)
    text = str(report)

    assert not y.any()
    assert "variant: contiguous_tail" in text and "x.stride(0) == 1" in text
    assert "stride_expr_count      2 -> 0" in text
    assert "tails fired" in text and "divisible missed" in text
    assert all(remark.needs for remark in report.remarks if not remark.fired)


def test_explain_refuses_other_objects():
    with pytest.raises(TypeError, match="NineToothed JIT kernel"):
        explain(print)


def test_a_hint_is_frozen_hashable_and_takes_any_collection():
    hint = TilingHint(contiguous_dims=[["x", -1]], known_strides={("x", 0): 4})

    assert hint == TilingHint(contiguous_dims={("x", -1)}, known_strides=[(("x", 0), 4)])
    assert hint.is_active() and not TilingHint().is_active()
    assert {hint: 1}[eval(repr(hint))] == 1 and hint.known_strides == {("x", 0): 4}

    with pytest.raises(dataclasses.FrozenInstanceError):
        hint.has_divisible_tiles = True


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"contiguous_dims": [("input", 0)]}, "`input`.*`x`, `y`"),
        ({"known_strides": {("x", 2): 1}}, "dim 2 of `x`.*-2, -1, 0, 1"),
        ({"known_sizes": {("x", 1): 4, ("x", -1): 5}}, "two different values"),
        ({"divisible_dims": [("x", 1)]}, r"tiled dims are.*\('x', 0\), \('x', 1\)"),
        ({"contiguous_dims": ("x", 0)}, r"not a \(name, dim\) pair"),
        ({"known_sizes": {("x", 0): -1}}, "negative"),
        ({"index_width": 16}, "32, 64"),
    ],
)
def test_a_wrong_hint_says_what_is_valid(fields, message):
    with pytest.raises(ValueError, match=message):
        ninetoothed_spec.make(flat(4), copy, tensors(2, 2), hint=TilingHint(**fields))


def fail(*args, **kwargs):
    raise ZeroDivisionError("planted")


def emit_broken_source(monkeypatch):
    write = Writer.write

    def broken(self):
        written = write(self)

        return dataclasses.replace(
            written, definition=written.definition.replace("tl.store(", "undefined(")
        )

    monkeypatch.setattr(Writer, "write", broken)


FAULTS = {
    "reader": lambda monkeypatch: monkeypatch.setattr(planner, "read_kernel", fail),
    "pass": lambda monkeypatch: monkeypatch.setattr(Divisible, "apply", fail),
    "source": emit_broken_source,
}


def increment(x, y):
    y = x + 1


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_warns_once_and_runs_stock(monkeypatch, fault):
    monkeypatch.delenv("NINETOOTHED_SPEC")
    FAULTS[fault](monkeypatch)

    with pytest.warns(SpecializationWarning) as caught:
        kernel = ninetoothed_spec.make(tiled(4), increment, tensors(1, 1))

        for size in (8, 8, 12):
            x = tensor([0] * size)
            kernel(x, x)

            assert x.tolist() == [1] * size

    assert sum(w.category is SpecializationWarning for w in caught) == 1
    assert not explain(kernel, x, x).hit


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_raises_when_strict(monkeypatch, fault):
    FAULTS[fault](monkeypatch)

    with pytest.raises(Exception, match=r"planted|undefined"):
        is_specialized(new_kernel(ninetoothed_spec.make))


def misspelled(x, y):
    y = ntl.no_such_function(x)


def test_the_applications_own_error_is_no_fault(monkeypatch):
    monkeypatch.delenv("NINETOOTHED_SPEC")
    kernel = ninetoothed_spec.make(tiled(4), misspelled, tensors(1, 1))

    with warnings.catch_warnings(), pytest.raises(Exception, match="no_such_function"):
        warnings.simplefilter("error", SpecializationWarning)
        kernel(counting(4), strided((4,)))


def test_another_compiler_under_the_same_version_is_left_alone(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: n == "ninetoothed.compiler" or find_spec(n, *a)
    )
    stock_support.is_supported.cache_clear()

    try:
        with pytest.warns(SpecializationWarning, match="ninetoothed.compiler") as caught:
            ninetoothed_spec.enable()
            kernel = new_kernel(ninetoothed_spec.make)
    finally:
        stock_support.is_supported.cache_clear()

    assert len(caught) == 1 and not explain(kernel, meta(8), meta(8)).hit


def test_importing_loads_neither_triton_nor_torch(tmp_path):
    script = """
        import sys, ninetoothed_spec, ninetoothed_spec.arith.simplifier
        print(callable(ninetoothed_spec.metrics.measure), {"torch", "triton"} & set(sys.modules))
    """

    assert run_script(tmp_path, script).strip() == "True set()"


def test_without_a_gpu_or_the_interpreter_a_launch_says_what_to_do(tmp_path):
    script = """
        import ninetoothed_spec, torch
        from kernels import copy, tensors

        def arrangement(x, y):
            return x.tile((4,)), y.tile((4,))

        kernel = ninetoothed_spec.make(arrangement, copy, tensors(1, 1))

        try:
            kernel(torch.ones(4), torch.ones(4))
        except RuntimeError as error:
            print(error)
    """
    output = run_script(tmp_path, script, TRITON_INTERPRET=None, CUDA_VISIBLE_DEVICES="")

    assert "TRITON_INTERPRET=1" in output
