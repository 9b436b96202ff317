"""Compiles for an H100 and reads the PTX. The interpreter would hide these faults."""

import json

import pytest
from support import run_script

SCRIPT = """
import json

import ninetoothed.language as ntl
import ninetoothed_spec
import offline
import triton
from kernels import add, copy, tensors, tiles_of
from ninetoothed import Tensor
from ninetoothed_spec import TilingHint
from ninetoothed_spec.operators import OPERATORS, linear
from ninetoothed_spec.compiler.source import define
from ninetoothed_spec.passes import copies
from support import flat, meta, tiled
from pass_support import centre, rows_of
from test_traps import reversed_tiles, shadowing

results = {}


def record(name, kernel, *args, **kwargs):
    hit = ninetoothed_spec.explain(kernel, *args, **kwargs).hit
    results[name] = offline.summary(offline.ptx_of(kernel, *args, **kwargs)) | {"hit": hit}


kernel = ninetoothed_spec.make(flat(2048), add, tensors(4, 4, 4))
x, odd, huge = meta(8, 16, 32, 64), meta(3, 5, 7, 111), meta(3, 1025, 1025, 1025)
record("divisible", kernel, x, x, x)
record("tail", kernel, odd, odd, odd)
record("bias", kernel, x, meta(64).expand_as(x), x)
record("slice", kernel, meta(8, 16, 32, 192)[..., 64:128], x, x)
record("huge", kernel, huge, huge, huge)

stock = ninetoothed_spec.make(flat(2048), add, tensors(4, 4, 4), hint=TilingHint())
record("stock", stock, x, x, x)
record("huge stock", stock, huge, huge, huge)

for name, hint in (("reversed", None), ("reversed wide", TilingHint(index_width=64))):
    loops = ninetoothed_spec.make(tiles_of(2), reversed_tiles, tensors(1, 1), hint=hint)
    record(name, loops, meta(6).float(), meta(2).float())

record("names", ninetoothed_spec.make(tiled(4), shadowing, tensors(1, 1)), meta(7), meta(7))
rows = [Tensor(2, shape_options=(None, {"constexpr": True})) for _ in range(2)]
record("literal", ninetoothed_spec.make(tiled(64, 16), copy, rows), *[meta(3, 2**25)] * 2)

for name, operator in OPERATORS.items():
    launch = operator.prepare(*(meta(*shape) for shape in operator.sample_shapes))
    record(name, launch.kernel(ninetoothed_spec.make), *launch.args, **launch.kwargs)

square, rows = meta(2048, 2048), meta(256, 8195)
kernel_2d = ninetoothed_spec.make(flat(1024), add, tensors(2, 2, 2))
record("transposed", kernel_2d, square, square.T, square)
record("columns", kernel_2d, square.T, square.T, square.T)

for name, inputs in {
    "rope": (meta(4, 512, 8, 128), meta(512, 64), meta(512, 64)),
    "softmax": (rows,),
    "matmul": (meta(2047, 2049), meta(2049, 2051)),
    "conv2d": (meta(8, 64, 56, 56), meta(64, 64, 3, 3)),
}.items():
    launch = OPERATORS[name].prepare(*inputs)
    record(f"large {name}", launch.kernel(ninetoothed_spec.make), *launch.args, **launch.kwargs)

long_rows = ninetoothed_spec.make(rows_of(1024), centre, tensors(2, 2), num_warps=1)
record("unaligned rows", long_rows.without("sweep", "batch", "unroll"), rows, rows)
copy = copies.copy_along("rows", 1, rows.shape, rows.stride())
padding = define(copies._source(copy), "copy_rows", {}).warmup(
    rows, rows, 256, 8195, 8208, 8256, 8195, grid=(1,)
)
results["padding stores vectors"] = "st.global.v4" in padding.asm["ptx"]

def up_to_a_length(input, other, output, length):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(ntl.minimum(input.shape[0], length)):
        accumulator += ntl.dot(input[k], other[k])

    output = accumulator


def with_a_scalar(*tensors):
    return *linear.arrangement(*tensors[:3]), tensors[3]


limited = ninetoothed_spec.make(with_a_scalar, up_to_a_length, tensors(2, 2, 2, 0), num_stages=3)
ptx = offline.ptx_of(limited, square, square, meta(2048, 2048), 2**40)
results["a 64-bit limit has boxes"] = "cp.async.bulk.tensor" in ptx
launch = OPERATORS["attention"].prepare(*[meta(1, 32, 4000, 128)] * 3, True)
record("causal attention", launch.kernel(ninetoothed_spec.make), *launch.args)
compiled = [offline.compiled(kernel, x, x, x)]
triton.runtime.driver.active.get_current_device = lambda: 1
triton.runtime.driver.active.get_current_stream = lambda device: 0
results["devices share"] = offline.compiled(kernel, x, x, x) is compiled[0]
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compilation")

    return json.loads(run_script(folder, SCRIPT, TRITON_INTERPRET=None, CUDA_VISIBLE_DEVICES=""))


def test_stock_divides_and_loads_scalars(compiled):
    assert compiled["stock"]["divisions"] > 0 and compiled["stock"]["vector_loads"] == 0


def test_a_divisible_add_has_only_vector_loads(compiled):
    assert compiled["divisible"] == {
        "divisions": 0,
        "vector_loads": 2,
        "scalar_loads": 0,
        "hit": True,
    }


@pytest.mark.parametrize("name", ["tail", "huge"])
def test_interior_tiles_use_vector_loads(compiled, name):
    assert (compiled[name]["divisions"], compiled[name]["vector_loads"]) == (0, 2)


@pytest.mark.parametrize("name", ["bias", "slice"])
def test_one_division_serves_a_whole_vector(compiled, name):
    assert (compiled[name]["divisions"], compiled[name]["scalar_loads"]) == (1, 0)


@pytest.mark.parametrize("name", ["reversed", "reversed wide"])
def test_a_reversed_loop_keeps_its_load(compiled, name):
    assert compiled[name]["scalar_loads"] + compiled[name]["vector_loads"] >= 3


@pytest.mark.parametrize("name", ["transposed", "columns", "large rope"])
def test_new_tiles_have_only_vector_loads(compiled, name):
    assert compiled[name]["scalar_loads"] == 0 < compiled[name]["vector_loads"]


def test_a_realigned_loop_has_vector_loads(compiled):
    assert compiled["unaligned rows"]["vector_loads"] > 0


def test_a_padded_product_loads_asynchronously(compiled):
    assert compiled["matmul"]["scalar_loads"] > 0
    assert compiled["large matmul"]["scalar_loads"] == 0 and compiled["padding stores vectors"]


def test_a_descriptor_takes_the_steps_of_a_loop_with_a_64_bit_limit(compiled):
    assert compiled["a 64-bit limit has boxes"]


def test_reciprocals_leave_no_division_in_the_loop(compiled):
    assert compiled["large conv2d"]["divisions"] * 4 <= compiled["conv2d"]["divisions"]


def test_all_else_compiles_specialized(compiled):
    misses = [
        name for name, result in compiled.items() if isinstance(result, dict) and not result["hit"]
    ]

    assert misses == ["stock", "huge stock", "literal"]


def test_two_devices_do_not_share_a_compiled_kernel(compiled):
    assert compiled["devices share"] is False
