"""Shared by the tests: tensors with margins, and comparison with stock."""

import contextlib
import dataclasses
import math
import os
import runpy
import subprocess
import sys
import textwrap
from unittest import mock

import ninetoothed
import torch
from fuzz.shortcuts import shortcuts

import ninetoothed_spec
from ninetoothed_spec.operators import operator
from ninetoothed_spec.passes import divisible
from ninetoothed_spec.runtime import making
from ninetoothed_spec.stock import cpu, identity

cpu.prepare()

DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") == "1" else "cuda"

# The interpreter does not notice an access out of bounds, so every tensor has margins.
MARGIN = 2048

SENTINEL = -77

# Python otherwise spends a third of PyTorch's import in its collector.
_FEWER_COLLECTIONS = "import gc; gc.set_threshold(200_000)\n"


def strided(shape, strides=None, offset=0, dtype=torch.float32):
    """A view of sentinels with a margin on each side."""
    strides = torch.empty(shape, device="meta").stride() if strides is None else strides
    span = sum((max(size, 1) - 1) * stride for size, stride in zip(shape, strides)) + 1
    buffer = torch.full((span + offset + 2 * MARGIN,), SENTINEL, dtype=dtype, device=DEVICE)

    return buffer.as_strided(shape, strides, MARGIN + offset)


def tensor(values, strides=None, dtype=torch.float32):
    values = torch.as_tensor(values, dtype=dtype)

    return strided(values.shape, strides, dtype=dtype).copy_(values)


def counting(*shape):
    return tensor(torch.arange(1, math.prod(shape) + 1).view(shape))


def meta(*shape, dtype=torch.float16):
    return torch.empty(shape, dtype=dtype, device="meta")


def whole(view):
    """All of the memory that a view lies in."""
    return view.new_empty(0).set_(view.untyped_storage())


def copies(args):
    """Copies of the arguments that share memory as the originals do."""
    buffers = {}

    def copy(value):
        if not isinstance(value, torch.Tensor):
            return value

        buffer = buffers.setdefault(value.untyped_storage().data_ptr(), whole(value).clone())

        return buffer.as_strided(value.shape, value.stride(), value.storage_offset())

    return [copy(value) for value in args]


def assert_same_memory(actual, expected, tolerance=0.0):
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(ours, torch.Tensor):
            torch.testing.assert_close(
                whole(ours), whole(theirs), rtol=tolerance, atol=tolerance, equal_nan=True
            )


class Pair:
    """One kernel made by stock and by the library. A call runs both and compares."""

    def __init__(self, arrangement, application, tensors, hint=None, without=(), **options):
        self.stock = ninetoothed.make(arrangement, application, tensors, **options)
        self.kernel = ninetoothed_spec.make(arrangement, application, tensors, hint=hint, **options)
        self.kernel = self.kernel.without(*without) if without else self.kernel

    def __call__(self, *args, **kwargs):
        expected = copies(args)

        with shortcuts() if DEVICE == "cpu" else contextlib.nullcontext():
            self.stock(*expected, **kwargs)

        self.kernel(*args, **kwargs)
        assert_same_memory(args, expected)

        return ninetoothed_spec.explain(self.kernel, *args, **kwargs)


def tiled(*shape, **keywords):
    return lambda *tensors: tuple(t.tile(shape, **keywords) if t.ndim else t for t in tensors)


def flat(size):
    return lambda *tensors: tuple(t.flatten().tile((size,)) if t.ndim else t for t in tensors)


def body_of(source):
    """The statements of the first function in a module."""
    return source.split("):\n", 1)[1].split("\n\n", 1)[0]


def run_script(folder, script, **environment):
    """Run Python in a process of its own. A variable that is ``None`` is removed."""
    path = folder / "script.py"
    path.write_text(_FEWER_COLLECTIONS + textwrap.dedent(script))
    environment.setdefault("PYTHONPATH", os.pathsep.join(sys.path))
    variables = {k: v for k, v in {**os.environ, **environment}.items() if v is not None}
    result = subprocess.run([sys.executable, path], env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    return result.stdout


def application_of(folder, parameters, *lines, before=""):
    """An application in a module of its own, after the text ``before``."""
    path = folder / f"written_{len(list(folder.glob('written_*')))}.py"
    body = "".join(f"    {line}\n" for line in lines)
    imports = "import ninetoothed.language as ntl\nimport triton\n"
    path.write_text(f"{imports}{before}\ndef application({parameters}):\n{body}")

    return runpy.run_path(str(path))["application"]


def drop_masks(monkeypatch):
    monkeypatch.setattr(
        divisible, "pruned", lambda access, _: dataclasses.replace(access, terms=())
    )


def regrouped():
    """Within it, kernels that are made for the interpreter may regroup as on a GPU."""
    return mock.patch.object(identity, "REGROUPS_ON_INTERPRETER", True)


def forget_kernels():
    """The next kernel is made as in a new process, from nothing but the disk."""
    for table in (making._alive, making._kept, making._made, making._loaded):
        table.clear()

    operator._build.cache_clear()
