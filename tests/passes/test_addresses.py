"""Addresses that the application computes itself are right past 2**31, or refused."""

import re

import pytest
import torch
from aot_support import menu_of, values_of
from kernels import tensors
from ninetoothed import Tensor, int8, int32
from support import DEVICE, application_of, run_script, strided, tensor, tiled

from ninetoothed_spec import TilingHint, explain, make

HELPERS = """
@triton.jit
def fetch(pointer, row, stride):
    return triton.language.load(pointer + row * stride)

@triton.jit
def start_of(row, stride):
    return row * stride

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
def start_and_hash(row, stride):
    return row * stride, row * 1103515245

@triton.jit
def climb(pointer, at, row, stride):
    for i in range(3):
        at += triton.language.where(i < row, stride, 0)
    return triton.language.load(pointer + at)

@triton.jit
def start_or_row(row, stride):
    if stride > 1:
        return row * stride
    return row
"""

BASE, STRIDE = "t.source.data_ptr()", "t.source.stride(0)"

GATHERS = {
    "product": [f"y = ntl.load({BASE} + rows * {STRIDE})"],
    "locals": [
        f"stride = {STRIDE}",
        "start = rows * stride",
        f"p = {BASE} + start",
        "y = ntl.load(p)",
    ],
    "literal": [f"y = ntl.load({BASE} + y.offsets(0) * 2**30)"],
    "cast pointer": [f"y = ntl.load(({BASE} + rows * 2**30).to(ntl.pointer_type(ntl.int8)))"],
    "cast literal": [f"y = ntl.load({BASE} + (rows * 2**30).to(ntl.int64))"],
    "shift": [f"y = ntl.load({BASE} + (rows << 30))"],
    "list of literals": ["at = [rows * 2**30, rows]", f"y = ntl.load({BASE} + at[0])"],
    "late cast": [f"y = ntl.load({BASE} + (rows * {STRIDE}).to(ntl.int64))"],
    "halved": [f"y = ntl.load({BASE} + rows * {STRIDE} * 2 // 2)"],
    "masked": [f"at = rows * {STRIDE}", f"y = ntl.load({BASE} + at, mask=at >= 0, other=0)"],
    "loop": [
        "at = rows * 0",
        "for i in range(3):",
        f"    at += ntl.where(i < rows, {STRIDE}, 0)",
        f"y = ntl.load({BASE} + at)",
    ],
    "branch": [
        "at = rows",
        f"if {STRIDE} > 1:",
        f"    at = rows * {STRIDE}",
        f"y = ntl.load({BASE} + at)",
    ],
    "helper": [f"y = fetch({BASE}, rows, {STRIDE})"],
    "helper's result": [f"y = ntl.load({BASE} + start_of(rows, {STRIDE}))"],
}


@pytest.fixture(scope="module")
def table():
    """Four rows of one byte. An address that wraps still lies in the untouched pages."""
    buffer = torch.empty(5 * 2**30 + 1, dtype=torch.int8, device=DEVICE)

    return buffer.as_strided((4, 1), (2**30, 1), 2**31).copy_(torch.tensor([[5], [6], [7], [8]]))


def arrangement(rows, y, t):
    return *tiled(4)(rows, y), t.tile((1,) * t.ndim)


def run(folder, lines, table, rank=2, hint=None):
    application = application_of(folder, "rows, y, t", *lines, before=HELPERS)
    kernel = make(arrangement, application, tensors(1, 1, rank), hint=hint)
    args = (tensor(range(4), dtype=torch.int32), strided((4,), dtype=torch.int64), table)
    kernel(*args)

    return args[1].tolist(), explain(kernel, *args)


@pytest.mark.parametrize("name", GATHERS)
def test_a_far_row_is_reached(tmp_path, table, name):
    assert run(tmp_path, GATHERS[name], table)[0] == [5, 6, 7, 8]


@pytest.mark.parametrize("hint", [TilingHint(), TilingHint(index_width=32)])
def test_the_fallback_reaches_a_far_row(tmp_path, table, hint):
    result, report = run(tmp_path, GATHERS["product"], table, hint=hint)

    assert result == [5, 6, 7, 8] and report.variant_name == "stock_int64"


def test_dims_that_were_not_declared_count(tmp_path, table):
    assert run(tmp_path, GATHERS["literal"], table.T, rank=1)[0] == [5, 6, 7, 8]


def test_a_near_tensor_is_addressed_as_it_was_written(tmp_path):
    near = tensor([[5], [6], [7], [8]], dtype=torch.int8)
    result, report = run(tmp_path, GATHERS["locals"], near)

    assert result == [5, 6, 7, 8] and "int64" not in report.source


WIDE_ROW = f"ntl.load({BASE} + row.to(ntl.int64) * {STRIDE})"

ROUTES = {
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
    "swizzle": [f"y = ntl.load({BASE} + (rows * {STRIDE} ^ 1 ^ 1))"],
    "sum": [f"y = ntl.load({BASE} + ntl.cumsum(ntl.where(rows > 0, {STRIDE}, 0)))"],
    "constexpr of a helper": [f"y = halves({BASE}, rows, {STRIDE}, 16)"],
    "parameter in a loop": [f"y = climb({BASE}, rows * 0, rows, {STRIDE})"],
    "two results": [f"y = ntl.load({BASE} + start_or_row(rows, {STRIDE}))"],
    "unpacked into a loop": [
        "at, _ = neighbours(rows * 0)",
        "for i in range(3):",
        f"    at += ntl.where(i < rows, {STRIDE}, 0)",
        f"y = ntl.load({BASE} + at)",
    ],
}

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
    "without a cast": [
        "h = rows + 5381",
        "for i in range(6):",
        "    h = h * 32 + h + rows",
        f"y = ntl.load({BASE} + (h % 3 + 3) % 3 * {STRIDE})",
    ],
    "of data and offsets": [
        f"y = ntl.load({BASE} + ((rows * FACTOR % 2 + 2) % 2 + y.offsets(0) // 2) * {STRIDE})"
    ],
    "beside an offset": [
        f"at, h = start_and_hash(rows, {STRIDE})",
        f"y = ntl.load({BASE} + at) + h * 3 % 11",
    ],
    "byte product": [f"y = ntl.load({BASE} + ((rows * 2).to(ntl.uint8) * 128).to(ntl.int64))"],
    "random row": [f"y = ntl.load({BASE} + (ntl.randint(7, y.offsets()) & 3) * {STRIDE})"],
}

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
    "floats": ["row = ntl.floor(rows / 4 * t.source.shape[0])", f"y = {WIDE_ROW}"],
    "hashed product of sizes": [
        "row = rows // 4 * t.source.shape[0] + rows",
        f"y = {WIDE_ROW} + row * FACTOR % 11",
    ],
}

SPELLINGS = {**ROUTES, **HASHES, **ALREADY_WIDE}


def gatherer(folder, lines):
    def with_factor(rows, y, t, factor):
        return *arrangement(rows, y, t), factor

    application = application_of(folder, "rows, y, t, FACTOR", *lines, before=HELPERS)

    return make(with_factor, application, (*tensors(1, 1, 2), Tensor(0, constexpr=True)))


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_far_table_gives_what_stock_finds_in_a_near_one(tmp_path, table, name):
    kernel, rows = gatherer(tmp_path, SPELLINGS[name]), tensor(range(4), dtype=torch.int32)
    expected, y = (strided((4,), dtype=torch.int64) for _ in range(2))
    kernel._launch(rows, expected, tensor(table, dtype=torch.int8), 1103515245)
    kernel(rows, y, table, 1103515245)

    assert torch.equal(y, expected)


@pytest.mark.parametrize(
    "line",
    [
        f"ntl.load({BASE} + ntl.fma(rows, {STRIDE}, 0))",
        f"ntl.load({BASE} + ntl.cumprod(rows * t.source.shape[0]))",
        f"ntl.load(ntl.make_block_ptr({BASE}, (4,), (1,), (3 * {STRIDE},), (4,), (0,)))",
    ],
)
def test_an_offset_that_cannot_be_followed_is_refused(tmp_path, table, line):
    with pytest.raises(OverflowError, match="passes through"):
        run(tmp_path, [f"y = {line}"], table)


def test_what_is_widened_compiles(tmp_path):
    """The interpreter minds neither a local that changes type nor a constant that is lost."""
    script = """
        import pathlib

        import offline
        import torch
        from support import meta
        from test_addresses import SPELLINGS, gatherer

        rows, table = meta(4, dtype=torch.int32), meta(4, 2**30, dtype=torch.int8)[:, :1]

        for name in (
            *("block pointer in a loop", "constexpr of a helper", "parameter in a loop"),
            *("two results", "unpacked into a loop", "bound of a while", "range"),
        ):
            kernel = gatherer(pathlib.Path(__file__).parent, SPELLINGS[name])
            offline.compiled(kernel, rows, rows.clone(), table, 3)
    """

    run_script(tmp_path, script, TRITON_INTERPRET=None, CUDA_VISIBLE_DEVICES="")


@pytest.mark.parametrize("name", ["block pointer in a loop", "constexpr of a helper"])
def test_an_aot_variant_keeps_block_pointers_and_constants(tmp_path, name):
    declared = [Tensor(1, dtype=int32), Tensor(1, dtype=int32), Tensor(2, dtype=int8)]
    application = application_of(tmp_path, "rows, y, t", *SPELLINGS[name], before=HELPERS)
    *_, widest = menu_of(arrangement, application, declared).programs.values()
    widened = re.findall(r"(block|make_block_ptr\(.*|SIZE.*|HALF) \+ \S+cast\(0", widest.listing)

    assert (
        widest.name == "stock_int64"
        and not widened
        and ("halves_int64" in widest.listing) == ("helper" in name)
    )


def test_a_hash_within_an_address_wraps(tmp_path, table):
    lines = ["row = (rows * 1103515245 + 12345) % 3 & 3", f"y = ntl.load({BASE} + row * {STRIDE})"]
    hashed = torch.arange(4, dtype=torch.int32) * 1103515245 + 12345

    assert run(tmp_path, lines, table)[0] == (5 + (hashed.fmod(3) & 3)).tolist()


HASHED_TOO = [f"at = rows * {STRIDE}", f"y = ntl.load({BASE} + at) + at * 1103515245 % 7"]


def test_an_offset_that_also_feeds_a_hash_is_refused(tmp_path, table):
    with pytest.raises(OverflowError, match=r"addresses in `t`.*hash.*int64"):
        run(tmp_path, HASHED_TOO, table)

    widened = [HASHED_TOO[0].replace("rows", "ntl.cast(rows, ntl.int64)"), HASHED_TOO[1]]
    expected = [5 + row + row * 2**30 * 1103515245 % 7 for row in range(4)]

    assert run(tmp_path, widened, table)[0] == expected


@pytest.mark.parametrize(("lines", "is_served"), [(GATHERS["literal"], True), (HASHED_TOO, False)])
def test_an_aot_kernel_widens_its_addresses_or_has_no_variant(tmp_path, lines, is_served):
    declared = [Tensor(1, dtype=int32), Tensor(1, dtype=int32), Tensor(2, dtype=int8)]
    menu = menu_of(arrangement, application_of(tmp_path, "rows, y, t", *lines), declared)
    views = [(0, (4,), (1,)), (256, (4,), (1,))]
    near, far = (menu.choose(values_of(menu, [*views, (512, (4, 1), (n, 1))])) for n in (16, 2**30))

    assert "int64" not in near.name
    assert "+ tl.cast(0, tl.int64)" in far.listing if is_served else far is None
