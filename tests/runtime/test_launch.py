"""The direct launch, and CUDA graphs."""

import concurrent.futures
import gc
import weakref

import pytest
import torch
import triton
from aot_support import needs_compiler, run_on_stand_in
from kernels import add, copy, tensors
from ninetoothed import Symbol, Tensor, block_size
from pass_support import fired, product_pair
from support import DEVICE, counting, flat, tiled
from triton._C.libtriton import native_specialize_impl
from triton.backends.compiler import BaseBackend

from ninetoothed_spec import explain, make
from ninetoothed_spec.operators import matmul
from ninetoothed_spec.runtime.layout import layout_of, specialization
from ninetoothed_spec.tally import TALLY


def scale(x, y, factor):
    y = x * factor


def test_scalars_of_one_class_are_alike_to_triton():
    edges = (0, 1, 16, 2**31, 2**32, 2**63)
    numbers = [sign * edge + step for edge in edges for sign in (1, -1) for step in (-16, -1, 0, 1)]
    seen = {}

    for value in [*(n for n in numbers if n >= -(2**63)), True, False, 1.0, 16.0, 0.5, None]:
        theirs = native_specialize_impl(BaseBackend, value, False, True, True)

        assert seen.setdefault((type(value), specialization(value)), theirs) == theirs


RECORDING = """
import json

import torch
import triton
from fuzz.compare import treated_as
from kernels import copy, tensors
from ninetoothed import Symbol
from pass_support import product_pair
from stand_in import StandIn
from support import flat, tiled
from test_launch import scale

import ninetoothed_spec
from ninetoothed_spec.runtime import selection

gpu = StandIn()
kernel = ninetoothed_spec.make(tiled(Symbol("B", constexpr=True)), scale, tensors(1, 1, 0))
x, results = torch.empty(4096, dtype=torch.float16), {}


class Subclass(torch.Tensor): ...


def call(name, x=x[:100], y=x[1024:1124], factor=2, B=32):
    \"""Whether C knew the layout, knew it the second time, and passes what Triton would.\"""
    ours = [gpu.launches_of(kernel, x, y, factor, B=B) for _ in range(2)]
    bound, _ = kernel.runner.preview((x, y, factor), {"B": B})
    theirs = gpu.through_triton(bound, kernel.runner.check((x, y, factor), {"B": B}))
    results[name] = [ours[0].was_known, ours[1].was_known, ours[0].last == ours[1].last == theirs]


call("first")
call("addresses", x[64:164], x[2048:2148])
call("value", factor=3)
call("parameter", torch.nn.Parameter(x[:100]))
gpu.stream = 7
call("stream")
call("alignment", x[1:101])
call("stride", x[:200:2])
call("size", x[:99], x[128:227])
call("dtype", torch.empty(100))
call("symbol", B=64)
call("subclass", x[:100].as_subclass(Subclass))
call("subclass elsewhere", x[128:228].as_subclass(Subclass))
call("meta", torch.empty(100, device="meta"))

for factor in (1, 1.0, True, 16, 2**31, -(2**40)):
    call(repr(factor), factor=factor)

call("float", factor=0.1)
reordered = ninetoothed_spec.make(flat(32), copy, tensors(2, 2))
selection.CALLS_BEFORE_CONSTANTS = 0
results["overlap"] = []

for shift in (64, 16, 0, -48, -64, 16, 0):
    found = gpu.launches_of(reordered, *(x[1024 + n :][:64].view(8, 8).T for n in (0, shift)))
    results["overlap"].append([shift, found.last[0], found.was_known])

with treated_as("large"):
    product = product_pair().kernel
    factors = [torch.empty(shape) for shape in ((17, 35), (35, 19), (17, 19))]
    results["padded"] = [gpu.launches_of(product, *factors)[:2] for _ in range(2)]

gpu.device = 1
call("device")
gpu.device = 0
gpu.set("context", 0)
call("new thread")
gpu.set("launch_error", 719)

try:
    call("error")
except RuntimeError as error:
    results["error"] = str(error)

gpu.set("launch_error", 0)
hooked = []
triton.knobs.runtime.launch_enter_hook.add(hooked.append)
call("hook")
triton.knobs.runtime.launch_enter_hook.remove(hooked.append)
kernel._kernel.add_pre_run_hook(lambda *args, **kwargs: hooked.append(args))
call("pre-run hook")
kernel._kernel.pre_run_hooks.clear()
triton.knobs.runtime.debug = True
call("debug")
call("new under debug", x[:98], x[128:226])
triton.knobs.runtime.debug = False
call("after debug", x[:98], x[128:226])
call("plain again")
print(json.dumps([results, len(hooked)]))
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Real compiled kernels, launched into a stand-in for the driver."""
    return run_on_stand_in(tmp_path_factory.mktemp("launch"), RECORDING)


@needs_compiler
class TestTheLauncher:
    def test_a_known_layout_stays_in_c_and_passes_what_triton_would(self, recorded):
        alike = ("addresses", "value", "parameter", "stream", "subclass elsewhere", "float")

        for name in (*alike, str(-(2**40)), "new thread", "plain again"):
            assert recorded[0][name] == [True, True, True], name

    def test_whatever_triton_specializes_on_is_a_new_layout(self, recorded):
        tensors = ("first", "alignment", "stride", "size", "dtype", "device", "subclass", "meta")
        scalars = ("symbol", "1", "1.0", "True", "16", str(2**31))

        for name in (*tensors, *scalars, "after debug"):
            assert recorded[0][name] == [False, True, True], name

    def test_an_overlap_is_part_of_the_layout(self, recorded):
        calls = recorded[0]["overlap"]
        apart, overlapping = (
            {k for shift, k, _ in calls if (shift in (16, -48)) == is_so} for is_so in (0, 1)
        )

        assert len(apart) == 1 and apart.isdisjoint(overlapping)
        assert [was_known for *_, was_known in calls] == [0, 0, 0, 1, 1, 1, 1]

    def test_a_padded_product_is_three_launches_from_c(self, recorded):
        assert recorded[0]["padded"] == [[False, 3], [True, 3]]

    def test_the_drivers_error_is_raised(self, recorded):
        assert recorded[0]["error"] == "CUDA error 719 in a launch: planted"

    def test_hooks_and_debug_mode_take_tritons_path(self, recorded):
        results, hook_calls = recorded

        for name in ("hook", "pre-run hook", "debug", "new under debug"):
            assert results[name] == [False, False, True], name

        assert hook_calls == 6


@pytest.mark.parametrize("size", [8, block_size(32, 64)])
def test_no_tensor_is_kept(size, request):
    """Not even in a cycle, which would hold its memory until the collector runs."""
    kernel = make(tiled(size), copy, tensors(1, 1))
    request.addfinalizer(gc.enable)
    gc.disable()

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
    assert len({layout_of(kernel.runner.check((row,), {})) for row in x[:2]}) == 2


@pytest.mark.gpu
@pytest.mark.usefixtures("large")
def test_buffers_belong_to_their_thread_stream_and_graph():
    kernel = product_pair().kernel

    def factors(value):
        shapes = ((170, 35), (35, 190), (170, 190))

        return [torch.full(shape, float(value), device=DEVICE) for shape in shapes]

    def work(number):
        with torch.cuda.stream(torch.cuda.Stream()):
            calls = [factors(number + step) for step in range(20)]

            for args in calls:
                torch.cuda._sleep(100_000)
                kernel(*args)

            return all((c == 35 * (number + i) ** 2).all() for i, (_, _, c) in enumerate(calls))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))

    graph, args = torch.cuda.CUDAGraph(), factors(0)

    with torch.cuda.graph(graph):
        kernel(*args)

    for value in (2, 3):
        args[0].fill_(value), args[1].fill_(1)
        kernel(*factors(9))
        graph.replay()

        assert args[2].unique().tolist() == [35 * value]

    assert kernel.runner.launch_known(tuple(args), {}) and "padding" in fired(
        explain(kernel, *args)
    )
