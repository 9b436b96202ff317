"""Programs on which a rewrite of products went wrong, each with its right value."""

import json

import pytest
import torch
from fuzz.choices import limited_products
from ninetoothed import Tensor
from pass_support import fired, misses
from support import Pair, application_of, meta, run_script, strided

import ninetoothed_spec
from ninetoothed_spec.arith.formula import Evaluation
from ninetoothed_spec.passes.copies import copy_along, staging_of

START = "acc = ntl.zeros(y.shape, dtype=ntl.float32)"

STEP = "    acc += ntl.dot(x[i], z[i])"

PRODUCT = (START, "for i in range(x.shape[0]):", STEP)


@pytest.fixture
def small_gpu(large, regrouping):
    with limited_products(multiprocessors=2):
        yield


def product(view=lambda *tensors: tensors, tile=(16, 16, 16)):
    """:param view: Makes matrices of the first three tensors."""
    m, n, k = tile

    def arrangement(x, z, y, *others):
        x, z, y = view(x, z, y)
        y = y.tile((m, n))
        x = x.tile((m, k)).tile((1, -1)).expand((-1, y.shape[1]))
        z = z.tile((k, n)).tile((-1, 1)).expand((y.shape[0], -1))
        x.dtype, z.dtype = x.dtype.squeeze(0), z.dtype.squeeze(1)

        return x, z, y, *(other.tile((m, n)) if other.ndim else other for other in others)

    return arrangement


def pair_of(folder, lines, ranks=(2, 2, 2), **options):
    application = application_of(folder, "x, z, y", *lines)
    tensors = [Tensor(rank, other=0) for rank in ranks]

    return Pair(product(**options), application, tensors, num_warps=4, num_stages=2)


def numbers(*shape, strides=None):
    return strided(shape, strides, dtype=torch.float16).copy_(torch.randint(-2, 3, shape))


def times(x, z):
    return (x.float() @ z.float()).half()


@pytest.mark.interpreter
@pytest.mark.usefixtures("small_gpu")
@pytest.mark.parametrize(
    ("addend", "right"),
    [
        ("(acc.shape == [16, 16])", 1),
        ("(acc.shape[1:] == [16])", 1),
        ("acc.shape[0].value", 16),
        ("ntl.sum(ntl.full(acc.shape + [2], 1, ntl.float32), 2)", 2),
    ],
)
def test_a_shape_stays_a_list_of_constants(tmp_path, addend, right):
    x, z, y = numbers(32, 32), numbers(32, 32), numbers(32, 32)
    report = pair_of(tmp_path, (*PRODUCT, f"y = acc + {addend}"))(x, z, y)

    assert "descriptors" in fired(report) and torch.equal(y, times(x, z) + right)


@pytest.mark.usefixtures("small_gpu")
@pytest.mark.parametrize("limits", ["x.shape[0] - 3", "3, x.shape[0]"])
def test_a_loop_that_ends_before_its_start_is_not_joined(tmp_path, limits):
    pair = pair_of(tmp_path, (START, f"for i in range({limits}):", STEP, "y = acc"))
    y = numbers(32, 32)

    assert "persist" in fired(pair(numbers(32, 64), numbers(64, 32), y))
    assert "persist" not in fired(pair(numbers(32, 32), numbers(32, 32), y))
    assert not y.any()


@pytest.mark.usefixtures("small_gpu")
@pytest.mark.parametrize("name", ["scale", "range"])
def test_a_reordered_loop_does_not_call_a_local(tmp_path, name):
    def view(x, z, y):
        return x.flatten(start_dim=1), z.flatten(end_dim=2), y

    lines = (f"{name} = 3", START, "for i in ntl.range(x.shape[0]):", STEP, f"y = acc * {name}")
    x, z = numbers(2, 16, 24).transpose(0, 1), numbers(16, 2, 24).permute(1, 2, 0)
    report = pair_of(tmp_path, lines, (3, 3, 2), view=view)(x, z, y := numbers(16, 16))

    assert torch.equal(y, times(x.flatten(1), z.flatten(0, 1)) * 3)
    assert ("reorder" in fired(report)) == (name != "range")


def flat_rows(x, z, y):
    return x.flatten(end_dim=2), z, y.flatten(end_dim=2)


@pytest.mark.usefixtures("small_gpu")
def test_programs_over_flattened_rows_write_apart(tmp_path):
    x, z, y = numbers(3, 13, 32), numbers(32, 32), numbers(3, 13, 32)
    report = pair_of(tmp_path, (*PRODUCT, "y = acc"), (3, 2, 3), view=flat_rows)(x, z, y)

    assert {"bands", "persist"} <= set(fired(report)) and torch.equal(y, times(x, z))


@pytest.mark.interpreter
@pytest.mark.usefixtures("small_gpu")
@pytest.mark.parametrize("strides", [(0, 32, 1), (32, 32, 1), (13 * 16, 16, 1)])
def test_flattened_rows_that_overlap_keep_their_order(tmp_path, strides):
    x, z, y = numbers(3, 13, 32), numbers(32, 32), strided((3, 13, 32), strides)
    report = pair_of(tmp_path, (*PRODUCT, "y = acc"), (3, 2, 3), view=flat_rows)(x, z, y)

    assert {"bands", "persist"}.isdisjoint(fired(report))


@pytest.mark.usefixtures("small_gpu")
def test_tiles_that_a_loop_steps_over_are_not_copied(tmp_path):
    pair = pair_of(tmp_path, (START, "for i in range(0, x.shape[0], 2):", STEP, "y = acc"))
    x, z, y = numbers(16, 47), numbers(47, 16), numbers(16, 16)
    report, read = pair(x, z, y), [*range(16), *range(32, 47)]

    assert "padding" not in fired(report) and "reads only a part" in misses(report)
    assert torch.equal(y, times(x[:, read], z[read]))


def test_a_dim_of_one_element_hides_no_gap_from_a_copy(tmp_path):
    def view(x, z, y):
        return x.permute((0, 2, 3, 4, 1)).flatten(end_dim=4), z, y

    application = application_of(tmp_path, "x, z, y", *PRODUCT, "y = acc")
    kernel = ninetoothed_spec.make(product(view), application, [Tensor(n) for n in (5, 2, 2)])
    runner, dense = kernel.runner, meta(2, 16, 4, 3, 8)

    def call_with(x):
        return runner.binder.bind((x, meta(16, 16), meta(x.numel() // 16, 16)), {})

    copy = copy_along(next(iter(call_with(dense).tensors)), 1, dense.shape, dense.stride())
    guard = staging_of(runner.planner.kernel, copy, "float16").guard

    def passes(x):
        evaluate = Evaluation(call_with(x).numbers(runner.planner.schedules[0]))

        return all(evaluate(check.condition) for check in guard)

    assert passes(dense) and passes(meta(2, 16, 4, 1, 8))
    assert not passes(meta(2, 16, 4, 1, 16)[..., :8])


COMPILED = '''
import json
import pathlib

import ninetoothed_spec
import offline
import torch
from ninetoothed import Tensor
from pass_support import fired
from support import application_of, meta
from test_product_traps import PRODUCT, product

HELPER = """
@triton.jit
def doubled(value, k):
    if k > 2:
        return value * 2
    return value
"""

CASES = {
    "branch before the store": (["if k > 2:", "    acc += w", "y = acc"], torch.float16),
    "branch at the end": (["y = acc", "if k > 2:", "    w = acc"], torch.float16),
    "early return": (["y = doubled(acc, k)"], torch.float16),
    "wide output": (["y = acc"], torch.float32),
}
results = {}

for name, (ending, dtype) in CASES.items():
    folder, tensors = pathlib.Path(__file__).parent, [Tensor(n) for n in (2, 2, 2, 2, 0)]
    application = application_of(folder, "x, z, y, w, k", *PRODUCT, *ending, before=HELPER)
    arrangement = product(tile=(128, 256, 64))
    kernel = ninetoothed_spec.make(arrangement, application, tensors, num_warps=8, num_stages=3)
    call = meta(4000, 4096), meta(4096, 4096), *(meta(4000, 4096, dtype=dtype) for _ in "yw"), 3
    passes = fired(ninetoothed_spec.explain(kernel, *call))
    results[name] = list(passes), offline.compiled(kernel, *call).metadata.shared

print(json.dumps(results))
'''

H100_SHARED_BYTES = 232448


@pytest.mark.interpreter
def test_a_product_compiles_and_fits_whatever_its_epilogue(tmp_path):
    results = json.loads(run_script(tmp_path, COMPILED, TRITON_INTERPRET="0"))

    for name, (passes, shared) in results.items():
        assert "descriptors" in passes and shared <= H100_SHARED_BYTES, name

    assert "persist" in results["branch before the store"][0]
