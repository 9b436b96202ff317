"""Whole AOT builds. Without a GPU they are linked and inspected, but not run."""

import concurrent.futures
import ctypes
import functools
import importlib
import os
import pathlib
import shutil
import subprocess
import sys

import ninetoothed
import ninetoothed.language as ntl
import numpy as np
import pytest
import torch
from aot_support import DRIVER, c_tensor, fixed, link, needs_nvcc, typed, variant_of, with_variants
from kernels import add, copy
from ninetoothed import Symbol, Tensor, block_size
from ninetoothed import build as build_by_name
from ninetoothed.aot import aot as aot_by_name
from support import DEVICE, assert_same_memory, copies, flat, meta, strided, tiled

import ninetoothed_spec
from ninetoothed_spec import BuildError, SpecializationWarning, TilingHint, build, explain, make
from ninetoothed_spec.aot import family, workers
from ninetoothed_spec.aot.manifest import Generated
from ninetoothed_spec.aot.members import make_members
from ninetoothed_spec.operators import OPERATORS

pytestmark = needs_nvcc

HALF = ninetoothed.float16


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A 2-D copy, built under ``enable`` into a folder that stock has built into."""
    folder = tmp_path_factory.mktemp("built")
    (folder / "copy.cpp").write_text('#include "copy_64_1.h"\n')

    for name in ("copy.divisibility_16_size_i32.cpp", "copy_64_1.cpp", "copy_0.cpp", "copy.csv"):
        (folder / name).write_text("#error stale\n")

    with ninetoothed_spec.enable():
        parts = (tiled(64, 64), copy, typed(2, 2, dtype=HALF))

        return ninetoothed.make(*parts, "cuda", "copy", folder), folder


def test_the_files_are_stocks_and_the_earlier_builds_are_gone(built):
    _, folder = built

    assert sorted(p.name for p in folder.iterdir()) == [
        "copy.cpp",
        "copy.h",
        "copy.manifest.json",
        "copy.so",
        "copy_0.cpp",
    ]
    assert (
        str(importlib.import_module("ninetoothed.aot")._HEADER_PATH)
        in (folder / "copy.h").read_text()
    )


C_PROGRAM = """
#include <stdio.h>
#include "copy.h"

extern const char *last_image;

int main(void) {
    uint64_t shape[] = {64, 64};
    int64_t strides[] = {67, 1};
    NineToothedTensor x = {(void *)256, shape, strides};
    NineToothedResult result = launch_copy((NineToothedStream)0, x, x);
    printf("%d %.3s %s", result, last_image + 1, variant_of_copy(x, x));
}
"""


def test_a_c_program_links_against_the_library(built, tmp_path):
    _, folder = built
    (tmp_path / "main.c").write_text(C_PROGRAM)
    driver = ["-shared", "-Xcompiler", "-fPIC", "-Xlinker", "-soname=libcuda.so.1", DRIVER]
    subprocess.run(["nvcc", *driver, "-o", "libcuda.so.1"], cwd=tmp_path, check=True)
    program = ["cc", "-Wall", "-Werror", "-I", folder, "main.c", folder / "copy.so", "libcuda.so.1"]
    subprocess.run(program, cwd=tmp_path, check=True)
    output = subprocess.check_output(tmp_path / "a.out", env={"LD_LIBRARY_PATH": str(tmp_path)})

    assert output == b"0 ELF unit_stride_unaligned"


def test_explain_names_the_variant_and_what_ruled_out_the_faster_ones(built):
    kernel, _ = built
    report = explain(kernel, meta(64, 67)[:, :64], meta(64, 64))
    needs = [remark.needs for remark in report.remarks if not remark.fired]

    assert report.hit and report.variant_name == "unit_stride_unaligned"
    assert "x.stride(0) % 16 == 0" in needs and "def copy(" in report.source
    assert "x.data_ptr() % 16 == 0" in explain(kernel, meta(64, 64), meta(64, 64)).guard
    assert not explain(kernel, meta(64, 64).T, meta(64, 64)).hit
    assert explain(kernel, meta(0, 64), meta(0, 64)).variant_name == "empty"


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ([meta(4, 4)], TypeError, r"copy\(x, y\).*2 arguments"),
        ([meta(4), meta(4, 4)], ValueError, "`x`.*2 dims"),
        ([meta(4, 4), 1.0], TypeError, "`y`.*tensor"),
        ([meta(4, 4).bfloat16(), meta(4, 4)], TypeError, "`x`.*float16.*bfloat16"),
    ],
)
def test_a_bad_call_is_named(built, args, error, message):
    with pytest.raises(error, match=message):
        built[0](*args) if DEVICE == "cuda" else explain(built[0], *args)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel_name": "a-b"}, "C identifier"),
        ({"kernel_name": "größe"}, "C identifier"),
        ({"output_dir": None}, "`output_dir`"),
        ({"target": "hopper"}, "sm_90"),
        ({"arrangement": tiled(block_size())}, "BLOCK_SIZE.*integers"),
        ({"arrangement": tiled(Symbol("B", constexpr=True))}, "B.*integers"),
        ({"tensors": [Tensor(1), Tensor(1)]}, "`x` needs a `dtype`"),
        ({"hint": TilingHint(contiguous_dims={("z", 0)})}, "`z`"),
    ],
)
def test_a_bad_request_is_named_and_writes_nothing(tmp_path, options, message):
    folder = tmp_path / "out"
    given = {"arrangement": tiled(4), "tensors": typed(1, 1), "output_dir": folder} | options

    with pytest.raises(ValueError, match=message):
        make(application=copy, caller="cuda", **given)

    assert not folder.exists()


FEW_VARIANTS = ("contiguous_divisible", "contiguous_unaligned")


@pytest.fixture
def few_variants(monkeypatch, tmp_path_factory):
    """Builds are quicker with two fast paths. A worker process takes this one's ``sys.path``."""
    folder = tmp_path_factory.mktemp("site")
    start = f"import aot_support\naot_support.with_variants(*{FEW_VARIANTS}).start()"
    (folder / "sitecustomize.py").write_text(start)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(workers, "KERNELS_PER_PROCESS", 1000)

    with with_variants(*FEW_VARIANTS):
        yield


def refused(x, y):
    y = x + ntl.arange(0, 3)


def test_a_failed_build_names_the_cause_and_leaves_the_earlier_one(
    built, tmp_path, monkeypatch, few_variants
):
    folder = shutil.copytree(built[1], tmp_path / "out")
    before = listing(folder)

    with pytest.raises(BuildError, match=r"(?s)Variant `stock` of `copy`.*power of 2"):
        make(tiled(4), refused, typed(1, 1), "cuda", "copy", folder)

    monkeypatch.setenv("PATH", "")

    with pytest.raises(BuildError, match="`nvcc` is not on PATH"):
        make(tiled(4), copy, typed(1, 1), "cuda", "copy", folder)

    assert listing(folder) == before and len(list(folder.iterdir())) == len(before)


def last_offsets(x, y):
    result = ntl.zeros(y.shape, ntl.int32)

    for _ in range(2):
        result += y.offsets(0)

    y = result + x


def test_a_variable_that_cannot_be_widened_keeps_its_type(tmp_path, few_variants):
    # Only what an earlier build left is cleared away.
    (tmp_path / "last_offsets.csv").write_text("the user's")
    (tmp_path / ".partial-last_offsets-killed").mkdir()
    last_offsets.__annotations__ = dict(zip("xy", tiled(4)(*typed(1, 1, dtype=ninetoothed.int8))))

    with ninetoothed_spec.enable():
        kernel = aot_by_name(last_offsets, output_dir=tmp_path)

    small, huge = (meta(size, dtype=torch.int8) for size in (3, 2**31 + 8))

    assert explain(kernel, huge[:: 2**30], small).variant_name == "stock_partly_int64"

    assert (tmp_path / "last_offsets.csv").exists() and not list(tmp_path.glob(".partial*"))

    with pytest.raises(OverflowError):
        explain(kernel, huge, huge)


def test_a_meta_parameter_that_is_passed_by_position_stays_in_the_interface():
    configs = [((HALF, np.int64(64)), {}, {"num_warps": np.int64(2)})]

    with pytest.warns(SpecializationWarning, match="`rows`"):
        (member,) = make_members("k", premake_of(scale), configs, ["block", "rows"], (), None)

    assert (member.key, member.tuned) == ({"dtype_": 8, "block_": 64}, {"num_warps": 2})


def scale(x, factor, y):
    y = x * factor


def negate(x, factor, y):
    y = -x * factor


def premake(dtype, block=None, application=scale):
    tensors = [Tensor(1, dtype=dtype), Tensor(0, dtype=ninetoothed.float32), Tensor(1, dtype=dtype)]

    return tiled(block), application, tensors


def premake_of(application):
    """The text of the result is the same for every application."""
    return lambda dtype, block=None: premake(dtype, block, application)


CONFIGS = [((HALF,), {"block": 64}, {}), ((HALF,), {"block": 64}, {"num_warps": 2})]


def test_build_dispatches_on_the_configuration(tmp_path, few_variants):
    with ninetoothed_spec.enable():
        kernel = build_by_name(
            premake_of(scale), CONFIGS, kernel_name="scale", output_dir=tmp_path, lazy=True
        )

    assert not list(tmp_path.glob("scale*"))
    assert explain(kernel, meta(64), 2.0, meta(64), HALF, 64, 2).config["num_warps"] == 2
    assert explain(kernel, meta(64), 2.0, meta(64), HALF, 64).config["num_warps"] == 8

    library = link(tmp_path, *tmp_path.glob("scale*.cpp"))
    factor, x = ctypes.c_double(2), c_tensor(256, [64], [1])
    args = (x, c_tensor(ctypes.addressof(factor), (), ()), x, 8)

    assert variant_of(library, "scale", *args, 64, 2) == "contiguous_divisible"
    assert [library.launch_scale(None, *args, block, 2) for block in (64, 32)] == [0, 1]

    with pytest.raises(RuntimeError, match=r"error code: 1.*not built for"):
        kernel(meta(64), 2.0, meta(64), HALF, 32)


def test_the_cache_serves_only_the_same_code(tmp_path, monkeypatch):
    builds = []

    def generate(blueprints):
        builds.append(blueprints)
        (name,) = (blueprint.name for blueprint in blueprints)
        header = f"int launch_{name}(...); const char *variant_of_{name}(...);"

        return Generated({f"{name}.h": header})

    def builds_anew(application=scale, configs=CONFIGS[:1], **options):
        count = len(builds)
        build(premake_of(application), configs, kernel_name="k", output_dir=tmp_path, **options)

        return len(builds) > count

    monkeypatch.setattr(family, "generate_files", generate)
    monkeypatch.setattr(family, "Library", lambda path: None)
    stock = importlib.import_module("ninetoothed.build")
    fingerprint = stock._compute_fingerprint(premake_of(scale), tuple(CONFIGS[:1]), None, "cuda")

    assert builds_anew() and not builds_anew()
    assert not stock._fingerprint_matches("k", tmp_path, fingerprint)

    stock._write_fingerprint("k", tmp_path, fingerprint)

    assert builds_anew() and builds_anew(negate) and builds_anew(negate, target="sm_80")

    (tmp_path / "k.so").write_bytes(b"what stock's `make` left")

    assert builds_anew(negate, target="sm_80") and builds_anew(configs=CONFIGS[1:])
    assert sorted(path.name for path in tmp_path.glob("k_*")) == ["k_8_64_2.h"]


def test_meta_parameters_leave_the_interface(tmp_path, monkeypatch, recwarn, few_variants):
    monkeypatch.setattr(workers, "KERNELS_PER_PROCESS", 1)
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    configs = [((HALF,), {"block": block}, {}) for block in (32, 256)]
    kernel = build(
        premake_of(scale), configs, meta_parameters=["block"], kernel_name="k", output_dir=tmp_path
    )
    x = torch.rand(1000, dtype=torch.float16, device=DEVICE)

    assert "NineToothedTensor y_, int dtype_);" in (tmp_path / "k.h").read_text()
    assert explain(kernel, x, 2.0, x, HALF).hit
    assert any(w.category is SpecializationWarning for w in recwarn) == (DEVICE == "cpu")

    if DEVICE == "cuda":
        kernel(x, 2, y := torch.empty_like(x), HALF)

        assert torch.equal(y, x * 2)


def test_disabling_gives_stock_its_functions_back():
    before = (build_by_name.__code__, aot_by_name.__code__)

    with ninetoothed_spec.enable():
        assert build_by_name.__code__ is not before[0]

    assert (build_by_name.__code__, aot_by_name.__code__) == before


def test_the_example(tmp_path, request, monkeypatch):
    # Nothing runs the variants there.
    if DEVICE != "cuda":
        request.getfixturevalue("few_variants")
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))

    folder = shutil.copytree(pathlib.Path(__file__).parents[2] / "examples" / "aot", tmp_path / "e")
    subprocess.run([sys.executable, "build.py", "sm_90"], cwd=folder, check=True)
    (command,) = (line for line in (folder / "main.cpp").read_text().split("\n") if "nvcc" in line)

    if DEVICE == "cuda":
        output = subprocess.check_output(command.lstrip("/ "), shell=True, cwd=folder, text=True)

        assert output == "unit_stride_unaligned: output[1][2] = 34.5\n"
    else:
        subprocess.run(["nvcc", "-c", "-I", "generated", "main.cpp"], cwd=folder, check=True)


def aot_maker(folder, name):
    return functools.partial(make, caller="cuda", kernel_name=name, output_dir=folder)


LAYOUTS = [
    lambda shape: strided(shape, dtype=torch.float16),
    lambda shape: strided(shape, offset=1, dtype=torch.float16),
    lambda shape: strided([*shape[:-1], shape[-1] + 3], dtype=torch.float16)[..., : shape[-1]],
    lambda shape: strided([*shape[:-1], shape[-1] + 16], dtype=torch.float16)[..., : shape[-1]],
    lambda shape: strided(shape[::-1], dtype=torch.float16).permute(*range(len(shape))[::-1]),
    lambda shape: strided([1, *shape[1:]], dtype=torch.float16).expand(shape),
]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "aligned"),
    [
        ("add", [(4, 8, 64), (64,)]),
        ("rms_norm", [(2, 4, 96), (96,)]),
        ("softmax", [(8, 48)]),
        ("matmul", [(64, 96), (96, 32)]),
        ("conv2d", [(2, 16, 16, 16), (32, 16, 3, 3)]),
        ("max_pool2d", [(2, 4, 16, 32)]),
    ],
)
def test_an_operator_is_right_on_every_layout(tmp_path, name, aligned):
    operator, seen = OPERATORS[name], set()
    kernel = fixed(name, aot_maker(tmp_path, name), dtype=HALF)

    for shapes in (operator.sample_shapes, aligned):
        for layouts in ((a, b) for a in LAYOUTS for b in (a, LAYOUTS[0])):
            inputs = [layout(shape) for layout, shape in zip(layouts, shapes)]

            for tensor in inputs:
                tensor.new_empty(0).set_(tensor.untyped_storage()).normal_()

            launch = operator.prepare(*inputs)
            kernel(*launch.args)
            seen.add(explain(kernel, *launch.args).variant_name)

            assert operator.error(launch.output, *inputs) < 2e-3

    assert len(seen) >= 4


@pytest.mark.gpu
def test_the_copy_touches_only_its_elements(built):
    for shape in ((64, 64), (100, 48), (3, 5), (0, 64)):
        for source, target in ((a, b) for a in LAYOUTS for b in LAYOUTS[:-1]):
            x, y = source(shape), target(shape)
            x.new_empty(0).set_(x.untyped_storage()).normal_()
            expected = copies([x, y])
            expected[1].copy_(x)
            built[0](x, y)
            assert_same_memory([x, y], expected)


@pytest.mark.gpu
def test_more_than_int32(tmp_path):
    kernel = make(flat(1024), add, typed(2, 2, 2, dtype=ninetoothed.int8), "cuda", "add", tmp_path)
    x = torch.randint(-60, 60, (2**16 + 1, 2**15 + 1), dtype=torch.int8, device=DEVICE)
    y, names = torch.empty_like(x), []

    for a, b, c in ((x, x, y), (x, x[:1].expand_as(x), y), (x[:, :7], x[:, 7:14], y[:, :7])):
        y.fill_(127)
        kernel(a, b, c)
        names.append(explain(kernel, a, b, c).variant_name)

        assert torch.equal(c, a + b)

    assert names == ["contiguous_int64", "stock_int64", "stock_int64"]


@pytest.mark.gpu
def test_new_threads_streams_and_graphs(built):
    x = torch.rand(100, 48, dtype=torch.float16, device=DEVICE)
    outputs = [torch.zeros_like(x) for _ in range(5)]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda y: built[0](x, y), outputs[:4]))

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        built[0](x, outputs[4])

    graph.replay()

    assert all(torch.equal(x, y) for y in outputs)


def affine(x, half, whole, y):
    y = x * half + whole


@pytest.mark.gpu
def test_a_scalar_is_converted_to_its_declared_type(tmp_path, few_variants):
    declared = [*typed(1), *typed(0, dtype=HALF), *typed(0, dtype=ninetoothed.int32), *typed(1)]
    kernel = make(tiled(8), affine, declared, "cuda", "affine", tmp_path)
    x = torch.arange(8.0, device=DEVICE)

    for half, whole in ((-0.5, -3), (torch.tensor(2.0).half(), torch.tensor(7)), (3, True)):
        kernel(x, half, whole, y := torch.empty_like(x))

        assert torch.equal(y, x * half + whole)
