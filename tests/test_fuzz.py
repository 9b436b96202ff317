"""A short run of the fuzzer, and planted faults that it must catch at any seed.

Set ``FUZZ_SEED`` to start from another one.
"""

import collections
import dataclasses
import math
import os
import runpy
import weakref

import pytest
from fuzz import (
    attention,
    convolutions,
    families,
    indexed,
    oracle,
    products,
    reductions,
    subjects,
    workers,
)
from fuzz.compare import FailureError
from fuzz.faults import without_barriers
from fuzz.memory import Memory, fill_buffers
from fuzz.programs import FAMILIES, as_served, draw_program
from fuzz.races import find_race
from fuzz.reach import all_rewrites
from fuzz.run import check
from fuzz.scripts import Program, Script, Target
from fuzz.trace import Trace, recording
from support import DEVICE

from ninetoothed_spec.arith.polynomial import Polynomial
from ninetoothed_spec.guards import facts, infer, predicates
from ninetoothed_spec.passes import contiguous
from ninetoothed_spec.runtime import runner

SEED = int(os.environ.get("FUZZ_SEED", "0"))

HERE = Target(is_parallel=DEVICE == "cuda")

# One kernel in eight or more shows each fault, and meets each rewrite in its family.
# The chance that a seed needs more than this budget is then below one in 100,000.
KERNELS, CALLS = 100, 8

SCHEDULES = {
    families.draw_lanewise: {"retile", "reciprocals", "constants", "broadcast"},
    families.draw_rows: {"realign", "prefetch", "loops"},
    families.draw_product: {"conditions", "padding"},
    reductions.draw_folds: {"sweep", "split", "unroll"},
    reductions.draw_batches: {"batch", "spread"},
    reductions.draw_poolings: {"windows"},
    products.draw_products: {"descriptors", "bands", "persist", "stages", "share"},
    convolutions.draw_convolutions: {"reorder", "padding"},
    attention.draw_attention: {"skip", "edges", "delay", "stack", "share"},
    indexed.draw_reversed: {"retile"},
    indexed.draw_mirrored: {"mirror"},
    indexed.draw_offsets: {"retile"},
    indexed.draw_gather: {"retile"},
    indexed.draw_gather_loop: {"retile"},
    indexed.draw_windows: {"retile"},
}

SLOW_FAMILIES = {
    families.draw_rows,
    reductions.draw_folds,
    *products.FAMILIES,
    *convolutions.FAMILIES,
    *attention.FAMILIES,
}


def programs(target=HERE, weights=families.FAMILIES):
    for seed in range(SEED, SEED + KERNELS):
        program = draw_program(seed, target, weights)

        yield dataclasses.replace(program, calls=program.calls[:CALLS])


def run_until(is_enough, drawn):
    tally = collections.Counter()

    for program in drawn:
        counts, finding = check(program)
        assert finding is None, f"{finding.message}\n\n{finding.script}"
        tally += counts

        if is_enough(tally):
            return

    pytest.fail(f"{KERNELS} kernels gave only {dict(tally)}")


@pytest.mark.parametrize("family", FAMILIES)
def test_no_difference_from_stock_where_each_rewrite_changes_a_kernel(
    monkeypatch, family, is_thorough
):
    """The quick run stops after a few kernels, whichever rewrites they have met."""
    monkeypatch.setattr(subjects, "EXAMINED_EVERY", 1 if is_thorough else 10**6)
    others = set(all_rewrites()).difference(*SCHEDULES.values())
    wanted = others if family is families.draw_ordered else SCHEDULES.get(family, set())

    drawn, hits = programs(HERE, {family: 1}), 12

    if family in SLOW_FAMILIES:
        drawn, hits = map(at_its_most_scheduled, drawn), 6

    if not is_thorough:
        hits, wanted = hits // 2, set()

    run_until(lambda tally: tally["hits"] >= hits and wanted <= set(tally), drawn)


def at_its_most_scheduled(program):
    """A kernel that is slow on the interpreter gets one call, with every choice open."""
    options = {"size": "large", "regroups": True, "hint": "inferred", "tuned_sizes": ()}

    return dataclasses.replace(program, calls=program.calls[:1], options=program.options | options)


def test_no_difference_once_frozen(monkeypatch):
    monkeypatch.setattr(runner, "RUNNERS", own := weakref.WeakSet())
    monkeypatch.setattr("ninetoothed_spec.runtime.freezing.RUNNERS", own)
    lanewise = programs(HERE, {families.draw_lanewise: 1})
    served = (as_served(program, seed) for seed, program in enumerate(lanewise, SEED))

    run_until(lambda tally: tally["served: fast"] and tally["served: general"], served)


def test_no_difference_after_tuning():
    tuned = (program for program in programs() if program.options["tuned_sizes"])

    run_until(lambda tally: tally["tuned"] >= CALLS, tuned)


def test_no_difference_ahead_of_time_with_the_oracle_in_a_process_of_its_own():
    target = Target(is_parallel=True, is_aot=True)

    run_until(lambda tally: tally["hits"] >= 4, programs(target, {families.draw_rows: 1}))


def remove_the_equalities_from_the_guard(monkeypatch):
    check = facts.Facts._check

    def check_others(self, predicate):
        if not isinstance(predicate, predicates.Equal):
            check(self, predicate)

    monkeypatch.setattr(facts.Facts, "_check", check_others)


def drop_the_lower_bounds(monkeypatch):
    rewrite = contiguous.normalize

    def without(access, lower):
        terms = tuple(term for term in access.terms if term.is_upper)

        return rewrite(dataclasses.replace(access, terms=terms), lower)

    monkeypatch.setattr(contiguous, "normalize", without)


def take_16_for_the_block_size(monkeypatch):
    def divides(tiling, evaluate):
        span, step = evaluate(tiling.span), evaluate(tiling.step)

        return span is not None and (step or 0) > 0 and span % min(step, 16) == 0

    def condition(self):
        divisor = Polynomial.of(min(self.divisor.as_int() or 16, 16))

        return honest(dataclasses.replace(self, divisor=divisor))

    honest = predicates.Divisible._condition
    monkeypatch.setattr(infer, "_divides", divides)
    monkeypatch.setattr(predicates.Divisible, "_condition", condition)


def remember_layouts_by_shape_alone(monkeypatch):
    monkeypatch.setattr(
        runner, "layout_of", lambda call: (0, *(t.shape for t in call.tensors.values()))
    )


def first_finding():
    for program in programs():
        if finding := check(program)[1]:
            return program, finding

    pytest.fail(f"{KERNELS} kernels did not show the fault")


# On a GPU, a stray access could take the whole process down.
@pytest.mark.interpreter
@pytest.mark.parametrize(
    "plant",
    [
        remove_the_equalities_from_the_guard,
        drop_the_lower_bounds,
        take_16_for_the_block_size,
        remember_layouts_by_shape_alone,
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, plant):
    with monkeypatch.context() as patches:
        plant(patches)
        program, finding = first_finding()

    up_to_failure = dataclasses.replace(program, calls=program.calls[: finding.call_number + 1])

    assert check(up_to_failure)[1] is None


@pytest.mark.interpreter
def test_missing_barriers_are_caught_by_the_trace():
    with without_barriers():
        _, finding = first_finding()

    assert finding.kind == "race"


def written(*body, is_parallel=False, other=0):
    """Two programs, each with a row of two tiles in ``x`` and in ``y``."""
    view = ((2, 16), (16, 1), 0)
    options = {
        "num_warps": 1,
        "num_stages": 1,
        "tuned_sizes": (),
        "hint": "inferred",
        "size": "small",
    }

    return Program(
        {name: {"ndim": 2, "dtype": "float32", "other": other} for name in "xy"},
        {name: [f"{name} = shared({name}, B)"] for name in "xy"},
        list(body),
        [{"x": view, "y": view, "shared": (), "data": data} for data in range(3)],
        8,
        families.row_of_tiles(8),
        options=options | dataclasses.asdict(Target(is_parallel)),
    )


def saved(folder, text):
    path = folder / "fuzzed.py"
    path.write_text(text)

    return str(path)


@pytest.mark.interpreter
def test_a_failure_shrinks_to_a_script_that_reproduces_it(tmp_path):
    program = written(
        "level = ntl.sum(x[0].offsets())",
        "for i in range(2):",
        "    y[i] = x[i] * 2 + 1",
        "    x[i] = ntl.abs(y[i - 1] - level)",
    )

    with without_barriers():
        _, finding = check(program, shrink_seconds=60)

        with pytest.raises(FailureError, match="no barrier between"):
            runpy.run_path(saved(tmp_path, finding.script), run_name="__main__")

    assert "ntl.sum" not in finding.script and "ntl.abs" not in finding.script
    assert len(Script(tmp_path / "fuzzed.py").calls) == 1


POINTERS = "x.source.data_ptr() + x[0].offsets()"

FIRST, ONE = "x.source.data_ptr()", "ntl.zeros((1, 1), ntl.int32)"


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("body", "races"),
    [
        ("y[0] = x[0] + x[0]; y[1] = x[0]", False),
        ("x[0] = ntl.where(x[0] > 0, x[0] + y[0], 1)", False),
        ("y[0] = x[0]; ntl.debug_barrier(); y[1] = y[0]", False),
        ("y[0] = (x[0], ntl.debug_barrier())[0]; x[0] = 0.0", False),
        (f"p = {FIRST}; ntl.store(p + {ONE}, ntl.load(p) + 1)", False),
        (f"p = {FIRST}; ntl.store(p + ntl.arange(0, 8), ntl.load(p) + 1)", True),
        ("y[0] = x[0]; y[1] = y[0]", True),
        ("y[0] = x[0]; y[0] = x[1]", True),
        ("y[0] = x[0]; x[0] = 0.0", True),
        ("old = x[0]; x[0] = old + 1; ntl.debug_barrier(); y[0] = old", True),
        ("x[0] = x[0] - ntl.max(x[0])", True),
        ("x[0] = ntl.cumsum(x[0], 0)", True),
        ("ntl.store(x.source.data_ptr() + (x[0].offsets() ^ 1), x[0])", True),
        (f"ntl.atomic_add({POINTERS}, x[0])", True),
        ("p = x.source.data_ptr(); ntl.store(p, 1.0 if ntl.load(p) > 0 else 2.0)", True),
    ],
)
def test_the_trace_excuses_only_an_update_in_place(tmp_path, body, races):
    script = Script(saved(tmp_path, written(body).text()))
    memory = Memory(script, script.calls[0], fill_buffers(script, script.calls[0]), "cpu")
    stock = script.make_stock()

    with recording(Trace()) as trace:
        stock(*memory.arguments)

    assert bool(find_race(trace.programs)) == races


COUNTER = "y.source.data_ptr().to(ntl.pointer_type(ntl.int32))"


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("y[0] = x[0]; y[1] = y[0] + ntl.load(x.source.data_ptr())", None),
        (f"ntl.atomic_add({COUNTER}, 1)", None),
        (f"x[0] = ntl.atomic_add({COUNTER}, 1)", "programs conflict"),
        (f"ntl.atomic_add({COUNTER}, 1); ntl.atomic_max({COUNTER}, 1)", "programs conflict"),
        ("y[0] = x[0] + ntl.load(y.source.data_ptr())", "programs conflict"),
        ("ntl.store(y.source.data_ptr(), ntl.sum(x[0]))", "programs conflict"),
        ("ntl.store(y.source.data_ptr() + y[0].offsets() // 2, x[0])", "lanes collide"),
        (f"y[0] = ntl.load({POINTERS}, mask=x[0] > 0)", "undefined value"),
        ("y[0] = x[0].offsets() // x[1].offsets() // 0", "undefined value"),
        ("y[0] = (x[0] * 1000).to(ntl.int8)", "undefined value"),
        ("y[0] = x[0] * 16777215 + 1", "rounding"),
        ("y[0] = ntl.sum(x[0] + 8000000)", "rounding"),
    ],
)
def test_a_call_without_one_right_result_is_left_out_on_a_gpu(tmp_path, body, reason):
    program = written(body, is_parallel=True)
    answer = oracle.answer(saved(tmp_path, program.text()), program.calls[0])

    assert (answer if isinstance(answer, str) else None) == reason


def test_a_worker_that_dies_or_loses_its_gpu_is_replaced(monkeypatch):
    def serve(connection, settings):
        while (seed := connection.recv()) != 1:
            connection.send((os.getpid(), None, seed != 2))

        os._exit(3)

    # A forked process can run a local function, and has nothing to import.
    monkeypatch.setattr(workers, "serve", serve)
    monkeypatch.setattr(workers, "START_METHOD", "fork")
    settings = workers.Settings(HERE, False, 0, math.inf)
    seeds, processes, findings = zip(*workers.results(iter(range(5)), 1, settings))

    assert seeds == (0, 1, 2, 3, 4)
    assert findings[1] == ("crash", "the process ended with code 3", None)
    assert processes[0] != processes[2] != processes[3] == processes[4]
