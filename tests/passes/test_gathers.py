"""An index from data keeps its two bounds, and the rest of its access is simplified."""

import ninetoothed.language as ntl
import pytest
import torch
from kernels import tensors
from pass_support import fired, misses
from support import Pair, application_of, counting, strided, tensor


def embedding(indices, table, y):
    row = indices
    y = table[row]


def by_rows(indices, table, y):
    y, table = y.tile((1, 8)), table.tile((1, 8))
    y.dtype, table.dtype = y.dtype.squeeze(0), table.dtype.squeeze(0)
    table = table.tile((-1, 1)).expand((y.shape[0], -1))
    table.dtype = table.dtype.squeeze(1)

    return indices.tile((1,)).unsqueeze(1).expand((-1, y.shape[1])), table, y


def embedding_by_source(indices, table, y):
    row = indices
    y = table.source[row[:, None], y.offsets(1)[None, :]]


def by_blocks(indices, table, y):
    y = y.tile((2, 8))

    return indices.tile((2,)).unsqueeze(1).expand((-1, y.shape[1])), table.tile((1, 1)), y


def looked_up(table, rows):
    return [table[r].tolist() if 0 <= r < len(table) else [-5] * table.shape[1] for r in rows]


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64])
def test_only_the_bounds_on_the_index_stay(dtype):
    rows, table, y = [2, -1, 19, 20], counting(20, 16), strided((4, 16))
    report = Pair(by_rows, embedding, tensors(1, 2, 2, other=-5))(
        tensor(rows, dtype=dtype), table, y
    )

    assert y.tolist() == looked_up(table, rows)
    assert "mask=(row < table_size_0) & (row >= 0)," in report.source


@pytest.mark.parametrize("parts", [(by_rows, embedding), (by_blocks, embedding_by_source)])
@pytest.mark.parametrize("width", [32, 19, 3])
def test_a_program_takes_several_rows(large, parts, width):
    rows, table, y = [2, -1, 0, 6, 5, 2, 2**32], counting(6, width), strided((7, width))
    report = Pair(*parts, tensors(1, 2, 2, other=-5))(tensor(rows, dtype=torch.int64), table, y)

    assert y.tolist() == looked_up(table, rows) and "retile" in fired(report)


def one_of_tiles(indices, x, y):
    return indices.tile((1,)), x.tile((4,)).tile((-1,)).expand(indices.shape), y.tile((4,))


def test_a_ragged_last_tile_keeps_its_bound():
    rows, y = tensor([1, 0], dtype=torch.int32), strided((8,))
    Pair(one_of_tiles, embedding, tensors(1, 1, 1, other=0))(rows, counting(6), y)

    assert y.tolist() == [5, 6, 0, 0, 1, 2, 3, 4]


def unsigned(indices, table, y):
    row = ntl.cast(indices, ntl.uint32)
    y = table[row]


def test_an_unsigned_index_keeps_what_stops_it_below_zero():
    def padded(indices, x, y):
        return one_of_tiles(indices, x.pad(((2, 0),)), y)

    rows, y = tensor([0, 1], dtype=torch.int32), strided((8,))
    Pair(padded, unsigned, tensors(1, 1, 1, other=0))(rows, counting(6), y)

    assert y.tolist() == [0, 0, 1, 2, 3, 4, 5, 6]


def narrow(indices, table, y):
    row = indices
    y = table.source[row, row * 50]


def test_arithmetic_in_a_narrow_type_still_wraps():
    def arrangement(indices, table, y):
        return indices.tile((2,)), table.tile((1, 1)), y.tile((2,))

    rows, y = tensor([1, 3], dtype=torch.int8), strided((2,))
    Pair(arrangement, narrow, tensors(1, 2, 1, other=0))(rows, counting(4, 200), y)

    assert y.tolist() == [251, 0]


def test_an_index_with_an_effect_is_evaluated_as_often_as_before(tmp_path):
    lines = ("counter = indices.source.data_ptr()", "y = table[ntl.atomic_add(counter, 1)]")
    application = application_of(tmp_path, "indices, table, y", *lines)
    count, pair = (
        tensor([0], dtype=torch.int32),
        Pair(one_of_tiles, application, tensors(1, 1, 1, other=0)),
    )
    report = pair(count, counting(64), strided((4,)))

    assert report.hit and count.item() > 3


def scatter(indices, table, y):
    row = indices
    table[row] = y


@pytest.mark.interpreter
def test_a_scatter_keeps_its_order(large):
    rows, table = tensor([1, 1, 0], dtype=torch.int32), strided((2, 8))
    report = Pair(by_rows, scatter, tensors(1, 2, 2))(rows, table, values := counting(3, 8))

    assert torch.equal(table, values[[2, 1]]) and "one index from data" in misses(report)


def by_whole_rows(indices, table, y):
    y, table = y.tile((1, 8)).squeeze(1), table.tile((1, 8)).squeeze(1)

    return indices.tile((1,)), table.tile((-1,)).expand(y.shape), y


def test_one_tile_a_row_is_retiled_only_if_it_covers_the_row(large):
    pair = Pair(by_whole_rows, embedding, tensors(1, 2, 2, other=0))
    rows = tensor([2, 0, 1], dtype=torch.int64)

    assert "retile" in fired(pair(rows, counting(3, 6), strided((3, 6))))
    assert "retile" not in fired(pair(rows, counting(3, 9), strided((3, 9))))


def by_groups_of_rows(indices, table, y):
    y = y.tile((1, 8)).tile((3, 1))
    table = table.tile((1, 8)).tile((-1, 1)).expand((y.shape[0], -1))
    y.dtype, table.dtype = y.dtype.squeeze(1), table.dtype.squeeze(1)

    return indices.tile((3,)).unsqueeze(1).expand((-1, y.shape[1])), table, y


@pytest.mark.parametrize(
    ("line", "is_retiled"),
    [
        ("y[i] = table[row]", True),
        ("y[i] = table[row] + i", False),
        ("y[0] = table[row]", False),
        ("y[i] = table[row] + y[i - 1]", False),
        ("last = last + table[row]; y[i] = last", False),
    ],
)
def test_a_loop_over_rows_is_retiled_if_its_steps_are_apart(large, tmp_path, line, is_retiled):
    lines = ["last = table[0]", "for i in range(3):", "    row = indices[i]", f"    {line}"]
    application = application_of(tmp_path, "indices, table, y", *lines)
    rows, table, y = [2, -1, 0, 6, 5, 2, 1], counting(6, 16), strided((7, 16))
    pair = Pair(by_groups_of_rows, application, tensors(1, 2, 2, other=-5))

    assert ("retile" in fired(pair(tensor(rows, dtype=torch.int64), table, y))) == is_retiled
    assert (y.tolist() == looked_up(table, rows)) == is_retiled
