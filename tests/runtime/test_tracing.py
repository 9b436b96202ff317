"""Kernels inside ``torch.compile``."""

import concurrent.futures
import enum
import gc
import io

import ninetoothed.language as ntl
import pytest
import torch
import triton.language as tl
from kernels import add, tensors
from ninetoothed import Symbol, Tensor, block_size
from support import DEVICE, flat, tiled

from ninetoothed_spec import make

# Inductor needs seconds of a C++ compiler for each graph on the CPU.
BACKEND = "inductor" if DEVICE == "cuda" else "aot_eager"


def compiled(function, backend=BACKEND, **options):
    torch.compiler.reset()

    return torch.compile(function, fullgraph=True, backend=backend, **options)


def rand(*shape):
    return torch.rand(shape, device=DEVICE)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_an_output_that_the_graph_allocates(backend):
    kernel = make(flat(block_size(32, 64)), add, tensors(2, 2, 2))

    def function(x, z):
        y = torch.empty_like(x)
        kernel(x * 2, z.T, y)

        return y + 1

    x, z = rand(5, 7), rand(7, 5)
    torch.testing.assert_close(compiled(function, backend)(x, z), x * 2 + z.T + 1)


def test_an_argument_is_mutated_in_order_and_only_where_it_is_written():
    kernel = make(tiled(4), add, tensors(1, 1, 1))

    def function(x, y):
        before = y.clone()
        kernel(x, y[1:7], y[1:7])

        return before, y * 2

    x, y = rand(6), rand(9)
    expected = y.clone()
    wanted = function(x, expected)
    version = x._version
    torch.testing.assert_close((compiled(function)(x, y), y), (wanted, expected))

    assert x._version == version and not torch.equal(wanted[0], y)


def store_then_reload(x, y, z):
    y = x + 1
    z = x


@pytest.mark.parametrize("view", [lambda t: t, lambda t: t.view(2)])
def test_aliases_stay_aliases(view):
    kernel = make(tiled(2), store_then_reload, tensors(1, 1, 1))

    def function(x):
        x, z = x.clone(), torch.empty_like(x)
        kernel(view(x), x, z)

        return z

    assert compiled(function)(torch.tensor([1.0, 2.0], device=DEVICE)).tolist() == [2, 3]


def add_into_first(y, x, z):
    y = x + z


def in_place(kernel, x):
    y = x * 2
    kernel(y, y, x)

    return y + 1


def in_halves(kernel, x):
    y = x * 2
    kernel(y[:4], y[:4], y[4:])

    return y + 1


def into_a_slice_of_the_argument(kernel, x):
    kernel(x[2:6], x[:4] * 2, x[4:] * 3)

    return x + 1


def through_detached_aliases(kernel, x):
    y = x * 2
    kernel(y.detach()[:4], y[:4], y.detach()[4:])

    return y + 1


@pytest.mark.parametrize(
    "function", [in_place, in_halves, into_a_slice_of_the_argument, through_detached_aliases]
)
@pytest.mark.parametrize(
    "argument",
    [lambda: rand(8), lambda: rand(3, 8)[1], lambda: torch.nn.Parameter(rand(8))],
    ids=["plain", "offset", "parameter"],
)
@torch.no_grad()
def test_no_write_is_lost_or_misplaced(function, argument):
    kernel, outcomes = make(tiled(4), add_into_first, tensors(1, 1, 1)), []
    # Only Inductor loses a write to a tensor that is passed twice.
    backend = "inductor" if function is in_place else BACKEND

    for run in (function, compiled(function, backend)):
        torch.manual_seed(0)
        outcomes.append((run(kernel, x := argument()), x))

    torch.testing.assert_close(*outcomes)


def test_aliases_with_no_common_tensor_are_refused():
    kernel = make(tiled(2), store_then_reload, tensors(1, 1, 1))

    def function(x):
        y = torch.zeros(4, device=DEVICE)
        kernel(x, y[:2].detach(), y[2:].detach())

        return y

    with pytest.raises(Exception, match="plain views of one tensor"):
        compiled(function)(rand(2))


def cast(x, y, dtype):
    y = ntl.cast(x, dtype)


def new_cast():
    return make(tiled(4), cast, [*tensors(1, 1), Tensor(0, constexpr=True)])


def test_an_argument_that_no_graph_can_hold_breaks_the_graph():
    kernel = new_cast()

    def function(x):
        y = torch.empty_like(x)
        kernel(x * 9, y, tl.int32)

        return y + 1

    x = rand(4)
    torch.compiler.reset()

    assert torch.equal(torch.compile(function, backend=BACKEND)(x), (x * 9).floor() + 1)


def test_a_call_is_eager_while_another_thread_compiles():
    kernel, x = new_cast(), rand(4) * 9

    def backend(graph, inputs):
        with concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(kernel, x, x, tl.int32).result()

        return graph

    compiled(lambda a: a + 1, backend)(rand(2))

    assert torch.equal(x, x.floor())


class Sign(enum.IntEnum):
    PLUS = 1
    MINUS = -1


def affine(x, y, scale, shift, sign, mode, flag):
    if mode == "it's on":
        y = (x * scale + shift) * sign + ntl.cast(flag, ntl.float32)


def test_scalars_keywords_and_dynamic_shapes():
    declared = [*tensors(1, 1, 0, 0), *(Tensor(0, constexpr=True) for _ in range(3))]
    kernel = make(tiled(Symbol("B", constexpr=True)), affine, declared)

    def function(x, scale):
        y = torch.empty_like(x)
        kernel(x, y, scale, x.shape[0], Sign.MINUS, "it's on", True, B=8)

        return y

    run = compiled(function, dynamic=True)

    for size, scale in ((5, 0.5), (19, 0.25), (33, 3.0)):
        x = rand(size)
        torch.testing.assert_close(run(x, scale), 1 - (x * scale + size))


def test_two_kernels_through_one_compiled_function():
    def function(kernel, x):
        y, z = torch.zeros_like(x), torch.zeros_like(x)
        kernel(x, y, z)

        return z

    run, x = compiled(function), rand(6)

    assert torch.equal(run(make(tiled(2), store_then_reload, tensors(1, 1, 1)), x), x)

    gc.collect()

    assert torch.equal(run(make(tiled(2), add, tensors(1, 1, 1)), x * 3), x * 3)


def test_a_module_with_a_parameter():
    class Shift(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = torch.nn.Parameter(rand(4))
            self.kernel = make(flat(8), add, tensors(2, 2, 2))

        def forward(self, x):
            y = torch.empty_like(x)
            self.kernel(x, self.bias.expand_as(x), y)

            return y

    module, x = Shift(), rand(3, 4)
    torch.testing.assert_close(compiled(module)(x), x + module.bias.detach())
    torch.export.save(torch.export.export(module, (x,)), saved := io.BytesIO())
    # Any kernel that is made in the same way serves a saved graph.
    module.kernel = Shift().kernel
    gc.collect()
    torch.testing.assert_close(torch.export.load(saved).module()(x), module(x))


def test_a_bad_call_is_named():
    kernel = make(tiled(4), add, tensors(1, 1, 1))

    with pytest.raises(Exception, match=r"add\(x, z, y\)"):
        compiled(lambda x: kernel(x, x))(rand(4))


@pytest.mark.gpu
def test_inductors_cuda_graphs():
    kernel = make(tiled(block_size(32, 128)), add, tensors(1, 1, 1))

    def function(x):
        y = torch.empty_like(x)
        kernel(x, x.sin(), y)

        return y

    run = compiled(function, mode="reduce-overhead")

    for _ in range(4):
        x = rand(1000)
        torch.testing.assert_close(run(x), x + x.sin())
