"""Tuning leaves exactly one run's effects, or takes its first guess and says so."""

import warnings

import ninetoothed.language as ntl
import pytest
import torch
from kernels import add, tensors
from ninetoothed import block_size
from support import DEVICE, application_of, flat, forget_kernels, strided, tensor

from ninetoothed_spec import SpecializationWarning, clear_cache, explain, make, memory
from ninetoothed_spec.operators import OPERATORS
from ninetoothed_spec.runtime import planner, stored
from ninetoothed_spec.tuning import classes, snapshot, store, tuner


@pytest.fixture
def timed(clock):
    """Candidates really run, as on a GPU, and a block of 64 is the fastest."""
    return clock(lambda config: 1 + abs(config.block_sizes[0][1] - 64) + (config.num_warps != 8))


def beside(x, y):
    return x.tile((block_size(32, 128),)), y.tile((1,))


HELPER = "@triton.jit\ndef put(pointer, value):\n    triton.language.store(pointer, value)\n"

PLACE = "y.source.data_ptr() + ntl.program_id(0)"

PARTIAL_SUMS = {
    "indexed": ["y.source[ntl.program_id(0)] = ntl.sum(x)"],
    "raw": [f"ntl.store({PLACE}, ntl.sum(x))"],
    "helper": [f"put({PLACE}, ntl.sum(x))"],
    "atomic": [f"ntl.atomic_add({PLACE}, ntl.sum(x))"],
}


@pytest.mark.parametrize("name", PARTIAL_SUMS)
def test_no_other_candidates_partial_sums_stay(tmp_path, timed, name):
    y = tensor([0] * 8)
    application = application_of(tmp_path, "x, y", *PARTIAL_SUMS[name], before=HELPER)
    make(beside, application, tensors(1, 1, other=0), num_warps=8)(tensor([1] * 256), y)

    assert len(set(timed)) > 1 and y.tolist() == [64] * 4 + [0] * 4


def test_a_raw_store_past_the_view_that_was_passed_is_undone(tmp_path, timed):
    y = tensor([0] * 8)
    application = application_of(tmp_path, "x, y", *PARTIAL_SUMS["raw"])
    make(beside, application, tensors(1, 1, other=0), num_warps=8)(tensor([1] * 256), y[:1])

    assert y.tolist() == [64] * 4 + [0] * 4


SOME_TILES = {
    "return": (["if ntl.sum(x[0]) > 40:", "    return", "y[0] = x[0]"], 0),
    "while": (["n = ntl.sum(x[0])", "while n < 40:", "    y[0] = x[0]", "    n += 40"], 0),
    "data": (["for i in range((ntl.sum(x[0]) < 40).to(ntl.int32)):", "    y[0] = x[0]"], 0),
    "first": (["y[0] = x[0]"], 64),
    "every other": (["for i in range(0, x.shape[0], 2):", "    y[i] = x[i]"], 64 + 32),
    "doubled": (["for i in range(x.shape[0]):", "    y[i + i] = x[i + i]"], 64 + 32),
}


@pytest.mark.parametrize("name", SOME_TILES)
def test_no_store_stays_that_only_another_block_size_makes(tmp_path, timed, name):
    (lines, count), block, y = SOME_TILES[name], block_size(32, 64), tensor([0] * 160)

    def arrangement(x, y):
        return x.tile((block,)).tile((-1,)), y.tile((block,)).tile((-1,))

    application = application_of(tmp_path, "x, y", *lines)
    make(arrangement, application, tensors(1, 1, other=0), num_warps=8)(tensor([1] * 160), y)

    assert y.sum() == count


@pytest.mark.parametrize("name", OPERATORS)
def test_an_ordinary_output_is_not_copied(name):
    operator = OPERATORS[name]
    launch = operator.prepare(*(torch.empty(s, device="meta") for s in operator.sample_shapes))
    kernel = launch.kernel(make)
    call = kernel.runner.check(launch.args, dict(launch.kwargs))
    effects, tuning = kernel.runner.planner.effects_of(call), kernel.runner.planner.tuner

    assert tuning is None or tuning._steady_outputs(call, effects) == effects.writes


def refuse_memory(monkeypatch):
    def refuse(tensor):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(memory, "distinct_elements", refuse)


@pytest.mark.parametrize(
    ("lines", "limit", "cause"),
    [
        (PARTIAL_SUMS["indexed"], refuse_memory, "no memory"),
        (PARTIAL_SUMS["raw"], lambda patch: patch.setattr(snapshot, "MAX_RAW_BYTES", 0), "MiB"),
        (
            [
                f"at = ({PLACE}).to(ntl.int64)",
                "ntl.store(at.to(ntl.pointer_type(ntl.float32)), ntl.sum(x))",
            ],
            lambda patch: None,
            "a pointer that it casts",
        ),
    ],
)
def test_a_run_that_cannot_be_undone_is_not_timed(
    tmp_path, monkeypatch, timed, lines, limit, cause
):
    kernel = make(beside, application_of(tmp_path, "x, y", *lines), tensors(1, 1, other=0))
    x, y = tensor([1] * 256), tensor([0] * 8)
    limit(monkeypatch)

    with pytest.warns(SpecializationWarning, match=f"first guess.*{cause}"):
        kernel(x, y)

    assert y.sum() == 256 and not timed and cause in explain(kernel, x, y).remarks[-1].reason


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["indexed", "raw"])
def test_a_store_into_a_large_cache_runs_with_little_memory_free(tmp_path, name):
    kernel = make(
        beside, application_of(tmp_path, "x, y", *PARTIAL_SUMS[name]), tensors(1, 1, other=0)
    )
    x, cache = torch.ones(1024, device=DEVICE), torch.zeros(2**28, device=DEVICE)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**29
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])

    try:
        with pytest.warns(SpecializationWarning, match="first guess"):
            kernel(x, cache)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)

    assert cache.sum() == 1024


def fail(*args, **kwargs):
    raise ZeroDivisionError("planted")


FAULTS = {
    "effects": (planner, "find_effects"),
    "growth": (tuner, "lanewise_obstacle"),
    "classifier": (classes.Classifier, "__init__"),
    "class": (classes.Classifier, "classify"),
    "space": (tuner, "Space"),
    "footprint": (tuner, "steady_outputs"),
    "search": (tuner, "search"),
    "store": (store.Record, "save"),
    "stored layout": (stored.Stored, "by_layout"),
    "stored class": (stored.Stored, "by_class"),
    "saving": (stored.Stored, "save_layout"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_around_tuning_warns_once_and_runs_once(monkeypatch, timed, fault):
    monkeypatch.setattr(*FAULTS[fault], fail)

    def add_twice_in_place():
        kernel = make(flat(block_size(512, 1024)), add, tensors(1, 1, 1), num_warps=4)

        for size in (100, 3000):
            x = tensor([1] * size)
            kernel(x, x, x)

            assert x.tolist() == [2] * size

        return explain(kernel, x, x, x)

    with pytest.raises(ZeroDivisionError):
        add_twice_in_place()

    monkeypatch.delenv("NINETOOTHED_SPEC")
    clear_cache()
    forget_kernels()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        report = add_twice_in_place()

    assert [w.category for w in caught].count(SpecializationWarning) == 1
    assert report.hit


def append_and_read(y, cache, new, slot):
    slot = new
    y = cache


def append_if_small(y, cache, new, slot):
    if ntl.sum(new) < 40:
        slot = new

    y = cache


@pytest.mark.parametrize(("application", "total"), [(append_and_read, 128), (append_if_small, 0)])
def test_only_a_plain_append_is_left_as_the_candidates_made_it(timed, application, total):
    """The grid covers the slot under one block size alone, as in ntops' attention."""
    block, cache = block_size(32, 128), tensor([0] * 128)

    def arrangement(y, *others):
        return y.tile((1,)), others[0].tile((1,)), *(t.tile((block,)) for t in others[1:])

    kernel = make(arrangement, application, tensors(1, 1, 1, 1), num_warps=8)
    kernel(tensor([0]), cache, tensor([1] * 128), cache)

    assert cache.sum() == total


ADD_AT = """
@triton.jit
def add_at(address, like, value):
    triton.language.atomic_add(address.to(like.dtype), value)
"""


def tuned(folder, arrangement, parameters, lines, *ranks):
    application = application_of(folder, parameters, *lines, before=ADD_AT)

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


@pytest.mark.parametrize(("size", "count"), [(128, 2 * 64 * 64), (65, 64 * 64 + 1)])
def test_tuning_undoes_the_diagonal_blocks_of_other_sizes(tmp_path, timed, size, count):
    block, y = block_size(32, 128), tensor([[0] * size] * size)

    def arrangement(x, y):
        return x.tile((1,)), y.tile((block, block)).tile((-1, -1))

    lines = ["for i in range(y.shape[0]):", "    y[i, i] = 1.0"]
    tuned(tmp_path, arrangement, "x, y", lines, 1, 2)(tensor([0] * 4), y)

    assert y.sum() == count


@pytest.mark.parametrize(
    ("part", "whole", "expected"),
    [
        (lambda t: t[:, 5:6], lambda t: t[:, :6], True),
        (lambda t: t[:, -1], lambda t: t.transpose(0, 1)[None].expand(3, -1, -1, -1), True),
        (lambda t: t[1].flatten(), lambda t: t, True),
        (lambda t: t[:, 5:7], lambda t: t[:, :6], False),
        (lambda t: t[..., 0], lambda t: t[..., 1:], False),
        (lambda t: t[..., 1::2], lambda t: t[..., ::2], False),
    ],
)
def test_an_append_goes_to_a_slice_of_what_is_read(part, whole, expected):
    cache = torch.empty(2, 8, 4)

    assert snapshot._is_within(part(cache), whole(cache)) == expected
