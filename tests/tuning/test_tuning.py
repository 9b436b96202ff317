"""Classes of calls, the staged search, and results on disk. A scripted clock does the timing."""

import concurrent.futures
import json
import math
import os
import pathlib
import shutil
import sys

import ninetoothed
import ninetoothed.language as ntl
import pytest
import torch
from kernels import add, copy, tensors
from ninetoothed import block_size
from support import DEVICE, counting, flat, forget_kernels, meta, run_script, strided, tiled
from triton.runtime.errors import OutOfResources

from ninetoothed_spec import SpecializationWarning, clear_cache, explain, make
from ninetoothed_spec.compiler import cache
from ninetoothed_spec.operators import add as add_operator
from ninetoothed_spec.operators import linear, rms_norm, silu
from ninetoothed_spec.runtime import fallbacks
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.stock import cpu
from ninetoothed_spec.tally import TALLY
from ninetoothed_spec.tuning import store, timing

STORED = pathlib.Path(__file__).parents[1] / "stored"


def sizes(config):
    return tuple(size for _, size in config.block_sizes)


def bowl(*best):
    """Slower with the distance from the best block sizes, warps and stages."""

    def duration(config):
        numbers = (*sizes(config), config.num_warps, config.num_stages)

        return 1 + sum(abs(math.log2(a / b)) for a, b in zip(numbers, best))

    return duration


def chosen(kernel, *args):
    return tuple(explain(kernel, *args).config.values())


def new_copy(**options):
    return make(tiled(block_size(32, 256)), copy, tensors(1, 1), **options)


def pair(size):
    return counting(size), strided((size,))


@pytest.fixture
def dry(monkeypatch):
    """Nothing compiles or runs, so meta tensors of any size will do."""
    monkeypatch.setattr(Bound, "_submit", lambda *args, **kwargs: None)
    monkeypatch.setattr(Bound, "entry", lambda self, call: None)


@pytest.fixture
def matmul(monkeypatch):
    """Makes a matmul with NineToothed's default bounds."""
    for axis in "MNK":
        monkeypatch.setattr(linear, f"BLOCK_SIZE_{axis}", ninetoothed.Symbol(axis, meta=True))

    return lambda **options: make(
        linear.arrangement, linear.matmul_kernel, tensors(2, 2, 2), **options
    )


SQUARES = [meta(4096, 4096)] * 3


@pytest.mark.parametrize("best", [(64, 128, 256, 8, 4), (256, 32, 64, 4, 2), (32, 512, 32, 4, 5)])
def test_the_search_finds_the_best_of_hundreds_in_stages(dry, clock, matmul, best):
    timed, kernel = clock(bowl(*best)), matmul()
    kernel(*SQUARES)

    assert chosen(kernel, *SQUARES) == best
    assert len(set(timed)) < 80


def test_what_cannot_fit_is_not_compiled(dry, clock, matmul):
    timed = clock(lambda config: 1 / math.prod(sizes(config)))
    matmul(num_stages=4, num_warps=4)(*SQUARES)

    assert len(timed) > 5

    for k, m, n in map(sizes, timed):
        assert (m + n) * k * 2 * 4 <= 232448 and m * n <= 255 * 128


@pytest.mark.parametrize(
    ("options", "warps", "stages"),
    [
        ({"num_warps": 4, "num_stages": 3}, {4}, {3}),
        ({"num_warps": (2, 4), "num_stages": (2, 6)}, {2, 4}, {2, 6}),
    ],
)
def test_fixed_options_are_kept(dry, clock, matmul, options, warps, stages):
    timed = clock(bowl(64, 64, 64, 16, 5))
    matmul(**options)(*SQUARES)

    assert {c.num_warps for c in timed} == warps and {c.num_stages for c in timed} == stages


def test_a_product_is_not_given_16_warps(dry, clock, matmul):
    timed = clock(bowl(128, 128, 128, 16))
    matmul()(*SQUARES)

    assert max(config.num_warps for config in timed) == 8


@pytest.mark.parametrize("limit", [2, 3])
def test_max_num_configs_limits_how_many_are_timed_and_not_which(clock, limit):
    """NineToothed's sample of two is 32 and 128."""
    timed, kernel, args = clock(bowl(1024, 1)), new_copy(max_num_configs=limit), pair(300)
    kernel(*args)

    assert len(set(timed)) == limit and chosen(kernel, *args)[0] == 256


def test_one_configuration_is_the_first_guess_and_is_not_timed(dry, clock, matmul):
    timed, kernel = clock(bowl(64, 64, 64)), matmul(max_num_configs=1)
    kernel(*SQUARES)

    # On the interpreter it is stock's, so that results are too.
    assert not timed and min(chosen(kernel, *SQUARES)[:3]) == (32 if DEVICE == "cpu" else 64)


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "expected"),
    # Where the sum may be shared among programs, wider tiles still fill the GPU.
    [
        (4096, 4096, 4096, {128, 256, 64}),
        (1, 4096, 1536, {32, 512} | ({64} if DEVICE == "cuda" else set())),
    ],
)
def test_the_estimate_gives_a_product_a_good_first_guess(matmul, rows, depth, columns, expected):
    probe = Probe(matmul(), (meta(rows, depth), meta(depth, columns), meta(rows, columns)), {})
    first = probe.planner.tuner.space(probe.call).seeds()[0]

    assert set(sizes(first)) == expected


def total(x, y):
    partial = ntl.zeros(x.dtype.shape, ntl.float32)

    for i in range(x.shape[0]):
        partial += x[i]

    y = ntl.sum(partial)


@pytest.mark.parametrize(("gain", "is_off"), [(0.2, True), (0.02, False)])
def test_a_pass_is_switched_off_only_for_a_clear_gain(dry, clock, gain, is_off):
    def new_total():
        forget_kernels()
        size = block_size(256, 512)

        def arrangement(x, y):
            x = x.tile((1, size)).tile((1, -1))
            x.dtype = x.dtype.squeeze(0)

            return x, y.tile((1, 1))

        # On a GPU `sweep` would otherwise leave no loop to prefetch in.
        return make(arrangement, total, tensors(2, 2), exact=True)

    timed, args = (
        clock(lambda s: 1 - gain * ("prefetch" in s.without)),
        (meta(512, 4096), meta(512, 1)),
    )
    new_total()(*args)

    assert any(schedule.without == {"prefetch"} for schedule in timed)
    assert ("x_next" not in explain(new_total(), *args).source) == is_off


def test_sizes_between_powers_of_two_are_reached(dry, clock):
    clock(bowl(12))
    size = ninetoothed.Symbol("size", meta=True, lower_bound=4, upper_bound=16, power_of_two=False)
    kernel = make(tiled(size), copy, tensors(1, 1))
    kernel(meta(999), meta(999))

    assert chosen(kernel, meta(999), meta(999))[0] in (11, 12)


@pytest.mark.parametrize("operator", [add_operator, silu, rms_norm])
def test_500_lengths_share_few_tunings_and_variants(dry, clock, operator):
    clock(bowl(1024, 4))
    before, sources, kernel = TALLY["tunings"], set(), None

    for length in range(1, 4000, 8):
        x = meta(1, length, 2048)
        launch = operator.prepare(*{"add": (x, x), "silu": (x,)}.get(operator.name, (x, x[0, 0])))
        kernel = kernel or launch.build(make, *launch.build_args)
        kernel(*launch.args)
        sources.add(explain(kernel, *launch.args).source)

    assert TALLY["tunings"] - before <= 8 and len(sources) <= 3


def test_a_new_class_stops_when_its_neighbours_winner_holds(dry, clock):
    timed, kernel = clock(bowl(64, 2)), new_copy()
    kernel(meta(3000), meta(3000))
    first = len(timed)
    kernel(meta(50000), meta(50000))

    assert sizes(timed[first]) == (64,) and len(timed) - first <= 7 < first
    assert chosen(kernel, meta(50000), meta(50000))[:2] == (64, 2)


def test_a_product_of_one_row_is_not_in_the_class_of_a_full_tile(dry):
    kernel = linear.matmul.prepare(meta(1, 64), meta(64, 64)).build(make, 2)
    calls = (
        kernel.runner.check((meta(m, 64), meta(64, 64), meta(m, 64)), {}) for m in (1, 16, 128)
    )
    one, sixteen, full = map(kernel.runner.planner.classifier.classify, calls)

    assert one == sixteen != full


def test_a_new_class_moves_on_from_a_winner_that_does_not_hold(dry, clock):
    kernel = new_copy()

    for length, best in ((3000, (64, 2)), (50000, (256, 4))):
        clock(bowl(*best))
        kernel(meta(length), meta(length))
        assert chosen(kernel, meta(length), meta(length))[:2] == best


def test_a_call_that_is_all_launch_times_only_its_seeds(dry, clock):
    timed = clock(lambda config: 0.005)
    new_copy()(meta(3000), meta(3000))

    assert len(timed) <= 2


def test_a_broadcast_add_over_100_lengths_builds_few_sources(dry):
    kernel, sources = make(flat(1024), add, tensors(3, 3, 3)), set()

    for length in range(100, 200):
        arguments = meta(4, length, 72), meta(4, 1, 72).expand(4, length, 72), meta(4, length, 72)

        for _ in range(4):
            kernel(*arguments)
            sources.add(explain(kernel, *arguments).source)

    assert len(sources) <= 6


def test_dtype_order_alignment_and_scale_are_classes_of_their_own(dry, clock):
    clock(bowl(64))
    kernel, x = make(flat(block_size()), copy, tensors(2, 2)), meta(512, 512)

    def tunes(x):
        before = TALLY["tunings"]
        kernel(x, meta(*x.shape))

        return TALLY["tunings"] > before

    assert all(map(tunes, (x, x.float(), x.T, meta(512, 511), meta(512, 1024)[:, :512], x[:8])))
    assert not any(map(tunes, (x[:500], meta(496, 496).T, meta(1024, 256))))


def limit_block_size(monkeypatch, limit):
    run = Bound.run

    def limited(bound, call):
        if sizes(bound.program.schedule)[0] > limit:
            raise OutOfResources(2, 1, "shared memory")

        run(bound, call)

    monkeypatch.setattr(Bound, "run", limited)


def test_a_result_that_does_not_fit_a_later_call_is_replaced(clock, monkeypatch):
    clock(bowl(256))
    kernel = new_copy()
    kernel(*pair(700))
    limit_block_size(monkeypatch, 64)
    x, y = pair(701)
    kernel(x, y)

    assert torch.equal(x, y) and chosen(kernel, x, y)[0] == 64 and explain(kernel, x, y).hit


def test_if_nothing_fits_the_error_is_tritons(clock, monkeypatch):
    clock(bowl(256))
    limit_block_size(monkeypatch, 0)

    with pytest.raises(OutOfResources):
        new_copy()(*pair(700))

    assert clear_cache() == 0


def test_an_interrupted_search_leaves_the_data(clock):
    def interrupt(config):
        raise KeyboardInterrupt

    clock(interrupt)
    x = counting(100)

    with pytest.raises(KeyboardInterrupt):
        make(tiled(block_size(32, 64)), add, tensors(1, 1, 1))(x, x, x)

    assert torch.equal(x, counting(100))


def test_a_capture_guesses_and_a_later_call_tunes(clock, monkeypatch):
    timed, kernel, (x, y) = clock(bowl(64)), new_copy(), pair(700)

    with monkeypatch.context() as patch:
        patch.setattr(fallbacks, "is_capturing", lambda: True)
        kernel(x, y)

    assert torch.equal(x, y) and not timed

    kernel(x, y)

    assert chosen(kernel, x, y)[0] == 64


@pytest.mark.parametrize("count", [8, 9, 98])
def test_results_do_not_depend_on_the_counters_in_names(dry, clock, monkeypatch, count):
    """Past 9 and 99 the names, and so the parameters, sort in another order."""

    def tuned(first_number):
        monkeypatch.setattr(ninetoothed.Tensor, "num_instances", first_number)
        monkeypatch.setattr(block_size, "_num_block_sizes", first_number)
        rows, columns = block_size(32, 128), block_size(32, 128)
        kernel = make(tiled(rows, columns), add, tensors(2, 2, 2))
        kernel(*SQUARES)

        return explain(kernel, *SQUARES).source

    timed = clock(bowl(32, 128))
    source = tuned(0)
    timed.clear()
    forget_kernels()
    shutil.rmtree(cache.folder())

    assert tuned(count) == source and not timed


def test_other_code_options_and_gpus_do_not_share_a_result(clock, monkeypatch):
    clock(bowl(64))
    x, y = pair(100)
    new_copy()(x, y)
    new_copy(num_warps=8)(x, y)
    make(tiled(block_size(32, 256)), copy, tensors(1, 1, other=0))(x, y)
    monkeypatch.setattr(store, "gpu_name", lambda: "another")
    forget_kernels()
    new_copy()(x, y)
    new_copy()(x, y)

    assert clear_cache() == 4


def test_format_version_1_is_read(dry, clock, monkeypatch):
    """A result as the first release stored it."""
    monkeypatch.setattr(store, "gpu_name", lambda: "NVIDIA H100 80GB HBM3, architecture 90")
    monkeypatch.setattr(store.triton, "__version__", "3.6.0")
    shutil.copytree(STORED / "tuning", store.folder())
    kernel = new_copy(num_stages=2)

    assert chosen(kernel, meta(5000), meta(5000)) == (128, 2, 2)


def test_format_version_2_is_read(dry, monkeypatch):
    monkeypatch.setattr(store, "gpu_name", lambda: "NVIDIA H100 80GB HBM3, architecture 90")
    monkeypatch.setattr(store.triton, "__version__", "3.6.0")
    shutil.copytree(STORED / "tuning_2", store.folder())
    report = explain(new_copy(num_stages=2), meta(5000), meta(5000))

    assert tuple(report.config.values()) == (64, 4, 2)
    assert "prefetch missed: it is switched off" in map(str, report.remarks)


@pytest.mark.parametrize(
    "damage",
    [
        lambda document: "",
        lambda document: "[1]",
        lambda document: json.dumps(document | {"format_version": 3}),
        lambda document: json.dumps(document | {"block_sizes": [48]}),
        lambda document: json.dumps(document | {"block_sizes": [64.0]}),
        lambda document: json.dumps(document | {"block_sizes": []}),
        lambda document: json.dumps(document | {"num_warps": 3}),
        lambda document: json.dumps(document | {"without": ["order"]}),
    ],
)
def test_a_damaged_result_is_tuned_again(dry, clock, damage):
    timed, args = clock(bowl(64)), (meta(700), meta(700))
    new_copy()(*args)
    (path,) = store.folder().iterdir()
    text = path.read_text()
    path.write_text(damage(json.loads(text)))
    timed.clear()
    forget_kernels()
    new_copy()(*args)

    assert timed and path.read_text() == text


def test_a_folder_that_cannot_be_written_only_warns(clock, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NINETOOTHED_SPEC_CACHE_DIR", str(tmp_path / "file"))
    clock(bowl(64))
    x, y = pair(100)

    with pytest.warns(SpecializationWarning, match="cannot keep tuning results"):
        new_copy()(x, y)

    assert torch.equal(x, y)


def test_clearing_reaches_live_kernels_and_spares_other_files(clock):
    clock(bowl(64))
    kernel, args = new_copy(), pair(700)
    kernel(*args)
    (store.folder() / "notes.json").touch()

    assert clear_cache() == 1

    clock(bowl(128))
    kernel(*args)

    assert chosen(kernel, *args)[0] == 128 and (store.folder() / "notes.json").exists()


PROCESS = """
import sys

import triton
from support import counting, strided
from test_tuning import TALLY, chosen, new_copy


def benchmark(run, quantiles):
    run()

    return [1.0]


triton.runtime.driver.active.get_benchmarker = lambda: benchmark
x, y = counting(100), strided((100,))
new_copy()(x, y)
print(TALLY["tunings"], x.equal(y))
"""


def test_processes_share_results(tmp_path):
    def start(number):
        (folder := tmp_path / str(number)).mkdir()

        return run_script(folder, PROCESS).split()

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first = list(pool.map(start, range(2)))

    assert ["1", "True"] in first and all(right == "True" for _, right in first)
    assert start(2) == ["0", "True"] and len(list(store.folder().iterdir())) == 1


@pytest.mark.parametrize(
    ("is_terminal", "delay", "shows"), [(True, 0, True), (True, 600, False), (False, 0, False)]
)
def test_progress_shows_on_a_terminal_once_tuning_is_long(
    clock, monkeypatch, capfd, is_terminal, delay, shows
):
    monkeypatch.setattr(timing, "SECONDS_BEFORE_PROGRESS", delay)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal, raising=False)
    monkeypatch.setitem(os.environ, "TERM", "xterm")
    clock(bowl(64))
    new_copy()(torch.rand(700, device=DEVICE), torch.empty(700, device=DEVICE))
    out, err = capfd.readouterr()

    assert out == "" and ("Tuning copy" in err if shows else err == "")


@pytest.mark.interpreter
def test_a_driver_with_only_what_ninetoothed_asks_of_it_will_do(monkeypatch):
    monkeypatch.delattr(cpu.AbsentDevice, "get_current_target")
    monkeypatch.delattr(cpu.AbsentDevice, "get_current_stream")
    x, y = pair(100)
    new_copy()(x, y)

    assert torch.equal(x, y)
