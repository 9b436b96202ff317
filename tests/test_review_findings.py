"""Faults that a review found. Each test states the right value, and fails for now."""

import contextlib

import ninetoothed
import pytest
import torch
from kernels import tensors
from ninetoothed import Tensor, block_size
from support import DEVICE, application_of, counting, run_script, strided, tensor, tiled

from ninetoothed_spec import make

HELPERS = """
@triton.jit
def packed(pointer, row, stride):
    return triton.language.load(pointer + row * stride // 2)

@triton.jit
def times(row, factor):
    return row * factor

@triton.jit
def neighbours(row):
    return row, row + 1

@triton.jit
def fetch_and_hash(pointer, row, stride):
    return triton.language.load(pointer + row * stride) + row * 1103515245 % 11

@triton.jit
def halves(pointer, row, stride, SIZE: triton.language.constexpr):
    HALF: triton.language.constexpr = SIZE // 2 - 4
    lanes = triton.language.arange(0, HALF)
    return triton.language.load(pointer + row * stride + (lanes + HALF) * 0)

@triton.jit
def add_at(address, like, value):
    triton.language.atomic_add(address.to(like.dtype), value)
"""

BASE, STRIDE = "t.source.data_ptr()", "t.source.stride(0)"

ROWS = [[5], [6], [7], [8]]


@pytest.fixture(scope="module")
def far():
    """An address that wraps still lies in the buffer, whose other pages are never written."""
    buffer = torch.empty(6 * 2**30 + 1, dtype=torch.int8, device=DEVICE)

    return buffer.as_strided((4, 1), (2**30, 1), 3 * 2**30).copy_(torch.tensor(ROWS))


def gather(folder, lines, table, as_stock=False):
    def arrangement(rows, y, t, factor):
        return *tiled(4)(rows, y), t.tile((1, 1)), factor

    application = application_of(folder, "rows, y, t, FACTOR", *lines, before=HELPERS)
    kernel = make(arrangement, application, (*tensors(1, 1, 2), Tensor(0, constexpr=True)))
    y = strided((4,), dtype=torch.int64)
    launch = kernel._launch if as_stock else kernel
    launch(tensor(range(4), dtype=torch.int32), y, table, 1103515245)

    return y.tolist()


def assert_as_on_a_near_table(folder, lines, far):
    expected = gather(folder, lines, tensor(ROWS, dtype=torch.int8), as_stock=True)

    with contextlib.suppress(OverflowError):
        assert gather(folder, lines, far) == expected


NOT_WIDENED = {
    "block pointer": [
        f"start = {BASE} + ntl.max(rows) * {STRIDE}",
        "block = ntl.make_block_ptr(start, (1,), (1,), (0,), (4,), (0,))",
        "y = ntl.load(block, boundary_check=(0,), padding_option='zero')",
    ],
    "range": [
        f"start = (ntl.max(rows) - 1) * {STRIDE}",
        "for at in range(start, start + 1):",
        f"    y = ntl.load({BASE} + at)",
    ],
    "or": [f"y = ntl.load({BASE} + (rows * {STRIDE} | 0))"],
    "mask first": [f"y = ntl.load({BASE} + (-1 & rows * {STRIDE}))"],
    "abs": [f"y = ntl.load({BASE} + ntl.abs(rows * {STRIDE}))"],
    "list": [f"at = [rows * {STRIDE}, rows]", f"y = ntl.load({BASE} + at[0])"],
    "comprehension": [f"at = [rows * {STRIDE} for _ in (0,)]", f"y = ntl.load({BASE} + at[0])"],
    "divided in a helper": [f"y = packed({BASE}, rows * 2, {STRIDE})"],
    "divided": [f"y = ntl.load({BASE} + rows * {STRIDE} * 3 // 3)"],
    "bound of a mask": [
        f"at = rows * {STRIDE}",
        f"y = ntl.load({BASE} + at, mask=at < t.source.shape[0] * {STRIDE}, other=0)",
    ],
    "bound of a while": [
        "at = 0",
        f"while at < 4 * {STRIDE}:",
        f"    y = ntl.load({BASE} + at)",
        f"    at += {STRIDE}",
    ],
}


@pytest.mark.parametrize("name", NOT_WIDENED)
def test_a_far_address_is_right_or_refused(tmp_path, far, name):
    assert_as_on_a_near_table(tmp_path, NOT_WIDENED[name], far)


WIDE_ROW = f"ntl.load({BASE} + row.to(ntl.int64) * {STRIDE})"

HASHES = {
    "shift and add": [
        "h = rows + 5381",
        "for i in range(6):",
        "    h = (h << 5) + h + rows",
        "row = (h % 3 + 3) % 3",
        f"y = {WIDE_ROW}",
    ],
    "constexpr factor": ["row = (rows * FACTOR % 3 + 3) % 3", f"y = {WIDE_ROW}"],
    "sign extension": ["row = rows + 0", f"y = {WIDE_ROW} + (row << 31 >> 31)"],
    "random": ["at = rows - 1", "row = at + 1", f"y = {WIDE_ROW} + ntl.randint(7, at) % 100"],
    "of offsets": [f"y = ntl.load({BASE} + (y.offsets(0) * 1103515245 % 3 + 3) % 3 * {STRIDE})"],
    "bytes": [
        "row = ntl.minimum((rows + 255).to(ntl.uint8) + 1, 3)",
        f"y = {WIDE_ROW}",
    ],
    "shared helper": ["row = times(rows, 1)", f"y = {WIDE_ROW} + times(rows, FACTOR) % 11"],
    "within the helper": [f"y = fetch_and_hash({BASE}, rows + 0, {STRIDE})"],
}


@pytest.mark.parametrize("name", HASHES)
def test_widening_an_address_leaves_a_hash_alone(tmp_path, far, name):
    assert_as_on_a_near_table(tmp_path, HASHES[name], far)


ALREADY_WIDE = {
    "scaled": ["row = rows + 0", f"y = {WIDE_ROW} * row"],
    "unpacked": ["row, _ = neighbours(rows)", f"y = {WIDE_ROW}"],
    "block pointer in a loop": [
        f"block = ntl.make_block_ptr({BASE}, (4,), ({STRIDE},), (0,), (1,), (0,))",
        "total = rows * 0",
        "for i in range(4):",
        "    total += ntl.load(block)",
        "    block = ntl.advance(block, (1,))",
        "y = total",
    ],
    "block offset": [
        "row = ntl.min(rows) + 0",
        f"block = ntl.make_block_ptr({BASE}, (1,), (1,), (row,), (4,), (0,))",
        f"y = {WIDE_ROW} + ntl.load(block, boundary_check=(0,), padding_option='zero')",
    ],
}


@pytest.mark.parametrize("name", ALREADY_WIDE)
def test_a_far_address_that_stock_gets_right_stays_right(tmp_path, far, name):
    lines = ALREADY_WIDE[name]
    expected = gather(tmp_path, lines, tensor(ROWS, dtype=torch.int8), as_stock=True)

    assert gather(tmp_path, lines, far, as_stock=True) == expected, "stock is wrong too"
    assert gather(tmp_path, lines, far) == expected


def test_a_helpers_constexpr_stays_a_constant(tmp_path, far):
    assert_as_on_a_near_table(tmp_path, [f"y = halves({BASE}, rows, {STRIDE}, 16)"], far)


@pytest.fixture
def timed(clock):
    """Candidates really run, as on a GPU, and a block of 64 is the fastest."""
    return clock(lambda config: 1 + abs(config.block_sizes[0][1] - 64))


def tuned(folder, arrangement, parameters, lines, *ranks):
    application = application_of(folder, parameters, *lines, before=HELPERS)

    return make(arrangement, application, tensors(*ranks, other=0), num_warps=8)


def blocks_and_one():
    block = block_size(32, 128)

    return lambda y, other: (y.tile((block,)), other.tile((1,)))


def test_tuning_undoes_an_output_that_a_raw_load_reaches_past_its_view(tmp_path, timed):
    lines = ["y = ntl.load(first.source.data_ptr() + 1 + y.offsets(0)) + 1"]
    buffer = tensor([0] * 129)
    tuned(tmp_path, blocks_and_one(), "y, first", lines, 1, 1)(buffer[1:], buffer[:1])

    assert buffer[1:].tolist() == [1] * 128


ADDRESS = "ntl.load(table.source.data_ptr())"


@pytest.mark.filterwarnings("ignore::ninetoothed_spec.SpecializationWarning")
def test_tuning_undoes_an_output_that_is_read_through_a_table(tmp_path, timed):
    lines = [f"y = ntl.load({ADDRESS}.to(ntl.pointer_type(ntl.float32)) + y.offsets(0)) + 1"]
    y = tensor([0] * 128)
    table = tensor([y.data_ptr()], dtype=torch.int64)
    tuned(tmp_path, blocks_and_one(), "y, table", lines, 1, 1)(y, table)

    assert y.tolist() == [1] * 128


@pytest.mark.filterwarnings("ignore::ninetoothed_spec.SpecializationWarning")
def test_tuning_minds_a_pointer_that_a_helper_casts(tmp_path, timed):
    lines = [f"add_at({ADDRESS}, x.source.data_ptr(), ntl.sum(x))"]
    total = tensor([0])
    table = tensor([total.data_ptr()], dtype=torch.int64)
    tuned(tmp_path, blocks_and_one(), "x, table", lines, 1, 1)(tensor([1] * 128), table)

    assert total.item() == 128


def test_tuning_undoes_partial_sums_beside_a_column_that_is_read(tmp_path, timed):
    block, columns = block_size(32, 128), tensor([[0, 1]] * 8)

    def arrangement(x, y, sums, scales):
        return x.tile((block,)), y.tile((block,)), sums.tile((1,)), scales.tile((1,))

    lines = ["sums = ntl.sum(x)", "y = x * scales"]
    kernel = tuned(tmp_path, arrangement, "x, y, sums, scales", lines, 1, 1, 1, 1)
    kernel(tensor([1] * 256), strided((256,)), columns[:, 0], columns[:, 1])

    assert columns[:, 0].tolist() == [64] * 4 + [0] * 4


def test_tuning_undoes_the_diagonal_blocks_of_other_sizes(tmp_path, timed):
    block, y = block_size(32, 128), tensor([[0] * 128] * 128)

    def arrangement(x, y):
        return x.tile((1,)), y.tile((block, block)).tile((-1, -1))

    lines = ["for i in range(y.shape[0]):", "    y[i, i] = 1.0"]
    tuned(tmp_path, arrangement, "x, y", lines, 1, 2)(tensor([0] * 4), y)

    assert y.sum() == 2 * 64 * 64


@pytest.mark.interpreter
def test_an_index_that_is_only_deleted_stays_bound(tmp_path):
    application, y = application_of(tmp_path, "x, y", "n = 3", "del n", "y = x"), strided((4,))

    for maker in (ninetoothed.make, make):
        maker(tiled(4), application, tensors(1, 1))(counting(4), y.zero_())

        assert y.tolist() == [1, 2, 3, 4]


WRITERS = """
@triton.jit
def put(pointer, values):
    triton.language.store(pointer + triton.language.arange(0, 8), values)

@triton.jit
def put_pair(pointer, pair):
    triton.language.store(pointer + triton.language.arange(0, pair[1]), pair[0])

@triton.jit
def put_ones(pointer, SIZE: triton.language.constexpr):
    triton.language.store(pointer + triton.language.arange(0, SIZE), 1.0)

@triton.jit
def put_either(pointer, FLAG: triton.language.constexpr):
    put(pointer, 1.0) if FLAG else put(pointer, 2.0)
"""

COMPILES = """
import pathlib

import offline
import torch
from kernels import tensors
from support import application_of, tiled

from ninetoothed_spec import make

application = application_of(pathlib.Path(__file__).parent, "x, y", *{lines!r}, before={before!r})
kernel, x = make(tiled(8), application, tensors(1, 1)), torch.zeros(8)
values = kernel._binder.bind((x, x.clone()), {{}}).values
kernel._kernel.warmup(*values, grid=(1,))
offline.compiled(kernel, x, x.clone())
"""

OUTPUT = "y.source.data_ptr()"

ORDERED = {
    "constant in a tuple": [f"put_pair({OUTPUT}, (x + 1, 8))"],
    "shape of a value": [f"put_ones({OUTPUT}, (x + 1).shape[0])"],
    "strides of a descriptor": [
        f"d = ntl.make_tensor_descriptor({OUTPUT}, [8, 8], [ntl.max(x).to(ntl.int64), 1], [8, 8])",
        "x = ntl.sum(d.load([0, 0]), 0)",
    ],
    "helper without a result": [f"put_either({OUTPUT}, True)"],
}


@pytest.mark.parametrize("name", ORDERED)
def test_a_kernel_still_compiles_with_its_barriers(tmp_path, name):
    script = COMPILES.format(lines=ORDERED[name], before=WRITERS)

    run_script(tmp_path, script, TRITON_INTERPRET=None, CUDA_VISIBLE_DEVICES="")
