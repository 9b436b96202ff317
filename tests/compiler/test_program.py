"""A program is plain data, and the JIT and AOT run the same one."""

import ctypes
import dataclasses
import functools

import hypothesis
import ninetoothed
import pytest
import torch
from aot_support import (
    c_tensor,
    compile_dispatchers,
    fixed,
    menu_of,
    needs_compiler,
    needs_nvcc,
    typed,
)
from hypothesis import strategies
from kernels import copy, tensors
from support import DEVICE, counting, meta, strided, tiled

from ninetoothed_spec import make
from ninetoothed_spec.aot import variants
from ninetoothed_spec.arith.formula import Evaluation, call, substitution
from ninetoothed_spec.arith.guard_function import guard_function
from ninetoothed_spec.compiler.arguments import typed as with_types
from ninetoothed_spec.compiler.binary import Encoding
from ninetoothed_spec.compiler.build import build
from ninetoothed_spec.compiler.codec import decode, encode
from ninetoothed_spec.compiler.program import Buffer, Descriptor, Integer, Launch, Pointer
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.operators import OPERATORS
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.runtime.stored import RECORDS


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("name", ["add", "rms_norm", "matmul", "max_pool2d", "rope"])
def test_a_program_is_pure_data(name):
    operator = OPERATORS[name]
    launch = operator.prepare(*(meta(*shape) for shape in operator.sample_shapes))
    probe = Probe(launch.build(make, *launch.build_args), launch.args, launch.kwargs)
    program, variant = probe.bound(recurs=True).program, probe.variant(recurs=True)
    again = build(variant.original, variant.facts.premises, variant.facts.schedule).program

    assert decode(encode(program), RECORDS) == program
    assert encode(again) == encode(variant.program)


def test_aot_programs_are_pure_data_too():
    programs = tuple(fixed("matmul", menu_of).programs.values())

    assert decode(encode(programs), RECORDS) == programs


@pytest.mark.parametrize(
    "text",
    [
        '{"value": {"Popen": {"args": "true"}}, "formulas": []}',
        '{"value": {"formula": 0}, "formulas": [["eval", "1"]]}',
        '{"value": {"Buffer": {"size": 1}}, "formulas": []}',
    ],
)
def test_reading_makes_only_the_listed_records(text):
    with pytest.raises((ValueError, LookupError, TypeError)):
        decode(text, RECORDS)


FORMULAS = strategies.recursive(
    strategies.integers(-3, 3) | strategies.sampled_from("ab"),
    lambda parts: strategies.builds(
        call, strategies.sampled_from(["+", "-", "*", "floor_div", "floor_mod", ">="]), parts, parts
    ),
)


@hypothesis.settings(max_examples=50)
@hypothesis.given(FORMULAS, FORMULAS, strategies.integers(-9, 9), strategies.integers(-9, 9))
def test_substituting_and_then_evaluating_is_evaluating_twice(formula, replacement, a, b):
    evaluate = Evaluation({"a": a, "b": b})
    expected = Evaluation({"a": evaluate(replacement), "b": b})(formula)

    assert evaluate(substitution({"a": replacement})(formula)) == expected


@hypothesis.given(FORMULAS, FORMULAS, strategies.integers(-9, 9), strategies.integers(-9, 9))
def test_a_compiled_guard_agrees_with_its_conditions(first, second, a, b):
    fits = call("fits", call("exactly", first), 4)
    ranged = call("fits", call("plus", call("exactly", first), call("exactly", second)), 4)
    evaluate = Evaluation({"a": a, "b": b})

    for guard in ([first, second], [fits], [call("||", ranged, call("==", first, second))]):
        assert guard_function(guard)({"a": a, "b": b}) == all(map(evaluate, guard))


BOXES = """\
import triton
import triton.language as tl


@triton.jit
def boxes(source, target, addend):
    row = tl.program_id(0) * 16
    target.store([row, 0], source.load([row, 0]) + addend)
"""

ROWS = """\
import triton
import triton.language as tl


@triton.jit
def rows(source, target, columns):
    lanes = tl.arange(0, 32)
    values = tl.load(source + tl.program_id(0) * 32 + lanes)
    tl.store(target + tl.program_id(0) * columns + lanes, values * 2, lanes < columns)
"""


def through_a_buffer(program, signature):
    """``y = (x + 3) * 2`` for rows of up to 32: into a buffer by descriptors, and out of it."""
    x, y = (signature.find(Role.POINTER, name).name for name in "xy")
    shape = tuple(signature.find(Role.SIZE, "x", dim).name for dim in (0, 1))
    source = Descriptor(x, shape, (signature.find(Role.STRIDE, "x", 0).name, 1), (16, 32))
    target = Descriptor("buffer", shape, (32, 1), (16, 32))
    tiles = call("floor_div", call("+", shape[0], 15), 16)
    launches = (
        Launch(BOXES, "boxes", tiles, (source, target, Integer(3)), 4, 1),
        Launch(ROWS, "rows", shape[0], (Pointer("buffer"), Pointer(y), Integer(shape[1])), 1, 1),
    )
    buffers = (Buffer("buffer", "float32", call("*", shape[0], 32)),)

    return dataclasses.replace(program, launches=launches, buffers=buffers, guard=())


@pytest.mark.parametrize("launcher", ["Triton", pytest.param("C", marks=pytest.mark.gpu)])
def test_the_jit_runs_launches_buffers_and_descriptors(launcher):
    kernel = make(tiled(16, 32), copy, tensors(2, 2))
    probe = Probe(kernel, (x := counting(37, 24), y := strided((37, 24))), {})
    bound = probe.planner.bind(
        through_a_buffer(probe.bound().program, kernel.signature), probe.call
    )
    bound._direct = bound._direct if launcher == "C" else None
    bound.run(probe.call)

    assert torch.equal(y, (x + 3) * 2) and (bound._entry is not None) == (launcher == "C")


@pytest.fixture
def dispatching_it(monkeypatch):
    def fast_paths(dispatch):
        stock = dispatch._stock("staged", variants.Widths(), ())
        program = through_a_buffer(stock, dispatch.kernel.signature)

        yield with_types(program, dispatch.kernel.signature, 32, lambda value: False)

    monkeypatch.setattr(variants.Dispatch, "_fast_paths", fast_paths)


@needs_compiler
@pytest.mark.usefixtures("dispatching_it")
def test_a_dispatcher_encodes_descriptors(tmp_path):
    menu = menu_of(tiled(16, 32), copy, typed(2, 2))
    library = compile_dispatchers(tmp_path, [menu], encoding=Encoding(7, 4, 3, (32, 16)))
    views = (c_tensor(address, (37, 24), (24, 1)) for address in (4096, 2**20))

    assert library.launch_copy(None, *views) == 0
    assert ctypes.c_int.in_dll(library, "launches").value == 2
    assert (ctypes.c_uint64 * 6).in_dll(library, "tensor_map")[:] == [2**52, 24, 37, 128, 32, 16]


@needs_nvcc
@pytest.mark.gpu
@pytest.mark.usefixtures("dispatching_it")
def test_aot_runs_launches_buffers_and_descriptors(tmp_path):
    kernel = make(tiled(16, 32), copy, typed(2, 2), "cuda", "staged", tmp_path)
    x, y, graph = counting(37, 24), strided((37, 24)), torch.cuda.CUDAGraph()

    with torch.cuda.graph(graph):
        kernel(x, y)

    for run in (graph.replay, functools.partial(kernel, x, y), graph.replay):
        x += 1
        run()

        assert torch.equal(y, (x + 3) * 2)


@needs_nvcc
@pytest.mark.gpu
def test_aot_pads_a_ragged_product(tmp_path):
    def build_it(*parts, **options):
        return make(*parts, "cuda", "padded", tmp_path, num_warps=4, num_stages=3)

    kernel = fixed("matmul", build_it, dtype=ninetoothed.float16)

    for m, k, n in ((513, 515, 517), (640, 1001, 512), (1024, 512, 999)):
        a, b = (torch.randint(-2, 3, s, device=DEVICE).half() for s in ((m, k), (k, n)))
        kernel(a, b, c := strided((m, n), dtype=torch.float16))

        assert kernel.preview((a, b, c))[0].name == "contiguous_padded" and torch.equal(c, a @ b)
