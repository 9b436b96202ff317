"""Programs in bands, persistent programs, and the stages of their loops."""

import re

import ninetoothed.language as ntl
import pytest
from pass_support import fired, misses
from product_support import FEW, attention, attention_call, matmul, on_a_gpu_of, result, whole
from support import meta

from ninetoothed_spec import explain


@pytest.mark.parametrize("rows", [2, 3, 16])
@pytest.mark.parametrize("without", [[], ["persist"]])
def test_bands_cover_each_tile_once(rows, without):
    """The application adds to its output, so a tile that is taken twice shows."""

    with on_a_gpu_of(3, {"bands.BAND_ROWS": rows}):
        report = matmul(adds_to_output, without=without)(
            whole(70, 32), whole(32, 48), whole(70, 48)
        )

    assert "bands" in fired(report) and ("persist" in fired(report)) == (not without)


def adds_to_output(input, other, output):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        accumulator += ntl.dot(input[k], other[k])

    output = output + accumulator


def test_a_batch_runs_on_through_the_bands():
    with on_a_gpu_of(FEW):
        report = matmul(ndim=3)(whole(3, 40, 32), whole(3, 32, 48), result(3, 40, 48))

    assert {"bands", "persist"} <= fired(report)
    assert f"[{FEW},]" in report.source


def test_causal_programs_start_with_the_longest():
    with on_a_gpu_of(FEW):
        report = attention(causal)(*attention_call(50, 50, heads=6, key_heads=3))

    assert "the longest first" in "".join(map(str, report.remarks))


def causal(query, key, value, output, totals, window):
    for head in range(query.shape[0]):
        sums = ntl.zeros(query[head].shape, dtype=ntl.float32)

        for j in range(key.shape[0]):
            is_seen = key[j].offsets(-2)[None, :] <= query[head].offsets(-2)[:, None]
            scores = ntl.where(is_seen, ntl.dot(query[head], ntl.trans(key[j])), 0.0)
            sums += ntl.dot(scores.to(ntl.float16), value[j])

        output[head] = sums


def numbered(input, other, output):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        accumulator += ntl.dot(input[k], other[k])

    output = accumulator + ntl.program_id(0)


def test_a_kernel_that_asks_for_its_number_keeps_its_programs():
    with on_a_gpu_of(FEW):
        report = matmul(numbered)(whole(48, 32), whole(32, 48), result(48, 48))

    assert fired(report).isdisjoint(("bands", "persist")) and "`program_id`" in misses(report)


@pytest.mark.interpreter
def test_programs_that_write_one_element_keep_their_order():
    with on_a_gpu_of(FEW):
        report = matmul()(whole(48, 32), whole(32, 48), result(48, 48, strides=(16, 1)))

    assert fired(report).isdisjoint(("bands", "persist"))


@pytest.mark.parametrize(("given", "stages"), [(1, ["7"]), (6, [])])
def test_a_persistent_program_fills_the_shared_memory_with_stages(given, stages):
    """A step loads 1 KiB."""
    limits = {"persist._EPILOGUE_BYTES": 0}

    with on_a_gpu_of(FEW, limits, shared_bytes=10 * 1024):
        report = matmul(num_stages=given)(whole(48, 64), whole(64, 48), result(48, 48))

    assert re.findall(r"num_stages=(\d)", report.source) == stages


def test_a_store_of_single_elements_keeps_a_program_for_each_tile():
    with on_a_gpu_of(FEW):
        report = matmul()(whole(48, 32), whole(32, 48), result(48, 48, strides=(49, 1)))

    assert "descriptors" in fired(report) and "persist" not in fired(report)


@pytest.mark.parametrize(("depth", "is_banded"), [(512, False), (8192, True)])
def test_operands_that_stay_in_the_cache_need_no_bands(depth, is_banded):
    report = explain(matmul().kernel, meta(4096, depth), meta(depth, 4096), meta(4096, 4096))

    assert ("bands" in fired(report)) == is_banded


@pytest.mark.parametrize(("multiprocessors", "stages"), [(3, ["8"]), (1, [])])
def test_a_program_with_a_multiprocessor_to_itself_loads_further_ahead(multiprocessors, stages):
    with on_a_gpu_of(multiprocessors, {"persist.MIN_TILE": 10**6}):
        report = matmul(num_stages=2)(whole(16, 96), whole(96, 32), result(16, 32))

    assert re.findall(r"num_stages=(\d+)", report.source) == stages
