"""After `freeze()`, calls of any size run what was compiled before."""

import gc
import logging
import threading
import weakref

import product_support
import pytest
import support
import torch
from aot_support import needs_compiler, run_on_stand_in
from kernels import add, copy, tensors
from ninetoothed import Tensor, block_size
from support import DEVICE, Pair, counting, flat, meta, strided, tiled

import ninetoothed_spec
from ninetoothed_spec import FrozenError, explain, freeze, make, operators, unfreeze
from ninetoothed_spec.runtime import freezing, runner
from ninetoothed_spec.tally import TALLY


@pytest.fixture(autouse=True)
def _only_its_own_kernels(monkeypatch):
    support.forget_kernels()
    monkeypatch.setattr(runner, "RUNNERS", own := weakref.WeakSet())
    monkeypatch.setattr(freezing, "RUNNERS", own)
    # With all of the tests' modules in memory, each collection takes long.
    monkeypatch.setattr(gc, "collect", lambda: 0)


def waits():
    return [TALLY[key] for key in ("compilations", "tunings", "unserved")]


def new_add():
    return make(flat(block_size(16, 64)), add, tensors(2, 2, 2), num_warps=1)


def added(kernel, x, z=None, y=None):
    """Gives the report."""
    z = torch.ones_like(x) if z is None else z
    y = strided(x.shape, dtype=x.dtype) if y is None else y
    expected = x + z
    kernel(x, z, y)
    assert torch.equal(y, expected)

    return explain(kernel, x, z, y)


def test_any_sizes_strides_and_alignment_run_without_a_wait():
    added(kernel := new_add(), counting(8, 16))
    freeze(background=False)
    before = waits()

    for shape in ((5, 16), (1, 16), (33, 16), (7, 13), (3, 1), (1, 1)):
        assert added(kernel, counting(*shape)).hit, shape

    assert added(kernel, counting(6, 32)[:, :16], counting(1, 16).expand(6, 16)).hit
    assert not added(kernel, counting(9, 5).T).hit
    assert not added(kernel, counting(6, 20)[1:, 3:]).hit
    added(kernel, counting(4, 6), counting(1, 6).expand(4, 6))
    added(kernel, x := counting(5, 16), None, x)
    added(kernel, counting(0, 16))
    assert waits() == before


def test_code_that_assumes_aligned_addresses_gets_no_others():
    added(kernel := new_add(), counting(8, 16))
    freeze(background=False)
    aligned, shifted = (strided((5, 16), offset=offset).fill_(3) for offset in (0, 1))

    assert added(kernel, aligned).hit and not added(kernel, shifted).hit


def test_a_call_past_int32_has_a_program_too():
    added(kernel := new_add(), counting(8, 16))
    freeze(background=False)
    huge, far = meta(2**16, 2**15 + 16, dtype=torch.float32), meta(3, 2**30, dtype=torch.float32)

    assert explain(kernel, huge, huge, huge).variant_name == "stock_int64"
    assert explain(kernel, *[far[:, :16]] * 3).variant_name == "stock_int64"
    assert explain(kernel, *[huge[:1000]] * 3).hit


def test_overlapping_tensors_keep_the_order_of_their_accesses():
    def twice(x, y, z):
        y = x + 1
        z = x

    pair = Pair(tiled(16), twice, tensors(1, 1, 1))
    pair(counting(40), strided((40,)), strided((40,)))
    freeze(background=False)
    pair(x := counting(13), x, z := strided((13,)))

    assert z.tolist() == list(range(2, 15))


def test_a_new_dtype_raises_under_strict_and_runs_nothing():
    added(kernel := new_add(), counting(8, 16))
    freeze(background=False)
    x, y = counting(8, 16).double(), strided((8, 16), dtype=torch.float64)

    with pytest.raises(FrozenError, match=r"kernels_add.*x: float64\[8, 16\]"):
        kernel(x, x, y)

    assert y.unique().tolist() == [support.SENTINEL]


def test_a_new_dtype_compiles_once_for_all_sizes_and_is_counted(monkeypatch, caplog):
    monkeypatch.setenv("NINETOOTHED_SPEC", "on")
    added(kernel := new_add(), counting(8, 16))
    freeze(background=False)
    _, tunings, unserved = waits()
    added(kernel, counting(8, 16).double())
    after = waits()
    added(kernel, counting(13, 7).double())

    assert waits() == after and after[1:] == [tunings, unserved + 1]
    assert [r.levelno for r in caplog.records if "is frozen" in r.message] == [logging.WARNING]


def test_each_constant_has_its_own_programs():
    def scale(x, y, factor):
        y = x * factor

    kernel = make(tiled(16), scale, [*tensors(1, 1), Tensor(0, constexpr=True)])

    for factor in (2, 3):
        kernel(counting(32), strided((32,)), factor)

    freeze(background=False)

    for factor in (3, 2):
        kernel(x := counting(21), y := strided((21,)), factor)
        assert torch.equal(y, x * factor)

    for unseen in (4, 2.0):
        with pytest.raises(FrozenError, match=f"factor={unseen}"):
            kernel(x, y, unseen)


def test_a_run_time_scalar_may_take_any_value_of_its_type():
    def shift(x, y, k):
        y = x + k

    kernel = make(tiled(16), shift, tensors(1, 1, 0))
    kernel(counting(32), strided((32,)), 1)
    freeze(background=False)

    for k in (16, -7, 1):
        kernel(x := counting(21), y := strided((21,)), k)
        assert torch.equal(y, x + k)

    with pytest.raises(FrozenError):
        kernel(x, y, 0.5)


def test_a_size_that_the_application_sees_is_a_constant():
    def scale(x, y):
        y = x * x.source.shape[0]

    kernel = make(tiled(16), scale, [Tensor(1, shape_options={"constexpr": True}), Tensor(1)])
    kernel(counting(32), strided((32,)))
    freeze(background=False)

    with pytest.raises(FrozenError):
        kernel(counting(21), strided((21,)))


def test_a_constexpr_size_that_never_varied_may_still_change():
    declared = [Tensor(2, shape_options={"constexpr": True}) for _ in range(2)]
    pair = Pair(tiled(2, 16), copy, declared)
    pair(counting(4, 32), strided((4, 32)))
    freeze(background=False)
    before = waits()

    assert pair(counting(7, 32), strided((7, 32))).hit
    pair(counting(3, 19), strided((3, 19)))
    assert waits() == before


def test_a_kernel_that_cannot_be_rewritten_is_served():
    kernel = make(tiled(16), copy, tensors(1, 1))
    kernel.runner.planner.variants = None
    kernel(counting(32), strided((32,)))
    freeze(background=False)
    before = waits()
    kernel(x := counting(22)[1:], y := strided((21,)))

    assert torch.equal(x, y) and waits() == before


def test_a_bad_call_gets_its_own_error():
    added(kernel := new_add(), counting(8, 16))
    freeze(background=False)

    with pytest.raises(ValueError, match="`x` of `add` must have 2 dims"):
        kernel(counting(2, 4, 16), counting(2, 4), counting(2, 4))


def test_unfreezing_tunes_what_was_served():
    added(kernel := new_add(), counting(2, 16))
    freeze(background=False)
    tunings = TALLY["tunings"]
    added(kernel, counting(16, 40).T)
    assert TALLY["tunings"] == tunings
    unfreeze()
    added(kernel, counting(16, 40).T)
    assert TALLY["tunings"] == tunings + 1


def test_a_call_takes_the_schedule_of_the_nearest_class(clock):
    kernel = make(tiled(block_size(16, 256)), copy, tensors(1, 1), num_warps=1)

    for length, best in ((20, 16), (5000, 256)):
        clock(lambda schedule, best=best: 1 + abs(schedule.block_sizes[0][1] - best))
        kernel(counting(length), strided((length,)))

    freeze(background=False)
    reports = (explain(kernel, *[meta(n, dtype=torch.float32)] * 2) for n in (35, 90001))

    assert [next(iter(report.config.values())) for report in reports] == [16, 256]


@pytest.mark.interpreter
def test_attention_keeps_its_schedule_at_other_lengths_and_batches():
    with product_support.on_a_gpu_of(product_support.MANY):
        pair = product_support.attention()
        pair.kernel(*product_support.attention_call(1, 64, heads=4, key_heads=2))
        freeze(background=False)
        arguments = product_support.attention_call(1, 45, heads=4, key_heads=2)
        expected, before = support.copies(arguments), waits()
        pair.stock(*expected)
        pair.kernel(*arguments)
        fired = {r.pass_name for r in explain(pair.kernel, *arguments).remarks if r.fired}

    support.assert_same_memory(arguments, expected, tolerance=1e-2)
    assert {"stack", "share"} <= fired and waits() == before


def test_a_loaded_cache_serves_kernels_that_are_made_after_freezing(tmp_path, monkeypatch):
    added(new_add(), counting(8, 16))
    ninetoothed_spec.save_cache(tmp_path / "warm.zip")
    support.forget_kernels()
    runner.RUNNERS.clear()
    monkeypatch.setenv("NINETOOTHED_SPEC_CACHE_DIR", str(tmp_path / "elsewhere"))
    ninetoothed_spec.load_cache(tmp_path / "warm.zip")
    freeze(background=False)
    before = waits()

    assert added(new_add(), counting(11, 16)).hit and waits() == before


ON_A_STAND_IN = """
import gc, json, logging, os

import torch
from kernels import add, tensors
from stand_in import StandIn
from support import flat

import ninetoothed_spec
from ninetoothed_spec.runtime.frozen import sharing
from ninetoothed_spec.runtime.frozen.state import STATE

gpu, found, lines = StandIn(), {}, []
kernel = ninetoothed_spec.make(flat(256), add, tensors(2, 2, 2))
pools = [torch.empty(2**16) for _ in range(3)]
views = lambda rows, columns: [pool[: rows * columns].view(rows, columns) for pool in pools]
compilations = lambda: ninetoothed_spec.stats()["kernels_add"]["compilations"]


def launched(arguments):
    gpu.set("parameter_count", 0)
    kernel(*arguments)

    return [ninetoothed_spec.explain(kernel, *arguments).hit, gpu.get("programs").value]


kernel(*views(16, 64))
sharing.SPARE_CORES, sharing.MAX_PROCESSES, sharing.STEPS_PER_PROCESS = -1, 1, 1
logging.getLogger("ninetoothed_spec").addFilter(lambda record: lines.append(record.getMessage()))
logging.getLogger("ninetoothed_spec").setLevel(logging.INFO)
ninetoothed_spec.freeze(background=False)
logging.disable()
found["shared"] = sum("in another process" in line for line in lines)
before, kernel.runner.planner.direct._table._limit, objects = compilations(), 64, []

for rows in range(1, 31):
    for columns in range(1, 101):
        kernel(*views(rows, columns))

    if rows % 10 == 0:
        gc.collect()
        objects.append(len(gc.get_objects()))

found["objects"], found["launches"] = objects, gpu.get("launches").value
ninetoothed_spec.freeze()
transposed = [view.T for view in views(40, 50)]
found["at once"] = launched(transposed)

if (child := os.fork()) == 0:
    os._exit(launched(views(7, 64))[1])

STATE.background.wait()
found["swapped"], found["child"] = launched(transposed), os.waitpid(child, 0)[1] >> 8
found["compilations"] = compilations() - before
process = STATE.background._process.popen
ninetoothed_spec.unfreeze()
found["ended"] = process.wait(10) is not None
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    return run_on_stand_in(tmp_path_factory.mktemp("frozen"), ON_A_STAND_IN)


@needs_compiler
class TestWithTritonsCompiler:
    def test_each_new_shape_is_launched_and_leaves_nothing_behind(self, served):
        assert served["launches"] == 3001 and served["compilations"] == 0
        assert max(served["objects"]) - served["objects"][0] < 100

    def test_a_better_program_comes_from_another_process(self, served):
        assert served["at once"] == [False, 8] and served["swapped"][0] and served["ended"]

    def test_freezing_shares_its_work(self, served):
        assert served["shared"] > 0

    def test_a_forked_child_is_served(self, served):
        assert served["child"] == 2


@pytest.mark.gpu
def test_threads_and_a_capture_are_served_while_programs_are_swapped_in():
    weight = torch.randn(256, 384, dtype=torch.float16, device=DEVICE) / 16
    operators.matmul(weight.new_ones(128, 256), weight)
    freeze()
    before, errors = waits(), []

    def check(x, found):
        errors.append(float((found - x @ weight).abs().max()))

    def serve(first):
        with torch.cuda.stream(torch.cuda.Stream()):
            for rows in range(first, 3000, 97):
                check(x := weight.new_empty(rows, 256).normal_(), operators.matmul(x, weight))

    torch.cuda.synchronize()
    threads = [threading.Thread(target=serve, args=(first,)) for first in range(1, 9)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    x, graph = weight.new_empty(256, 77).normal_().T, torch.cuda.CUDAGraph()

    with torch.cuda.graph(graph):
        found = operators.matmul(x, weight)
        freezing.STATE.background.wait()
        again = operators.matmul(x, weight)

    x.normal_()
    graph.replay()
    check(x, found), check(x, again)

    assert len(errors) == 8 * 31 + 2 and max(errors) < 0.02 and waits() == before
