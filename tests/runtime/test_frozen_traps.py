"""Calls on which a frozen kernel, or what came with freezing, is easily wrong."""

import concurrent.futures
import gc
import threading
import weakref

import numpy as np
import pytest
import support
import torch
import triton
from kernels import copy, copy_into_first, tensors, tiles_of
from ninetoothed import Tensor, block_size
from support import DEVICE, Pair, application_of, counting, meta, strided, tiled

from ninetoothed_spec import TilingHint, api, explain, freeze, make
from ninetoothed_spec.runtime import freezing, runner
from ninetoothed_spec.runtime.frozen import seen
from ninetoothed_spec.runtime.frozen.code import Code


@pytest.fixture(autouse=True)
def _only_its_own_kernels(monkeypatch):
    support.forget_kernels()
    own = weakref.WeakSet()

    for module in (runner, freezing, api):
        monkeypatch.setattr(module, "RUNNERS", own)

    # With all of the tests' modules in memory, each collection takes long.
    monkeypatch.setattr(gc, "collect", lambda: 0)


def new_copy():
    return make(tiled(16), copy, tensors(1, 1))


def assert_copies(kernel, length, *rest, dtype=torch.float32):
    kernel(x := counting(length).to(dtype), y := strided((length,)), *rest)
    assert torch.equal(x.float(), y)


def warm_up_without_running(kernel, *arguments):
    """For tensors of gigabytes."""
    call = kernel.runner.check(arguments, {})
    kernel.runner.dispatcher.seen.add(call, kernel.runner.planner.guess(call))


@pytest.mark.parametrize("hint", [None, TilingHint(index_width=64)])
def test_a_hash_of_offsets_from_data_wraps_after_a_wide_warm_up(tmp_path, hint):
    lines = ["j = ntl.minimum(k, 1)", "y = x[j].offsets() * 1103515245 // 65536"]
    pair = Pair(tiles_of(4), application_of(tmp_path, "x, y, k", *lines), tensors(1, 1, 0), hint)
    far, y = meta(2**31 + 64, dtype=torch.int8)[:: 2**28], strided((4,), dtype=torch.int64)
    warm_up_without_running(pair.kernel, far, y, 1)
    freeze(background=False)
    pair(strided((9,), (16,), dtype=torch.int8), y, 1)

    assert explain(pair.kernel, far, y, 1).hit


@pytest.mark.filterwarnings("ignore:overflow")
def test_an_index_that_wraps_only_in_a_longer_call_still_wraps(tmp_path):
    """The prover makes 0 of the index, so only the check on stock's numerator sees it wrap."""
    lines = [f"seed = x.shape[0] * {3 * 2**24}", "y = x[seed % 3]"]
    pair = Pair(tiles_of(4), application_of(tmp_path, "x, y", *lines), tensors(1, 1, other=0))
    pair(counting(36), strided((4,)))
    freeze(background=False)

    assert pair(counting(45), strided((4,))).hit
    assert not pair(counting(4 * 43 + 1), strided((4,))).hit


def test_a_tuned_kernel_that_cannot_be_rewritten_is_served():
    kernel = make(tiled(block_size(16, 32)), copy, tensors(1, 1), num_warps=1)
    kernel.runner.planner.variants = None
    assert_copies(kernel, 32)
    freeze(background=False)
    assert_copies(kernel, 45)


@pytest.mark.parametrize(("window", "step"), [(8, 8), (8, 3)])
def test_a_constexpr_size_may_be_shorter_than_its_window(window, step):
    def arrangement(y, x):
        return y.tile((window,)), x.tile((window,), strides=(step,))

    declared = [Tensor(1, other=5, shape_options={"constexpr": True}) for _ in range(2)]
    pair = Pair(arrangement, copy_into_first, declared)
    pair(strided((40,)), counting(40))
    freeze(background=False)

    for length in (0, 1, 4, 5, 7):
        pair(strided((16,)), counting(length))


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("first", "second"), [(np.int64(2), np.int64(3)), ("a", "b"), ((2, 0.5), (7, 1.5))]
)
def test_a_scalar_of_any_type_may_take_other_values(tmp_path, first, second):
    kernel = make(tiled(16), application_of(tmp_path, "x, y, k", "y = x"), tensors(1, 1, 0))
    assert_copies(kernel, 32, first)
    freeze(background=False)
    assert_copies(kernel, 21, second)


@pytest.mark.interpreter
def test_a_tensor_may_stand_for_an_unused_constant(tmp_path):
    declared, dummy = [*tensors(1, 1), Tensor(0, constexpr=True)], counting(3)
    kernel = make(tiled(16), application_of(tmp_path, "x, y, k", "y = x"), declared)
    assert_copies(kernel, 32, dummy)
    freeze(background=False)
    assert_copies(kernel, 21, dummy)


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """As a new process on a machine with an empty cache."""

    def restart(name):
        support.forget_kernels()
        runner.RUNNERS.clear()
        monkeypatch.setenv("NINETOOTHED_SPEC_CACHE_DIR", str(tmp_path / name))

    return restart


def test_archives_keep_each_typing_among_many_sizes(tmp_path, monkeypatch, restart):
    monkeypatch.setattr(seen, "_MAX_SAVED", 1)
    kernel, dtypes = new_copy(), (torch.float32, torch.float16, torch.int32)

    for length, dtype in ((4, dtypes[0]), (16, dtypes[0]), (16, dtypes[1])):
        assert_copies(kernel, length, dtype=dtype)

    api.save_cache(tmp_path / "first.zip")
    restart("second")
    assert_copies(new_copy(), 16, dtype=dtypes[2])
    api.save_cache(tmp_path / "second.zip")
    restart("server")
    api.load_cache(tmp_path / "first.zip")
    api.load_cache(tmp_path / "second.zip")
    freeze(background=False)

    for dtype in dtypes:
        assert_copies(new_copy(), 21, dtype=dtype)


def test_an_archive_serves_a_kernel_that_was_made_before_it_was_loaded(tmp_path, restart):
    def new_tuned():
        return make(tiled(block_size(16, 32)), copy, tensors(1, 1), num_warps=1)

    assert_copies(new_tuned(), 32)
    api.save_cache(tmp_path / "warm.zip")
    restart("server")
    kernel = new_tuned()
    api.load_cache(tmp_path / "warm.zip")
    freeze(background=False)
    assert_copies(kernel, 45)


def test_clearing_the_cache_keeps_the_warm_up():
    assert_copies(kernel := new_copy(), 32)
    api.clear_cache()
    freeze(background=False)
    assert_copies(kernel, 21)


def test_code_with_assertions_is_not_kept_for_other_processes():
    assert_copies(kernel := new_copy(), 32)
    (launch,) = kernel.runner.preview((counting(32), strided((32,))), {})[0].program.launches

    with triton.knobs.runtime.scope():
        triton.knobs.runtime.debug = True
        assert kernel.runner.planner.loader.entry_for(launch, ()) is None


def test_a_label_hides_nothing_from_the_interpreter():
    assert_copies(
        make(tiled(16), add_nothing, tensors(1, 1), kernel_name="interpreter_semantic"), 21
    )


def add_nothing(x, y):
    zero = 0
    y = x + zero


@pytest.mark.parametrize("is_jagged", [False, True])
def test_offsets_that_a_kernel_writes_through_another_view_are_read_again(is_jagged):
    def copy_rows(x, y, offsets):
        kernel = make(tiled(1, 4, 8), copy, [Tensor(3, jagged_dim=1) for _ in range(2)])
        kernel(*(torch.nested.nested_tensor_from_jagged(t, offsets) for t in (x, y)))

    old, new, whole = (
        torch.tensor(numbers, device=DEVICE) for numbers in ((0, 4, 8, 12), (0, 1, 1, 12), (0, 4))
    )
    x, y = counting(12, 8).clone(), torch.zeros(12, 8, device=DEVICE)
    copy_rows(x, y.clone(), old)

    if is_jagged:
        copy_rows(new[:, None], old[:, None], whole)
    else:
        new_copy()(new.view(torch.uint8), old.view(torch.uint8))

    copy_rows(x, y, old)

    assert torch.equal(x, y)


def test_two_programs_compile_at_once(monkeypatch):
    both = threading.Barrier(2, timeout=5)
    monkeypatch.setattr(Code, "_compile", lambda code: both.wait() + 1)
    assert_copies(kernel := new_copy(), 32)
    call = kernel.runner.check(arguments := (counting(32), strided((32,))), {})
    program, loader = kernel.runner.preview(arguments, {})[0].program, kernel.runner.planner.loader
    codes = [Code(loader, program, program.launches[0], call) for _ in range(2)]

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda code: code._compiled, codes)) == [1, 2]


@pytest.mark.interpreter
def test_a_process_without_a_gpu_loads_nothing_and_explains_cpu_tensors(monkeypatch):
    assert_copies(kernel := new_copy(), 32)
    freeze(background=False)
    monkeypatch.setitem(vars(kernel.stock), "is_interpreted", False)
    monkeypatch.setattr("ninetoothed_spec.runtime.frozen.code.has_device", lambda: False)
    monkeypatch.setattr(Code, "_compile", None)
    served, _ = kernel.runner.preview((counting(21), strided((21,))), {})
    served._codes[0].load(is_direct=False)

    assert served.program.hit


def test_a_constexpr_size_that_divides_an_unsigned_index_stays_a_constant(tmp_path):
    """Triton divides an unsigned value by a constant, but not by an int32."""

    def arrangement(x, y, k):
        return x.flatten().tile((4,)).tile((-1,)), y.tile((4,)), k

    application = application_of(tmp_path, "x, y, k", "j = ntl.cast(k, ntl.uint32)", "y = x[j]")
    declared = [Tensor(2, shape_options={"constexpr": True}), *tensors(1, 0)]
    pair = Pair(arrangement, application, declared)

    for shape in ((3, 5), (4, 7)):
        pair(counting(*shape), strided((4,)), 2)

    freeze(background=False)
    pair(counting(9, 7), strided((4,)), 2)
