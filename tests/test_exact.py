"""``exact=True`` reaches the passes, and an exact kernel shares nothing with a default one."""

import dataclasses

import ninetoothed
import pytest
import torch
from aot_support import typed
from kernels import copy, tensors
from ninetoothed import block_size
from support import DEVICE, counting, forget_kernels, regrouped, strided, tiled

from ninetoothed_spec import build, disable, enable, jit, make
from ninetoothed_spec.aot import entry, family
from ninetoothed_spec.aot.variants import Dispatch
from ninetoothed_spec.passes.retile import Retile
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.planner import Planner
from ninetoothed_spec.runtime.repeats import Repeats
from ninetoothed_spec.stock.generate import arranged
from ninetoothed_spec.stock.identity import identity_of
from ninetoothed_spec.tuning import store


@pytest.fixture
def regroups(monkeypatch, large):
    """Whether a kernel runs a choice that needs ``may_regroup``, which ``retile`` stands in for."""
    options, run, ran = Retile.options, Bound.run, []

    def gated(step, variant, call):
        return options(step, variant, call) if call.may_regroup else ((), ())

    def launch(kernel):
        kernel(x := counting(8, 8), y := strided((8, 8)))

        assert torch.equal(x, y)

        return bool(ran.pop().schedule.walk)

    # Either would run a known layout unseen.
    monkeypatch.setattr(Planner, "direct", None)
    monkeypatch.setattr(Repeats, "remember", lambda *args: False)
    monkeypatch.setattr(Retile, "options", gated)
    monkeypatch.setattr(Bound, "run", lambda b, call: ran.append(b.program) or run(b, call))

    return launch


def made(maker=make, **options):
    return maker(tiled(2, 2), copy, tensors(2, 2), **options)


def jitted(maker=jit, **options):
    with arranged(tiled(2, 2), copy, tensors(2, 2)):
        return maker(copy, **options)


def test_a_default_kernel_regroups_on_a_gpu_alone_unless_a_test_asks(regroups):
    before = made()

    with regrouped():
        assert regroups(made())

    assert regroups(before) == regroups(made()) == (DEVICE == "cuda")

    compiled = dataclasses.replace(before.stock, is_interpreted=False)

    assert [identity_of(compiled, None, e).may_regroup for e in (False, True)] == [True, False]


@pytest.mark.parametrize("create", [made, jitted])
@pytest.mark.parametrize("order", [(False, True), (True, False)])
def test_neither_kernel_runs_the_others_program(regrouping, regroups, create, order):
    alive = [create(exact=exact) for exact in order]
    found = [regroups(kernel) for kernel in alive]
    forget_kernels()
    from_disk = [regroups(create(exact=exact)) for exact in order]

    assert found == from_disk == [not exact for exact in order]
    assert [regroups(kernel.without("tails")) for kernel in alive] == found


def test_enable_makes_every_kernel_exact_until_it_is_undone(regrouping, regroups):
    def kernels():
        return [made(ninetoothed.make), jitted(ninetoothed.jit), made(), jitted()]

    enable()

    with enable(exact=True), enable():
        exact = kernels()

    assert all(map(regroups, kernels())) and not any(map(regroups, exact))

    enable(exact=True)
    disable()

    assert regroups(made())


def test_a_graph_calls_the_kernel_that_it_was_traced_with(regrouping, regroups):
    kernels = [made(), made(exact=True)]
    found = []

    for kernel in kernels:
        torch.compiler.reset()
        traced = torch.compile(lambda x, y, k=kernel: k(x, y), backend="eager", fullgraph=True)
        found.append(regroups(traced))

    assert found == [True, False]


def test_an_exact_kernel_is_tuned_apart(clock):
    timed = clock(lambda schedule: 1 / schedule.block_sizes[0][1])

    def is_tuned(exact):
        timed.clear()
        forget_kernels()
        kernel = make(tiled(block_size(32, 64)), copy, tensors(1, 1), num_warps=4, exact=exact)
        kernel(counting(256), strided((256,)))

        return bool(timed)

    assert [is_tuned(exact) for exact in (False, True, False, True)] == [True, True, False, False]
    assert len(store.results()) == 2


def premake():
    return tiled(2, 2), copy, typed(2, 2)


def aot_make(maker=make, **options):
    return maker(*premake(), "cuda", "copy", **options)


def aot_build(maker=build, **options):
    return maker(premake, [((), {}, {})], kernel_name="copy", **options)


@pytest.fixture
def blueprints(monkeypatch):
    """A build gives its blueprint, and compiles nothing."""
    monkeypatch.setattr(entry, "build_kernel", lambda blueprint, folder: blueprint)
    monkeypatch.setattr(entry, "Family", lambda output, members: members[0].blueprint)


@pytest.mark.parametrize(
    ("create", "stocks"), [(aot_make, ninetoothed.make), (aot_build, ninetoothed.build)]
)
def test_aot_variants_regroup_unless_exact(tmp_path, regroups, blueprints, create, stocks):
    def has_choice(blueprint):
        return any(program.schedule.walk for program in Dispatch(blueprint).programs.values())

    default, exact = (create(output_dir=tmp_path, exact=exact) for exact in (False, True))

    assert has_choice(default) and not has_choice(exact)

    with enable():
        assert create(stocks, output_dir=tmp_path).may_regroup

    with enable(exact=True):
        assert not create(stocks, output_dir=tmp_path).may_regroup


def test_a_default_build_is_not_reused_for_an_exact_one(tmp_path, monkeypatch):
    monkeypatch.setattr(entry, "Family", lambda output, members: family._digest(members))
    digests = [aot_build(output_dir=tmp_path, exact=exact) for exact in (False, False, True)]

    assert digests[0] == digests[1] != digests[2]
