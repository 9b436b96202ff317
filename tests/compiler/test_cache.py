"""Programs on disk: a later process runs neither the generator nor a pass."""

import gc
import os
import weakref

import pytest
import torch
from aot_support import needs_compiler, run_on_stand_in
from kernels import add, copy, tensors
from ninetoothed import block_size
from support import counting, flat, forget_kernels, strided, tiled

from ninetoothed_spec import TilingHint, clear_cache, explain, make
from ninetoothed_spec.compiler import cache
from ninetoothed_spec.runtime import making, planner, selection
from ninetoothed_spec.runtime.layout import layout_of
from ninetoothed_spec.tuning import store


@pytest.fixture
def steps(monkeypatch):
    """The slow steps that have run."""
    ran = []

    for module, name in ((making, "generate"), (planner, "read_kernel"), (selection, "build")):
        step = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, n=name, s=step: ran.append(n) or s(*a))

    return ran


def copy_anew(*shape, arrangement=flat(16), **options):  # noqa: B008
    forget_kernels()
    kernel = make(arrangement, copy, tensors(2, 2), **options)
    kernel(x := counting(*shape), y := strided(shape))

    assert torch.equal(x, y)

    # Unlike `explain`, this reads no IR.
    return kernel.runner._settled[layout_of(kernel.runner.binder.bind((x, y), {}))].program


def test_a_layout_that_was_seen_needs_no_ir_and_its_class_no_pass(steps):
    first = copy_anew(4, 8)

    assert set(steps) == {"generate", "read_kernel", "build"}

    for shape, expected in (((4, 8), []), ((6, 8), ["read_kernel"]), ((6, 8), [])):
        steps.clear()

        assert copy_anew(*shape) == first and steps == expected

    assert copy_anew(3, 7).name == "contiguous_tail" and "build" in steps


def test_a_stored_program_is_not_taken_for_a_call_that_breaks_its_guard():
    """The hint, and so the class, is the same for both."""
    hint = TilingHint(has_divisible_tiles=True)

    assert [copy_anew(n, 10, hint=hint).hit for n in (8, 7, 8, 7)] == [True, False] * 2


def test_constants_are_there_from_the_first_call(steps):
    args = (counting(4, 7)[:, :5], strided((4, 5)))

    for calls in (3, 1):
        forget_kernels()
        steps.clear()
        kernel = make(flat(16), copy, tensors(2, 2))

        for _ in range(calls):
            kernel(*args)

    assert not steps and explain(kernel, *args).hint.known_sizes


def test_a_stored_layout_follows_its_tuning_result(clock):
    def tuned(best):
        timed = clock(lambda schedule: 1 + abs(schedule.block_sizes[0][1] - best))
        timed.clear()
        program = copy_anew(20, 20, arrangement=flat(block_size(32, 128)))

        return program.schedule.block_sizes[0][1], bool(timed)

    assert [tuned(64), tuned(32)] == [(64, True), (64, False)]

    store.clear()

    assert tuned(32) == (32, True)


DAMAGE = {
    "empty": lambda content, other: b"",
    "cut": lambda content, other: content[:-9],
    "edited": lambda content, other: content.replace(b"16", b"32"),
    "of another entry": lambda content, other: other,
    "of another version": lambda content, other: content.replace(b'"Triton": "', b'"Triton": "0'),
    "a pickle": lambda content, other: b"cos\nabort\n(tR.",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_or_foreign_entry_is_made_again(damage):
    first = copy_anew(4, 8)
    paths = cache.entries()
    contents = [path.read_bytes() for path in paths]

    for path, content, other in zip(paths, contents, contents[1:] + contents[:1]):
        path.write_bytes(DAMAGE[damage](content, other))

    assert copy_anew(4, 8).listing == first.listing
    assert cache.load(next(p.name for p in paths if p.name.startswith("kernel")), making.RECORDS)


def test_other_library_code_shares_no_entry(steps, monkeypatch):
    copy_anew(4, 8)
    steps.clear()
    monkeypatch.setattr(cache, "library_digest", lambda: "0" * 64)
    copy_anew(4, 8)

    assert set(steps) == {"generate", "read_kernel", "build"}


def test_the_entries_that_were_used_longest_ago_make_room(monkeypatch):
    monkeypatch.setenv("NINETOOTHED_SPEC_CACHE_MIB", "1")
    names = [cache.name_for("binary", number) for number in range(40)]
    cache.folder().mkdir(parents=True)
    (notes := cache.folder() / "notes.json").write_bytes(bytes(2**21))

    for number, name in enumerate(names):
        cache.save(name, "x" * 100_000)
        os.utime(cache.folder() / name, (number, number))

        assert cache.load(names[0])
        assert sum(path.stat().st_size for path in cache.entries()) <= 2**20

    assert cache.load(names[-1]) and not cache.load(names[1]) and notes.exists()

    clear_cache()

    assert not cache.entries() and notes.exists()


def test_a_limit_of_zero_keeps_nothing_and_a_bad_one_is_named(monkeypatch):
    monkeypatch.setenv("NINETOOTHED_SPEC_CACHE_MIB", "0")
    copy_anew(4, 8)

    assert not cache.entries()

    monkeypatch.setenv("NINETOOTHED_SPEC_CACHE_MIB", "1G")

    with pytest.raises(ValueError, match="NINETOOTHED_SPEC_CACHE_MIB must be a whole number"):
        copy_anew(4, 8)


def test_an_equal_kernel_shares_the_first_ones_state():
    def new(size=8, application=add):
        return make(tiled(size), application, tensors(1, 1, 1))

    first = new()

    assert new().runner is first.runner and new() is not first and new(4).runner is not first.runner

    again, once = weakref.ref(first.runner), weakref.ref(new(2).runner)
    del first
    gc.collect()

    # One that was made twice is likely to be made at every step.
    assert once() is None and new().runner is again()


PROCESS = """
import json, os

import torch
import triton
from kernels import add, tensors
from ninetoothed import block_size
from stand_in import StandIn
from support import flat

import ninetoothed_spec
from ninetoothed_spec.compiler import cache

gpu, compiled = StandIn(), []
gpu.get_benchmarker = lambda: lambda run, quantiles: [run() or 1.0]
triton.knobs.runtime.jit_post_compile_hook = lambda **_: compiled.append(1)


def compilations(size):
    compiled.clear()
    kernel = ninetoothed_spec.make(flat(block_size(32, 64)), add, tensors(1, 1, 1), num_warps=4)
    kernel(*(torch.empty(size) for _ in range(3)))

    return len(compiled)


if os.path.exists(os.environ["ARCHIVE"]):
    ninetoothed_spec.load_cache(os.environ["ARCHIVE"])
    counts = [compilations(1000), compilations(1003)]
    triton.knobs.language.default_fp_fusion = False
    print(json.dumps([*counts, compilations(1000), gpu.get("launches").value]))
else:
    print(json.dumps([compilations(1000), ninetoothed_spec.save_cache(os.environ["ARCHIVE"])]))
"""


@needs_compiler
def test_an_empty_home_compiles_nothing_after_loading_the_winners(tmp_path):
    def start(home):
        (home := tmp_path / home).mkdir()
        places = {"HOME": str(home), "NINETOOTHED_SPEC_CACHE_DIR": None, "TRITON_CACHE_DIR": None}

        return run_on_stand_in(tmp_path, PROCESS, ARCHIVE=str(tmp_path / "warm.zip"), **places)

    compilations, saved = start("first")

    assert compilations == 2 and (saved["tuning"], saved["program"], saved["binary"]) == (1, 1, 1)
    # Another of Triton's settings needs other code.
    assert start("second") == [0, 0, 1, 3]
