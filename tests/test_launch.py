"""The direct launch, and CUDA graphs."""

import concurrent.futures
import json
import weakref

import pytest
import torch
import triton
from kernels import add, copy, tensors
from ninetoothed import Symbol, Tensor, block_size
from support import DEVICE, counting, flat, run_script, tiled
from triton._C.libtriton import native_specialize_impl
from triton.backends.compiler import BaseBackend

from ninetoothed_spec import explain, make
from ninetoothed_spec.operators import matmul
from ninetoothed_spec.runtime.layout import scalar_class
from ninetoothed_spec.tally import TALLY


def scale(x, y, factor):
    y = x * factor


def test_scalars_of_one_class_are_alike_to_triton():
    edges = (0, 1, 16, 2**31, 2**32, 2**63)
    numbers = [sign * edge + step for edge in edges for sign in (1, -1) for step in (-16, -1, 0, 1)]
    seen = {}

    for value in [*(n for n in numbers if n >= -(2**63)), True, False, 1.0, 16.0, 0.5, None]:
        theirs = native_specialize_impl(BaseBackend, value, False, True, True)

        assert seen.setdefault((type(value), scalar_class(value)), theirs) == theirs


RECORDING = """
import json

import torch
import triton
from kernels import copy, tensors
from ninetoothed import Symbol
from support import flat, meta, tiled
from test_launch import scale

import ninetoothed_spec
from ninetoothed_spec.stock.cpu import AbsentDevice

state = {"device": 0, "stream": 0}
launches, binds = [], []


class Recorder:
    def launcher_cls(self, source, metadata):
        def launch(x, y, z, stream, function, packed, info, enter, leave, *args):
            enter and enter(info)
            args = [a.data_ptr() if hasattr(a, "data_ptr") else repr(a) for a in args]
            launches.append([x, stream, function, [str(a) for a in args]])

        return launch

    def load_binary(self, name, binary, shared, device):
        return object(), f"{hash(binary)} on {device}", 0, 0, 1024

    def unload_module(self, module): ...

    def get_current_device(self):
        return state["device"]

    def get_current_stream(self, device):
        return state["stream"]

    def __getattr__(self, name):
        return self if name == "utils" else getattr(AbsentDevice(), name)


class Addressed(torch.Tensor):
    \"\"\"A transposed meta tensor that claims an address.\"\"\"

    is_meta = False

    def __new__(cls, address):
        tensor = meta(8, 8).T.as_subclass(cls)
        tensor.data_ptr = lambda: address

        return tensor


triton.runtime.driver.set_active(Recorder())
run = triton.runtime.JITFunction.run
triton.runtime.JITFunction.run = lambda *a, **k: binds.append(k["warmup"]) or run(*a, **k)
kernel = ninetoothed_spec.make(tiled(Symbol("B", constexpr=True)), scale, tensors(1, 1, 0))
x, results = meta(4096), {}


def call(name, x=x[:100], y=x[1024:1124], factor=2, B=32):
    \"\"\"Twice as it comes, then through Triton.\"\"\"
    binds.clear()
    kernel(x, y, factor, B=B)
    is_known = not binds
    binds.clear()
    kernel(x, y, factor, B=B)
    is_direct = not binds
    plan, _ = kernel.preview((x, y, factor), {"B": B})
    plan.run(kernel._binder.bind((x, y, factor), {"B": B}).values)
    results[name] = [is_known, is_direct, launches[-3] == launches[-2] == launches[-1]]


call("first")
call("addresses", x[64:164], x[2048:2148])
call("value", factor=3)
state["stream"] = 7
call("stream")
call("alignment", x[1:101])
call("stride", x[:200:2])
call("size", x[:99], x[:99])
call("dtype", meta(100).float())
call("symbol", B=64)

for factor in (1, 1.0, True, 16, 2**31):
    call(repr(factor), factor=factor)

reordered = ninetoothed_spec.make(flat(32), copy, tensors(2, 2))
results["overlap"] = []
ninetoothed_spec.runtime.handle.CALLS_BEFORE_CONSTANTS = 0

for first in (64, 16):
    reordered._plans.clear(), reordered._direct.clear()

    for shift in (first, 64, 16, 0, -48, -64, first):
        binds.clear()
        reordered(*(Addressed(4096 + 2 * n) for n in (0, shift)))
        results["overlap"].append([shift, launches[-1][2], not binds])

state["device"] = 1
call("device")
state["device"] = 0

hooked = []
triton.knobs.runtime.launch_enter_hook.add(hooked.append)
call("hook")
triton.knobs.runtime.launch_enter_hook.remove(hooked.append)
kernel._kernel.add_pre_run_hook(lambda *args, **kwargs: hooked.append(args))
call("pre-run hook")
kernel._kernel.pre_run_hooks.clear()
triton.knobs.runtime.debug = True
call("debug")
call("new under debug", x[:98], x[:98])
triton.knobs.runtime.debug = False
call("after debug", x[:98], x[:98])
call("plain again")
print(json.dumps([results, len(hooked)]))
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Real compiled kernels, launched into a list. For each call: known, direct, right."""
    folder = tmp_path_factory.mktemp("launch")

    return json.loads(run_script(folder, RECORDING, TRITON_INTERPRET=None, CUDA_VISIBLE_DEVICES=""))


def test_a_known_layout_skips_triton_and_passes_the_same(recorded):
    results, _ = recorded

    for name in ("addresses", "value", "stream", "plain again"):
        assert results[name] == [True, True, True], name


def test_whatever_triton_specializes_on_is_a_new_layout(recorded):
    results, _ = recorded
    tensors = ("first", "alignment", "stride", "size", "dtype", "device", "after debug")

    for name in (*tensors, "symbol", "1", "1.0", "True", "16", str(2**31)):
        assert results[name] == [False, True, True], name


def test_a_direct_launch_notices_an_overlap(recorded):
    calls = recorded[0]["overlap"]
    apart, overlapping = (
        {k for shift, k, _ in calls if (shift in (16, -48)) == is_so} for is_so in (0, 1)
    )

    assert len(apart) == 1 and apart.isdisjoint(overlapping)
    # Only the first call that takes each of the two kernels goes through Triton.
    assert [is_direct for *_, is_direct in calls] == [0, 1, 0, 1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1]


def test_hooks_and_debug_mode_take_tritons_path(recorded):
    results, hook_calls = recorded

    for name in ("hook", "pre-run hook", "debug", "new under debug"):
        assert results[name] == [False, False, True], name

    assert hook_calls == 6


@pytest.mark.parametrize("size", [8, block_size(32, 64)])
def test_no_tensor_is_kept(size):
    kernel = make(tiled(size), copy, tensors(1, 1))

    for _ in range(2):
        x = torch.rand(40, device=DEVICE)
        kernel(x, x)
        reference = weakref.ref(x)
        del x

        assert reference() is None


@pytest.mark.gpu
def test_scalars_and_alignments_in_a_row():
    kernel = make(tiled(1024), scale, tensors(1, 1, 0))
    buffer = torch.arange(4100, device=DEVICE)

    for factor in (1, 2, 16, 17, 1, 2**31, 3, True, 0.5, 1.0, -(2**33)) * 2:
        for start in (0, 1, 2):
            x, y = buffer[start : start + 4096], torch.empty(4096, device=DEVICE).double()
            kernel(x, y, factor)

            assert torch.equal(y, x.double() * factor)


@pytest.mark.gpu
def test_the_current_stream_of_each_thread_is_used():
    kernel = make(tiled(256), add, tensors(1, 1, 1))

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(1000, device=DEVICE)

            for _ in range(5):
                torch.cuda._sleep(1_000_000)
                kernel(x, torch.full_like(x, number), x)

            return x.unique().tolist()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[5 * number] for number in range(8)]


@pytest.mark.gpu
def test_a_pageable_tensor_is_refused_after_a_pinned_one():
    kernel, y = make(tiled(4), copy, tensors(1, 1)), torch.zeros(8, device=DEVICE)
    pinned = torch.ones(8).pin_memory()

    for _ in range(2):
        kernel(pinned, y)

    with pytest.raises(ValueError, match=r"CPU|cpu"):
        kernel(torch.ones(8), y)

    assert y.tolist() == [1] * 8


@pytest.mark.gpu
@pytest.mark.parametrize("warm_size", [5000, 4999, 7, None])
def test_a_graph_captures_and_replays(warm_size):
    """The layout, its class, the kernel, or nothing has been seen before."""
    kernel = make(flat(block_size()), add, tensors(1, 1, 1))
    x, z = torch.zeros(5000, device=DEVICE), torch.ones(5000, device=DEVICE)

    if warm_size is not None:
        kernel(x[:warm_size], z[:warm_size], torch.empty(warm_size, device=DEVICE))

    graph, tunings = torch.cuda.CUDAGraph(), TALLY["tunings"]

    with torch.cuda.graph(graph):
        kernel(x, z, x)

    for value in (1, 10):
        z.fill_(value)
        graph.replay()

    assert x.unique().tolist() == [11] and TALLY["tunings"] == tunings

    kernel(x, z, x)

    assert x.unique().tolist() == [21]
    assert TALLY["tunings"] == tunings + (warm_size in (7, None))


@pytest.mark.gpu
def test_a_cold_matmul_is_captured():
    a, b = (torch.randn(512, 512, dtype=torch.float16, device=DEVICE) for _ in "ab")
    launch = matmul.prepare(a, b)
    kernel, graph = launch.build(make, *launch.build_args), torch.cuda.CUDAGraph()

    with torch.cuda.graph(graph):
        kernel(*launch.args)

    graph.replay()

    assert matmul.error(launch.output, a, b) < 2e-3
    assert explain(kernel, *launch.args).remarks[-1].pass_name == "tuning"


@pytest.mark.parametrize("name", ["type", "self"])
def test_a_symbol_may_have_any_name(name):
    x, y = torch.rand(9, device=DEVICE), torch.empty(9, device=DEVICE)
    make(tiled(Symbol(name, constexpr=True)), copy, tensors(1, 1))(x, y, **{name: 4})

    assert torch.equal(x, y)


def test_a_reinterpreted_tensor_runs_as_in_stock():
    x, y = torch.ones(4, device=DEVICE), torch.zeros(4, dtype=torch.int32, device=DEVICE)
    kernel = make(tiled(4), copy, [Tensor(shape=(4,)) for _ in "xy"])
    kernel(triton.reinterpret(x, triton.language.int32), y)

    assert torch.equal(y, x.view(torch.int32))


def affine(x, y, factors):
    slope, intercept = factors
    y = x * slope + intercept


@pytest.mark.interpreter
def test_a_constant_without_a_hash_runs_as_in_stock():
    x, y = torch.ones(4), torch.zeros(4)
    make(tiled(4), affine, [*tensors(1, 1), Tensor(0, constexpr=True)])(x, y, [2, 3])

    assert y.tolist() == [5] * 4


def double_in_place(x):
    x = x * 2


def test_the_rows_of_a_matrix_do_not_share_an_aligned_layout():
    kernel = make(tiled(1024), double_in_place, tensors(1))
    x = counting(4, 4097)
    expected = x * 2

    for row in x:
        kernel(row)

    assert torch.equal(x, expected)
    assert kernel.describe((x[0],), {})[0] != kernel.describe((x[1],), {})[0]
