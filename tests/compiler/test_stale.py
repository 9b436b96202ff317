"""Nothing that was made for another kernel, constant or setting is taken for this one."""

import ninetoothed
import pytest
import torch
from aot_support import needs_compiler, run_on_stand_in
from kernels import copy, tensors
from ninetoothed import Tensor, block_size
from support import application_of, counting, forget_kernels, strided, tiled

import ninetoothed_spec
from ninetoothed_spec import make


def new_process(monkeypatch):
    """No kernel is alive, and generated names count from the same numbers again."""
    forget_kernels()
    monkeypatch.setattr(Tensor, "num_instances", 5000)
    monkeypatch.setattr(block_size, "_num_block_sizes", 5000)


def write_block_size(x, y):
    y = x * 0 + x.shape[0]


def test_a_stored_layout_keeps_to_a_bound_that_was_lowered(monkeypatch, clock):
    """NineToothed samples 32 and 64 under both bounds, so text and digest are the same."""
    clock(lambda schedule: 1 / schedule.block_sizes[0][1])

    def block_size_under(bound):
        new_process(monkeypatch)
        arrangement = tiled(block_size(32, bound))
        kernel = make(arrangement, write_block_size, tensors(1, 1), num_warps=4, max_num_configs=2)
        kernel(counting(256), y := strided((256,)))

        return y[0].item()

    assert block_size_under(128) == 128
    assert block_size_under(64) <= 64


def test_a_traced_kernel_keeps_to_its_own_bound(clock):
    clock(lambda schedule: 1 / schedule.block_sizes[0][1])
    kernels = {
        bound: make(
            tiled(block_size(32, bound)), write_block_size, tensors(1, 1), max_num_configs=2
        )
        for bound in (128, 64)
    }
    found = {}

    for bound, kernel in kernels.items():
        torch.compiler.reset()
        traced = torch.compile(lambda x, y, k=kernel: k(x, y), backend="eager", fullgraph=True)
        traced(counting(256), y := strided((256,)))
        found[bound] = y[0].item()

    assert found == {128: 128, 64: 64}


HELPERS = """
@triton.jit
def double(x):
    return x * 2

@triton.jit
def increment(x):
    return x + 1
"""


@pytest.mark.interpreter
def test_a_stored_program_calls_the_helper_that_a_name_now_stands_for(tmp_path, monkeypatch):
    def result(binding):
        new_process(monkeypatch)
        before = f"{HELPERS}\nfirst, second = {binding}\n"
        application = application_of(tmp_path, "x, y", "y = second(first(x))", before=before)
        make(tiled(4), application, tensors(1, 1))(counting(4), y := strided((4,)))

        return y.tolist()

    assert result("double, increment") == [3, 5, 7, 9]
    assert result("increment, double") == [4, 6, 8, 10]


@pytest.mark.interpreter
def test_a_kernel_that_is_made_again_sees_its_helpers_new_global(tmp_path):
    before = "@triton.jit\ndef scaled(x):\n    return x * FACTOR\n"
    application = application_of(tmp_path, "x, y", "y = scaled(x)", before=before)
    kernels, found = [], []

    for factor in (2, 3):
        application.__globals__["FACTOR"] = factor
        kernels.append(make(tiled(4), application, tensors(1, 1)))
        kernels[-1](counting(4), y := strided((4,)))
        found.append(y[0].item())

    assert found == [2, 3]


def test_an_equal_kernel_takes_its_own_tensors_names_as_keywords():
    kernels = []

    for maker in (ninetoothed.make, make, make):
        first, second = tensors(1, 1)
        kernels.append(maker(tiled(4), copy, (first, second)))
        names = map(ninetoothed.naming.remove_prefixes, (first.name, second.name))
        x, y = counting(4), strided((4,))
        kernels[-1](**dict(zip(names, (x, y))))

        assert torch.equal(x, y)


def test_warming_up_after_clearing_saves_the_kernel_too(tmp_path):
    kept = make(tiled(4), copy, tensors(1, 1))
    ninetoothed_spec.clear_cache()
    make(tiled(4), copy, tensors(1, 1))(counting(4), strided((4,)))

    assert kept and ninetoothed_spec.save_cache(tmp_path / "warm.zip")["kernel"] == 1


ON_A_STAND_IN = """
import ctypes, json

import torch
import triton
from kernels import tensors
from ninetoothed import Tensor
from pass_support import product_pair
from stand_in import StandIn
from support import forget_kernels, tiled

import ninetoothed_spec

gpu, results = StandIn(), {}


def code_of(kernel, *args):
    kernel(*args)

    return gpu.get("last_image", ctypes.c_void_p).value


def scale(x, y, factor):
    y = x * factor


@triton.jit
def first_of(values):
    return values[0]


def scale_by_first(x, y, factors):
    y = x * first_of(factors)


def with_constant(application):
    # As in a new process, whose generated names count from the same numbers.
    forget_kernels()
    Tensor.num_instances = 5000
    declared = [*tensors(1, 1), Tensor(0, constexpr=True)]

    return ninetoothed_spec.make(tiled(32), application, declared, hint=DIVISIBLE)


# These break the hint, so stock's kernel runs.
DIVISIBLE = ninetoothed_spec.TilingHint(has_divisible_tiles=True)
x, y = (torch.empty(60, dtype=torch.int32) for _ in range(2))

for application, integer, real in ((scale, 3, 3.0), (scale_by_first, (3,), (3.0,))):
    ninetoothed_spec.clear_cache()
    found = results[application.__name__] = {}
    found["right"] = code_of(with_constant(application), x, y, real)
    ninetoothed_spec.clear_cache()
    kernel = with_constant(application)
    found["integer"] = code_of(kernel, x, y, integer)
    found["after it"] = code_of(kernel, x, y, real)
    found["later process"] = code_of(with_constant(application), x, y, real)

factors = [torch.empty(32, 32) for _ in range(3)]
first = product_pair().kernel
results["tf32"] = code_of(first, *factors)
triton.knobs.language.fp32_default = "ieee"
results["made again"] = code_of(product_pair().kernel, *factors)
forget_kernels()
results["ieee"] = code_of(product_pair().kernel, *factors)
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def codes(tmp_path_factory):
    """The checksum of the cubin that each call launched."""
    return run_on_stand_in(tmp_path_factory.mktemp("stale"), ON_A_STAND_IN)


@needs_compiler
def test_a_kernel_that_is_made_again_follows_tritons_settings(codes):
    assert codes["tf32"] != codes["ieee"]
    assert codes["made again"] == codes["ieee"]


@needs_compiler
@pytest.mark.parametrize("application", ["scale", "scale_by_first"])
def test_equal_constants_of_two_types_take_their_own_code(codes, application):
    """``3`` and ``3.0`` are one key to Triton, and in a tuple to the C launcher too."""
    found = codes[application]

    assert found["integer"] != found["right"]
    assert found["after it"] == found["right"]


@needs_compiler
def test_the_code_for_an_integer_is_not_stored_as_that_for_a_float(codes):
    """A process of stock that passes only ``3.0`` is right, whatever ran before it."""
    assert codes["scale"]["later process"] == codes["scale"]["right"]
