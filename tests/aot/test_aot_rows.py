"""AOT variants for loops along rows."""

import functools

import pytest
import torch
from aot_support import interpret, menu_of, needs_nvcc, typed, values_of
from row_support import along, centred, whole_numbers
from support import strided

import ninetoothed_spec
from ninetoothed_spec import explain

CALLS = {
    "contiguous_rows_to_128": (1, (8192, 96)),
    "contiguous_rows_to_4096": (1, (256, 4000)),
    "contiguous_programs_to_16": (1, (3, 2**18)),
    "contiguous_scheduled": (1, (512, 20000)),
    "contiguous_programs_to_256": (0, (4096, 208)),
    "contiguous_tail": (1, (4, 96)),
}


def parts(dim):
    return along(dim, size=256), centred, typed(2, 2, other=0)


@functools.cache
def menu(dim):
    return menu_of(*parts(dim), num_warps=8)


def chosen(dim, shape):
    views = [(address << 40, shape, (shape[1], 1)) for address in (1, 2)]

    return menu(dim).choose(values_of(menu(dim), views))


@pytest.mark.parametrize("name", CALLS)
def test_the_length_and_the_number_of_rows_choose_the_variant(name):
    assert chosen(*CALLS[name]).name == name


@pytest.mark.interpreter
def test_a_split_variant_runs_its_launches_through_a_buffer():
    dim, shape = CALLS["contiguous_programs_to_16"]
    program, x, y = chosen(dim, shape), whole_numbers(*shape), strided(shape)
    interpret(program, values_of(menu(dim), [(t, t.shape, t.stride()) for t in (x, y)]))

    assert len(program.launches) == 2
    assert torch.equal(y, x - x.sum(1, keepdim=True))


@pytest.mark.gpu
@needs_nvcc
@pytest.mark.parametrize("dim", [0, 1])
def test_each_is_right_on_a_gpu(tmp_path, dim):
    kernel = ninetoothed_spec.make(*parts(dim), caller="cuda", output_dir=tmp_path, num_warps=8)

    for name, (_, shape) in (item for item in CALLS.items() if item[1][0] == dim):
        x, y = whole_numbers(*shape), strided(shape)
        kernel(x, y)

        assert explain(kernel, x, y).variant_name == name
        assert torch.equal(y, x - x.sum(dim, keepdim=True))
