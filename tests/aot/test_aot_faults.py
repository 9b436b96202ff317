"""What an AOT build does about faults, refused variants, changed settings and odd processes."""

import importlib
import json
import warnings

import ninetoothed
import pytest
import torch
from aot_support import needs_nvcc, typed
from kernels import copy
from ninetoothed import Symbol, Tensor
from support import DEVICE, run_script, tiled
from test_environment import CROWDED, fail

from ninetoothed_spec import SpecializationWarning, TilingHint, build, explain, make
from ninetoothed_spec.aot import blueprint, family, workers
from ninetoothed_spec.aot.manifest import Manifest
from ninetoothed_spec.stock import hook

pytestmark = needs_nvcc

WALK = """
import ninetoothed.language as ntl


def walk(x, y):
    offsets = x.offsets()
    total = ntl.zeros(x.shape, ntl.float32)
    # No address comes from this one, so nothing widens it before the loop.
    walked = x.offsets()

    for _ in range(2):
        total += ntl.load(x.source.data_ptr() + offsets)
        offsets += x.source.stride(0)
        walked += x.source.stride(0)

    y = total + (walked - offsets)


def first_rows(x, y):
    return x[:1].tile((1, 4)), y.tile((1, 4))
"""

BUILDS = """
import atexit, dataclasses, json, os, pathlib, sys, warnings
from unittest import mock

import crowded
from aot_support import c_tensor, link, typed, variant_of
from kernels import copy
from support import meta, tiled
from walking import first_rows, walk

from ninetoothed_spec import build, explain, make
from ninetoothed_spec.aot import dispatcher, specs, variants

folder, results = pathlib.Path(__file__).parent, {}
common = specs._common_specs
candidate, widened = variants.Dispatch._guarded, variants.Dispatch._stock
run, chosen = dispatcher._run, {"contiguous_divisible", "contiguous_int64"}
specs._common_specs = lambda kernel: [s for s in common(kernel) if s.name in chosen]


def record(label, create):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")

        try:
            result = create()
        except Exception as error:
            result = type(error).__name__

    results[label] = [result, [str(w.message) for w in caught if "ninetoothed_spec" in str(w)]]


def names(kernel):
    return list(dict.fromkeys(program.name for program in kernel.dispatch.programs.values()))


record("walk", lambda: names(make(first_rows, walk, typed(2, 2), "cuda", "walk", folder)))
chosen = {"contiguous_divisible", "contiguous_tail", "contiguous_unaligned", "contiguous_int64"}


def unmade(menu, name, *args):
    return 1 / 0 if name == "stock_int64" else widened(menu, name, *args)


def uncompiled(menu, spec, *args):
    made = candidate(menu, spec, *args)
    (launch,) = made.launches
    launch = dataclasses.replace(launch, source=launch.source.replace("tl.store(", "undefined("))
    broken = dataclasses.replace(made, launches=(launch,))

    return broken if spec.name.startswith(("contiguous_divisible", "contiguous_int64")) else made


def unprinted(menu, name, made, *args):
    return 1 / 0 if made.name.startswith("contiguous_tail") else run(menu, name, made, *args)


FAULTS = {
    "unmade": mock.patch.object(variants.Dispatch, "_stock", unmade),
    "uncompiled": mock.patch.object(variants.Dispatch, "_guarded", uncompiled),
    "unprinted": mock.patch.object(dispatcher, "_run", unprinted),
}


def build_copy():
    parts = (tiled(64), copy, typed(1, 1))

    return build(lambda: parts, [((), {}, {})], kernel_name="k", output_dir=folder / "k")


def answers(kernel):
    x = meta(64).float()

    return [explain(kernel, x, x).variant_name, names(kernel.route((x, x))[0])]


for label, fault in FAULTS.items():
    with fault:
        record(label, build_copy)

os.environ["NINETOOTHED_SPEC"] = "on"

with FAULTS["unmade"], FAULTS["uncompiled"], FAULTS["unprinted"]:
    record("faulty", lambda: answers(build_copy()))

record("reused", lambda: answers(build_copy()))
x = c_tensor(256, [64], [1])
results["in C"] = variant_of(link(folder, *(folder / "k").glob("*.cpp")), "k", x, x)
os.environ["NINETOOTHED_SPEC"] = "strict"

with FAULTS["unmade"]:
    record("strict again", build_copy)


def build_late():
    parts = (tiled(4), crowded.twice, typed(1, 1), "cuda", "doubled", folder)
    record("late", lambda: names(make(*parts)))
    print(json.dumps(results))


chosen = {"contiguous_divisible"}
atexit.register(build_late)
"""


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """From a process that compiles by itself, so that planted faults reach the compiler."""
    folder = tmp_path_factory.mktemp("builds")
    (folder / "crowded.py").write_text(CROWDED)
    (folder / "walking.py").write_text(WALK)

    return json.loads(run_script(folder, BUILDS, TRITON_INTERPRET=None))


def test_a_variant_that_would_widen_a_loops_variable_is_left_out_silently(builds):
    names, warned = builds["walk"]

    assert names[0] == "contiguous_divisible" and names[-2:] == ["stock", "stock_int64"]
    assert not warned


@pytest.mark.parametrize(
    ("label", "error"),
    [
        ("unmade", "ZeroDivisionError"),
        ("uncompiled", "BuildError"),
        ("unprinted", "ZeroDivisionError"),
        ("strict again", "ZeroDivisionError"),
    ],
)
def test_a_fault_in_an_optional_variant_raises_when_strict(builds, label, error):
    assert builds[label] == [error, []]


def test_faulty_variants_are_left_out_with_one_warning(builds):
    (taken, names), warned = builds["faulty"]

    assert names[-2:] == ["contiguous_unaligned", "stock"] and len(warned) == 1
    assert taken == builds["in C"] == "contiguous_unaligned"
    assert builds["reused"] == [[taken, names], []]


def test_a_build_at_exit_under_a_helpers_name(builds):
    assert "contiguous_divisible" in builds["late"][0]


def test_a_workers_fault_is_warned_of_here_and_its_stderr_may_go_nowhere(tmp_path, monkeypatch):
    (tmp_path / "crowded.py").write_text(CROWDED)
    (tmp_path / "faulty_worker.py").write_text(
        "import pathlib, sys\n"
        "from ninetoothed_spec.aot import variants, workers\n"
        "variants.Dispatch._specialized = None\n"
        "print('noise', file=sys.stderr)\n"
        "workers._serve(pathlib.Path(sys.argv[1]))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(workers, "__name__", "faulty_worker")
    monkeypatch.setattr("ninetoothed_spec.aot.kernel.generate_files", workers._generate_elsewhere)
    monkeypatch.delenv("NINETOOTHED_SPEC")
    crowded = importlib.import_module("crowded")

    with monkeypatch.context() as patch, pytest.warns(SpecializationWarning) as caught:
        patch.setattr("sys.stderr", None)
        kernel = make(tiled(4), crowded.twice, typed(1, 1), "cuda", "doubled", tmp_path / "out")

    x, y = torch.ones(8, device=DEVICE), torch.zeros(8, device=DEVICE)

    assert sum(w.category is SpecializationWarning for w in caught) == 1
    assert explain(kernel, x, y).variant_name == "stock"

    if DEVICE == "cuda":
        kernel(x, y)

        assert y.tolist() == [2] * 8


@pytest.mark.gpu
def test_a_walk_down_the_rows_is_right(tmp_path, monkeypatch):
    (tmp_path / "walking.py").write_text(WALK)
    monkeypatch.syspath_prepend(tmp_path)
    walking = importlib.import_module("walking")
    kernel = make(walking.first_rows, walking.walk, typed(2, 2), "cuda", "walk", tmp_path)
    x, y = torch.rand(2, 32, device=DEVICE), torch.zeros(1, 32, device=DEVICE)
    kernel(x, y)

    assert torch.equal(y[0], x[0] + x[1])


def premake():
    return tiled(4), copy, typed(1, 1)


def build_copy(folder, premake=premake, **options):
    return build(premake, [((), {}, {})], kernel_name="k", output_dir=folder, **options)


def make_copy(folder, **options):
    given = dict(zip(("arrangement", "application", "tensors"), premake())) | options

    return make(**given, caller="cuda", output_dir=folder)


@pytest.fixture
def stock_builds(monkeypatch):
    """Stock's own builds need a GPU, and are only listed."""
    calls = []

    def stock_function(name):
        return lambda *args, **kwargs: calls.append(name) or name

    monkeypatch.setattr(hook, "stock_function", stock_function)

    return calls


@pytest.mark.parametrize("create", [make_copy, build_copy])
@pytest.mark.parametrize("place", ["read_kernel", "identity_of"])
def test_a_fault_in_reading_leaves_the_build_to_stock(
    tmp_path, monkeypatch, stock_builds, create, place
):
    monkeypatch.setattr(blueprint, place, fail)

    with pytest.raises(ValueError, match="planted"):
        create(tmp_path)

    monkeypatch.delenv("NINETOOTHED_SPEC")

    with pytest.warns(SpecializationWarning, match="planted") as caught:
        assert [create(tmp_path / "new")] == stock_builds

    assert sum(w.category is SpecializationWarning for w in caught) == 1
    assert (tmp_path / "new").is_dir()


@pytest.mark.parametrize(
    ("create", "options", "error"),
    [
        (make_copy, {"tensors": [Tensor(1), Tensor(1)]}, ValueError),
        (make_copy, {"arrangement": tiled(Symbol("B", constexpr=True))}, ValueError),
        (make_copy, {"arrangement": fail}, ValueError),
        (make_copy, {"hint": TilingHint(contiguous_dims={("z", 0)})}, ValueError),
        (make_copy, {"num_warps": (2, 4)}, TypeError),
        (build_copy, {"premake": fail}, ValueError),
        (build_copy, {"premake": lambda dtype=ninetoothed.float32, size=0.5: None}, ValueError),
    ],
)
def test_the_users_error_is_no_fault(tmp_path, monkeypatch, stock_builds, create, options, error):
    monkeypatch.delenv("NINETOOTHED_SPEC")

    with warnings.catch_warnings(), pytest.raises(error):
        warnings.simplefilter("error", SpecializationWarning)
        create(tmp_path, **options)

    assert not stock_builds


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("TRITON_DEFAULT_FP_FUSION", "0"),
        ("TRITON_F32_DEFAULT", "ieee"),
        ("DISABLE_PTXAS_OPT", "1"),
        ("PTXAS_OPTIONS", "-O1"),
    ],
)
def test_a_setting_that_changes_the_cubins_builds_anew(tmp_path, monkeypatch, variable, value):
    builds = []

    def build_nothing(self, members, digest):
        builds.append(digest)
        (tmp_path / "k.manifest.json").write_text(Manifest([], {}, []).text())

    monkeypatch.setattr(family.Family, "_build", build_nothing)
    monkeypatch.setattr(family, "Library", lambda path: None)
    build_copy(tmp_path), build_copy(tmp_path)
    monkeypatch.setenv(variable, value)
    build_copy(tmp_path)

    assert builds[0] == builds[1] != builds[2]
