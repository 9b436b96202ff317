"""Tuning, launching and freezing through Triton's own launcher, on a stand-in for each vendor."""

import pytest
from aot_support import needs_compiler, run_on_stand_in

from ninetoothed_spec.compat.features import C_LAUNCHER

pytestmark = needs_compiler

TARGETS = {"nvidia": None, "amd": ("hip", "gfx942", 64)}

SCRIPT = """
import json, pathlib, re, tempfile
from unittest import mock

import ninetoothed
import ninetoothed.language as ntl
import offline
import torch
import triton
from kernels import tensors
from stand_in import StandIn
from support import flat

import ninetoothed_spec
from ninetoothed_spec.compat.features import FEATURES
from ninetoothed_spec.compiler.device import current_device
from ninetoothed_spec.operators import OPERATORS, linear
from ninetoothed_spec.runtime.runner import Runner

gpu, timed = StandIn(TARGET), []
found = {"on": [f.name for f in FEATURES if f.is_on], "warp size": current_device().warp_size}


def benchmark(run, quantiles, **lengths):
    timed.append(run())

    return [1.0 / len(timed)] * len(quantiles)


triton.testing.do_bench = benchmark

if hasattr(gpu, "get_benchmarker"):
    gpu.get_benchmarker = lambda: benchmark


def scaled(x, is_negated, factor, y):
    y = ntl.where(is_negated, -x, x) * factor


def launches():
    return len(gpu.by_triton) + gpu.get("launches").value


def launched(rows, columns):
    x, before = torch.empty(rows, columns), launches()
    kernel(*(arguments := (x, True, 0.5, torch.empty_like(x))))
    count = launches() - before

    return [ninetoothed_spec.explain(kernel, *arguments).hit, count]


def repeats():
    # Whether each call was known, and whether it gave Triton what the general path does.
    kernel = ninetoothed_spec.make(flat(256), scaled, tensors(2, 0, 0, 2), num_warps=2)
    pool, results = torch.empty(4096), []
    first, second, third = (pool[start : start + 1024].view(16, 64) for start in (0, 1024, 2048))

    for arguments in (
        (first, False, 0.5, second),
        (second, False, 2.5, third),
        (second, False, 3, third),
        (second, False, 2.5, second),
        (first, False, -1.0, first),
        (first, False, 2.5, pool[64:1088].view(16, 64)),
        (pool[1:1025].view(16, 64), False, 2.5, third),
        (first.view(torch.int32), False, 2.5, third),
    ):
        with mock.patch.object(Runner, "launch", autospec=True, side_effect=Runner.launch) as slow:
            kernel(*arguments)

        given = gpu.last_by_triton
        kernel.runner.launch(arguments, {})
        results.append([not slow.called, given == gpu.last_by_triton])

    return results


def compilations():
    return ninetoothed_spec.stats()["scale"]["compilations"]


size, options = ninetoothed.block_size(256, 512), {"kernel_name": "scale", "num_warps": 2}
kernel = ninetoothed_spec.make(flat(size), scaled, tensors(2, 0, 0, 2), **options)
launched(16, 64)
found["timed"], found["again"] = len(timed), launched(16, 64)
ninetoothed_spec.freeze(background=False)
before = compilations()
found["frozen"] = [launched(7, 64) and launched(7, 64), launched(33, 5), compilations() - before]
found["by Triton"] = len(gpu.by_triton)
ninetoothed_spec.unfreeze()
found["repeats"] = repeats() if "C launcher" not in found["on"] else None

with tempfile.TemporaryDirectory() as folder:
    saved = ninetoothed_spec.save_cache(path := pathlib.Path(folder, "warm.zip"))
    found["saved"] = saved if ninetoothed_spec.load_cache(path) == saved else None


def steps(rows, square):
    return rows.tile((64, 64)).tile((-1, 1)), square.tile((64, 64))


def recurrence(rows, square):
    for k in range(rows.shape[0] - 1):
        rows[k + 1, 0] = ntl.dot(rows[k, 0], square).to(ntl.float16)


halves = [torch.empty(count, 64, dtype=torch.float16) for count in (512, 64)]
loop = ninetoothed_spec.make(steps, recurrence, tensors(2, 2), num_warps=4, num_stages=3)
code = offline.compiled(loop, *halves).asm["ttgir"]
found["order"] = re.findall(r"(?:scf.|gpu.|ttg?.|buffer_)(for|barrier|async_copy|load|store)", code)

# Triton 3.1 aborts on the split loop of this product.
with mock.patch.multiple(linear, BLOCK_SIZE_M=64, BLOCK_SIZE_N=64, BLOCK_SIZE_K=32):
    parts = linear.arrangement, linear.matmul_kernel, tensors(2, 2, 2)
    product = ninetoothed_spec.make(*parts, num_stages=2)

before = launches()
product(*(torch.empty(shape).half() for shape in ((70, 45), (45, 67), (70, 67))))
found["product"] = launches() - before

for name, shapes in {"softmax": [(2051, 1001)], "add": [(1025, 1027), (1027,)]}.items():
    launch = OPERATORS[name].prepare(*(torch.empty(shape) for shape in shapes))
    made = launch.kernel(ninetoothed_spec.make)
    hit = ninetoothed_spec.explain(made, *launch.args, **launch.kwargs).hit
    found[name] = hit and offline.compiled(made, *launch.args, **launch.kwargs).metadata.target.arch

print(json.dumps(found))
"""


@pytest.fixture(scope="module", params=TARGETS)
def found(request, tmp_path_factory):
    target = TARGETS[request.param]
    script = SCRIPT.replace("TARGET", repr(target))

    return run_on_stand_in(tmp_path_factory.mktemp("backend"), script) | {"target": target}


def test_the_warp_size_and_the_features_follow_the_target(found):
    is_amd = found["target"] is not None

    assert found["warp size"] == (64 if is_amd else 32)

    for name in ("C launcher", "stored code", "tensor descriptors", "AOT builds"):
        assert (name in found["on"]) == (C_LAUNCHER.is_supported and not is_amd)


def test_a_call_is_tuned_once_and_then_launched_once(found):
    assert found["timed"] >= 2 and found["again"] == [True, 1]
    assert (found["by Triton"] == 0) == ("C launcher" in found["on"])


def test_a_known_layout_goes_straight_to_triton_with_its_own_operands(found):
    if found["repeats"] is None:
        pytest.skip("the C launcher takes these")

    were_known, were_right = zip(*found["repeats"])

    assert were_known == (False, True, False, False, True, False, False, False) and all(were_right)


def test_a_frozen_kernel_takes_new_shapes_without_compiling(found):
    (is_hit, first), (_, second), compilations = found["frozen"]

    assert is_hit and (first, second, compilations) == (1, 1, 0)


def test_the_cache_is_saved_and_loaded(found):
    assert found["saved"]["tuning"] == 1 and found["saved"]["program"] > 0
    assert (found["saved"]["binary"] > 0) == ("stored code" in found["on"])


def test_no_load_runs_ahead_of_a_barrier_in_its_loop(found):
    assert found["order"] == ["for", "load", "load", "store", "barrier"]


def test_a_product_is_launched_even_if_the_compiler_crashes_on_its_variant(found):
    assert found["product"] == 1


def test_large_calls_compile_specialized_for_the_target(found):
    assert found["softmax"] == found["add"] == (found["target"] or ("cuda", 90))[1]
