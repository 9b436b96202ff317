"""Every configuration of every operator, at awkward shapes, under ``compute-sanitizer``."""

import os
import shutil
import subprocess
import sys

import pytest

from ninetoothed_spec.operators import OPERATORS

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer"),
]

TIMEOUT_SECONDS = 600

SCRIPT = """
import dataclasses
import sys

import torch
import triton
from fuzz.compare import treated_as

import ninetoothed_spec
from ninetoothed_spec.operators import OPERATORS
from ninetoothed_spec.passes import divisible


def run_once(run, quantiles):
    run()

    return [0.0] * len(quantiles)


def ending_at_its_allocation(shape, strides, offset):
    span = sum((size - 1) * stride for size, stride in zip(shape, strides)) + 1

    return torch.randn(span + offset, dtype=torch.float16).cuda().as_strided(shape, strides, offset)


triton.runtime.driver.active.get_benchmarker = lambda: run_once
operator = OPERATORS[sys.argv[1]]
longer = {"add": [(3, 5, 211), (211,)], "softmax": [(5, 1099)]}
shapes = longer.get(operator.name, operator.sample_shapes)
CALLS = ((0, 0, 1, "small"), (3, 1, 1, "large"), (0, 0, -1, "recurring"))

if sys.argv[2] == "planted":
    divisible.pruned = lambda access, prover: dataclasses.replace(access, terms=())

for padding, offset, order, size in CALLS:
    padded = [[n + padding for n in shape[::order]] for shape in shapes]
    strides = [torch.empty(shape).stride()[::order] for shape in padded]
    inputs = [ending_at_its_allocation(*view, offset) for view in zip(shapes, strides)]
    launch = operator.prepare(*inputs)

    with treated_as(size):
        launch.run(ninetoothed_spec.make)

    torch.cuda.synchronize()
    kernel = launch.kernel(ninetoothed_spec.make)
    assert ninetoothed_spec.explain(kernel, *launch.args, **launch.kwargs).hit
"""


def sanitize(folder, *arguments, text=SCRIPT):
    script = folder / "sanitized.py"
    script.write_text(text)
    command = [
        "compute-sanitizer",
        *("--padding", "4096", "--print-limit", "1"),
        # Following the compilers that threads start can crash the sanitizer.
        *("--target-processes", "application-only"),
        # Importing PyTorch can outlast the default of 10 s, and the script then hangs.
        *("--launch-timeout", str(TIMEOUT_SECONDS)),
        sys.executable,
        script,
    ]
    # The caching allocator would hide an overrun inside one of its large blocks.
    environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)

    return subprocess.run(
        [*command, *arguments],
        env=environment,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


@pytest.mark.parametrize("name", OPERATORS)
def test_no_access_out_of_bounds(tmp_path, name):
    result = sanitize(tmp_path, name, "sound")

    assert result.returncode == 0, result.stdout + result.stderr
    assert "ERROR SUMMARY: 0 errors" in result.stdout


@pytest.mark.parametrize("seed", [0, 8, 16, 24])
def test_no_access_out_of_bounds_in_a_form_of_product(tmp_path, seed):
    text = "from fuzz.forms import main\n\nmain()"
    result = sanitize(tmp_path, "--count=8", f"--seed={seed}", text=text)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "ERROR SUMMARY: 0 errors" in result.stdout


def test_a_dropped_mask_is_noticed(tmp_path):
    assert "Invalid __global__" in sanitize(tmp_path, "silu", "planted").stdout


AOT_SCRIPT = """
import sys

import ninetoothed
import torch
from aot_support import fixed
from test_aot_build import aot_maker

from ninetoothed_spec.operators import OPERATORS


def ending_at_its_allocation(shape, strides, offset):
    span = sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides)) + 1

    return torch.randn(span + offset).half().cuda().as_strided(shape, strides, offset)


def layouts(shape):
    for padding, offset in ((0, 0), (0, 1), (3, 0), (16, 0)):
        yield torch.empty([*shape[:-1], shape[-1] + padding]).stride(), offset

    yield torch.empty(shape[::-1]).stride()[::-1], 0
    yield (0, *torch.empty(shape).stride()[1:]), 0


name, folder = sys.argv[1:]
operator, kernel = OPERATORS[name], fixed(name, aot_maker(folder, name), dtype=ninetoothed.float16)
first, *others = operator.sample_shapes

for shapes in (
    [first, *others],
    [(0, *first[1:]), *others],
    *([[(n + step - 1) // step * step for n in s] for s in (first, *others)] for step in (16, 32)),
):
    for views in zip(*map(layouts, shapes)):
        inputs = [ending_at_its_allocation(shape, *view) for shape, view in zip(shapes, views)]
        kernel(*operator.prepare(*inputs).args)

torch.cuda.synchronize()
"""


@pytest.mark.parametrize("name", ["add", "rms_norm", "matmul"])
def test_no_access_out_of_bounds_through_aot(tmp_path, name):
    result = sanitize(tmp_path, name, tmp_path, text=AOT_SCRIPT)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "ERROR SUMMARY: 0 errors" in result.stdout
