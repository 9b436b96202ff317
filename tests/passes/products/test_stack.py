"""A tile is no taller than its data, and heads that share keys share a tile."""

import ninetoothed.language as ntl
import pytest
from pass_support import fired, misses
from product_support import FEW, MANY, attention, attention_call, matmul, on_a_gpu_of, result, whole


def heights(report):
    return [
        str(remark) for remark in report.remarks if remark.fired and remark.pass_name == "stack"
    ]


@pytest.mark.parametrize(("rows", "height"), [(1, 16), (16, 16), (17, 32), (40, None)])
def test_a_short_product_gets_a_short_tile(rows, height):
    with on_a_gpu_of(FEW):
        report = matmul(rows=64)(whole(rows, 32), whole(32, 48), result(rows, 48))

    assert heights(report) == [f"stack fired: a tile has {height} rows"] * bool(height)


@pytest.mark.parametrize("multiprocessors", [FEW, MANY])
@pytest.mark.parametrize(("queries", "group", "height"), [(1, 7, 16), (3, 5, 32), (8, 2, 16)])
def test_heads_that_share_keys_share_a_tile(multiprocessors, queries, group, height):
    with on_a_gpu_of(multiprocessors):
        report = attention(rows=32)(*attention_call(queries, 70, 30, 2 * group, 2))

    assert heights(report) == [
        f"stack fired: a tile has {height} rows, and holds those of the programs that share its "
        "other operands"
    ]


def test_a_taller_call_after_a_short_one_is_right():
    with on_a_gpu_of(FEW):
        pair = attention(rows=32)

        for queries, group in (2, 4), (5, 4), (2, 12), (30, 4):
            report = pair(*attention_call(queries, 40, heads=2 * group, key_heads=2))

    assert "stack" not in fired(report)


def centred(input, other, output):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        accumulator += ntl.dot(input[k], other[k])

    output = accumulator - ntl.sum(accumulator + 1, 0)[None, :]


def test_rows_that_see_one_another_keep_their_tile():
    with on_a_gpu_of(FEW):
        report = matmul(centred, rows=64)(whole(5, 32), whole(32, 48), result(5, 48))

    assert "stack" not in fired(report) and "depends on the others" in misses(report)
