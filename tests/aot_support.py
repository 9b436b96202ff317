"""Kernels for the AOT tests, and their dispatchers compiled against a stand-in driver."""

import contextlib
import ctypes
import functools
import json
import pathlib
import shutil
import subprocess
from unittest import mock

import ninetoothed
import pytest
import support
import torch
import triton
from ninetoothed import Tensor

from ninetoothed_spec.aot import specs
from ninetoothed_spec.aot.blueprint import draw_up
from ninetoothed_spec.aot.cubins import type_of
from ninetoothed_spec.aot.dispatcher import write_files
from ninetoothed_spec.aot.variants import Dispatch
from ninetoothed_spec.arith.formula import Evaluation
from ninetoothed_spec.compat.compiling import descriptor
from ninetoothed_spec.compiler.binary import Binary
from ninetoothed_spec.compiler.program import Descriptor, Integer
from ninetoothed_spec.compiler.source import define
from ninetoothed_spec.guards.formulas import PROGRAMS
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.operators import OPERATORS, elementwise, linear, rows, windows
from ninetoothed_spec.stock.aot import write_header
from ninetoothed_spec.stock.generate import Request, arranged

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")

needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")

CUDA_INCLUDE = pathlib.Path(triton.__file__).parent / "backends" / "nvidia" / "include"

DRIVER = pathlib.Path(__file__).with_name("stand_in_driver.cpp")


def typed(*ranks, dtype=ninetoothed.float32, **options):
    return [Tensor(rank, dtype=dtype, **options) for rank in ranks]


def menu_of(arrangement, application, tensors, hints=(), name=None, **options):
    with arranged(arrangement, application, tensors):
        return Dispatch(draw_up(Request(application, name, **options), hints, "sm_90"))


def with_variants(*prefixes):
    """Within it, a build has only the common variants whose names start so, and is quicker."""
    common = specs._common_specs

    def chosen(kernel):
        return [spec for spec in common(kernel) if spec.name.startswith(prefixes)]

    return mock.patch.object(specs, "_common_specs", chosen)


def fixed(name, make, *shapes, dtype=ninetoothed.float32):
    """An example operator with integers for its symbols, made by ``make``."""
    operator = OPERATORS[name]
    launch = operator.prepare(*(support.meta(*shape) for shape in shapes or operator.sample_shapes))
    numbers = {
        elementwise: {"BLOCK_SIZE": 32},
        rows: {"BLOCK_SIZE": 32},
        linear: {"BLOCK_SIZE_M": 32, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 32},
        windows: {"BLOCK_SIZE": 32, **{k.upper(): v for k, v in launch.kwargs.items()}},
    }

    def make_typed(arrangement, application, tensors, **options):
        for tensor in tensors:
            tensor.dtype = dtype if tensor.ndim else ninetoothed.float32

        return make(arrangement, application, tensors, **options)

    with contextlib.ExitStack() as patches:
        for module, values in numbers.items():
            patches.enter_context(mock.patch.multiple(module, **values))

        return launch.build(make_typed, *launch.build_args)


def values_of(menu, views):
    """:param views: ``(address, shape, strides)`` for each of the application's arguments."""
    views = dict(zip(menu.kernel.signature.arguments, views))
    fields = {Role.SIZE: 1, Role.STRIDE: 2}

    values = menu.constants | {
        name: views[p.argument][fields[p.role]][p.dim] if p.role in fields else views[p.argument][0]
        for name, p in menu.kernel.signature.parameters.items()
        if not p.is_constexpr
    }

    return values | {PROGRAMS: evaluate(menu.kernel.grid, values) or 0}


def interpret(program, values):
    """:param values: With tensors for the pointers."""
    value_of = Evaluation(values)
    given = values | {
        buffer.name: torch.empty(value_of(buffer.count), dtype=getattr(torch, buffer.dtype))
        for buffer in program.buffers
    }

    def passed(argument):
        if not isinstance(argument, Descriptor):
            return (
                value_of(argument.value) if isinstance(argument, Integer) else given[argument.name]
            )

        layout = ([*map(value_of, numbers)] for numbers in (argument.shape, argument.strides))

        return descriptor(given[argument.pointer], *layout, list(argument.box))

    for launch in program.launches:
        defined(launch.source, launch.entry)[value_of(launch.grid),](*map(passed, launch.arguments))


@functools.lru_cache(32)
def defined(source, entry):
    return define(source, entry, {})


class CTensor(ctypes.Structure):
    _fields_ = tuple((field, ctypes.c_void_p) for field in ("data", "shape", "strides"))


def c_tensor(address, shape, strides):
    arrays = [(ctypes.c_int64 * len(numbers))(*numbers) for numbers in (shape, strides)]
    tensor = CTensor(address, *map(ctypes.addressof, arrays))
    tensor.arrays = arrays

    return tensor


def link(folder, *sources):
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
    path = folder / f"linked_{len(list(folder.glob('linked_*')))}.so"
    subprocess.run([*command, "-isystem", CUDA_INCLUDE, *sources, DRIVER, "-o", path], check=True)

    return ctypes.CDLL(str(path))


def run_on_stand_in(folder, script, **environment):
    """The JSON that ``script`` prints in a process of its own, where ``StandIn()`` is the GPU."""
    variables = {"TRITON_INTERPRET": None, "CUDA_VISIBLE_DEVICES": "", "DRIVER": link(folder)._name}
    variables["NINETOOTHED_SPEC_CACHE_DIR"] = str(folder)

    return json.loads(support.run_script(folder, script, **variables | environment))


def image_of(menu, program):
    return f"{program.name} {list(menu.programs.values()).index(program)}".encode()


def compile_dispatchers(folder, menus, shared_bytes=lambda name: 0, encoding=None):
    """One library for all. In place of its cubin, each variant has its name."""
    write_header()

    for menu in menus:
        binaries = {
            number: [
                Binary(
                    *(image_of(menu, program), "entry", 32, shared_bytes(program.name)),
                    tuple(type_of(menu, program, argument) for argument in launch.arguments),
                    (encoding,) * sum(isinstance(a, Descriptor) for a in launch.arguments),
                )
                for launch in program.launches
            ]
            for number, program in menu.programs.items()
        }

        for name, text in write_files(menu, binaries).items():
            (folder / name).write_text(text)

    # As one unit, which also shows that two kernels' files do not clash.
    unity = folder / "unity.cc"
    unity.write_text("".join(f'#include "{menu.blueprint.name}.cpp"\n' for menu in menus))

    return link(folder, unity)


def variant_of(library, name, *args):
    function = library[f"variant_of_{name}"]
    function.restype = ctypes.c_char_p
    answer = function(*args)

    return answer and answer.decode()
