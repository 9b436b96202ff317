"""Addresses that the application computes itself are right past 2**31, or refused."""

import pytest
import torch
from aot_support import menu_of, values_of
from kernels import tensors
from ninetoothed import Tensor, int8, int32
from support import DEVICE, application_of, strided, tensor, tiled

from ninetoothed_spec import TilingHint, explain, make

HELPERS = """
@triton.jit
def fetch(pointer, row, stride):
    return triton.language.load(pointer + row * stride)

@triton.jit
def start_of(row, stride):
    return row * stride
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
    "shift": [f"y = ntl.load({BASE} + (rows << 30))"],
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
    """Four rows of one byte. The pages between them are never touched."""
    buffer = torch.empty(3 * 2**30 + 1, dtype=torch.int8, device=DEVICE)

    return buffer.as_strided((4, 1), (2**30, 1)).copy_(torch.tensor([[5], [6], [7], [8]]))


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

    assert near.width == 32
    assert "+ tl.cast(0, tl.int64)" in far.source if is_served else far is None
