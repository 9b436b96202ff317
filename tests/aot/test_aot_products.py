"""AOT variants for large products, convolutions and attention."""

import functools
from unittest import mock

import ninetoothed
import pytest
import torch
import torch.nn.functional as F
from aot_support import interpret, menu_of, needs_nvcc, typed, values_of, with_variants
from product_support import attend, grouped_heads, tiles_of, whole
from support import meta

import ninetoothed_spec
from ninetoothed_spec import explain
from ninetoothed_spec.operators import linear, windows

HALF = {"dtype": ninetoothed.float16, "other": 0}


def channels_last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last)


def product(new, m, k, n, first=False, second=False):
    x, z = new(k, m).T if first else new(m, k), new(n, k).T if second else new(k, n)

    return x, z, new(m, n)


CALLS = {
    "product": ("matmul", lambda new: product(new, 1040, 64, 1040)),
    "product_short": ("matmul", lambda new: product(new, 3, 8192, 144)),
    "product_few": ("matmul", lambda new: product(new, 80, 8192, 80)),
    "product_transposed_b": ("matmul", lambda new: product(new, 1040, 64, 1040, second=True)),
    "product_transposed_a_few": ("matmul", lambda new: product(new, 80, 8192, 80, first=True)),
    "contiguous_tail": ("matmul", lambda new: product(new, 80, 80, 80)),
    "product_copied": (
        "conv2d",
        lambda new: (new(8, 80, 30, 30), new(80, 80, 3, 3), new(8, 80, 30, 30)),
    ),
    "product_channels_last": (
        "conv2d",
        lambda new: map(channels_last, (new(8, 80, 30, 30), new(80, 80, 3, 3), new(8, 80, 30, 30))),
    ),
}


def made(kind, make):
    options = {"num_warps": 4, "num_stages": 3}

    with tiles_of(64, 64, 64), mock.patch.multiple(windows, STRIDE=1, PADDING=1):
        if kind == "matmul":
            return make(linear.arrangement, linear.matmul_kernel, typed(2, 2, 2, **HALF), **options)

        tensors = typed(4, 4, 4, **HALF)

        return make(windows.conv2d_arrangement, windows.conv2d_kernel, tensors, **options)


@functools.cache
def menu(kind):
    with with_variants("product", "contiguous_tail"):
        return made(kind, menu_of)


def chosen(menu, args):
    views = (
        (i + 1 << 40, a.shape, a.stride()) if isinstance(a, torch.Tensor) else (a, (), ())
        for i, a in enumerate(args)
    )

    return menu.choose(values_of(menu, views))


@pytest.mark.parametrize("name", CALLS)
def test_the_layout_and_the_sizes_choose_the_variant(name):
    kind, call = CALLS[name]

    assert chosen(menu(kind), call(meta)).name == name


@pytest.mark.interpreter
def test_a_shared_variant_runs_through_descriptors_and_a_buffer():
    x, z, y = args = CALLS["product_short"][1](whole)
    program = chosen(menu("matmul"), args)
    interpret(program, values_of(menu("matmul"), [(t, t.shape, t.stride()) for t in args]))

    assert len(program.launches) == 2 and program.schedule.descriptors
    assert program.schedule.stacking.height == 16
    assert torch.equal(y, (x.float() @ z.float()).half())


def test_attention_skips_steps_and_stacks_heads():
    tensors = [*typed(3, 3, 3, 3, 3, **HALF), *typed(0, dtype=ninetoothed.int32)]

    with with_variants("product"):
        attention = menu_of(grouped_heads(64), attend, tensors, num_warps=4, num_stages=3)

    def schedule(queries, keys):
        shapes = [(8, queries, 16), *[(2, keys, 16)] * 2, *[(8, queries, 16)] * 2]

        return chosen(attention, [*(meta(*shape) for shape in shapes), 100]).schedule

    assert schedule(8192, 8192).skips and not schedule(8192, 8192).shares
    assert schedule(1, 32768).shares and schedule(1, 32768).stacking.digit is not None


@pytest.mark.gpu
@needs_nvcc
@pytest.mark.parametrize("kind", ["matmul", "conv2d"])
def test_each_is_right_on_a_gpu(tmp_path, kind):
    kernel = made(
        kind, functools.partial(ninetoothed_spec.make, caller="cuda", output_dir=tmp_path)
    )
    reference = torch.mm if kind == "matmul" else functools.partial(F.conv2d, padding=1)

    for name, (_, call) in (item for item in CALLS.items() if item[1][0] == kind):
        x, z, y = call(whole)
        kernel(x, z, y)

        assert explain(kernel, x, z, y).variant_name == name
        assert torch.equal(y, reference(x.double(), z.double()).half())
