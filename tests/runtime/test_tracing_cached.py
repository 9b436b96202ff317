"""``torch.compile`` over a library that makes its kernels behind ``functools.cache``."""

import enum
import functools
import gc
import importlib
import sys

import ninetoothed
import pytest
import torch
from ninetoothed import Tensor
from support import DEVICE, flat

import ninetoothed_spec
from ninetoothed_spec.operators import OPERATORS
from ninetoothed_spec.runtime.tracing import hook


class Settings:
    fill = 0


SETTINGS = Settings()

FILL = 0


class Fill(enum.IntEnum):
    ONE = 1
    TWO = 2


def total(x, y):
    y = x + ninetoothed.language.sum(x)


def premake(ndim, fill):
    fill = sum(fill) if isinstance(fill, tuple) else fill + SETTINGS.fill + FILL

    return flat(8), total, (Tensor(ndim, other=float(fill)), Tensor(ndim))


def made(premake, *args, **kwargs):
    return ninetoothed.make(*premake(*args, **kwargs))


cached = functools.cache(made)


def called(kernel, x):
    y = torch.empty_like(x)
    kernel(x, y)

    return y


def padded(x, fill=1):
    """Adds the sum of a block of 8 that is padded with ``fill``, so kernels differ in results."""
    return called(cached(premake, x.ndim, fill=fill), x)


def expected(x, fill):
    return x + x.sum() + (8 - x.numel()) * fill


def counting(size):
    return torch.arange(size, dtype=torch.float32, device=DEVICE)


class Compiled:
    def __init__(self, function, fullgraph=True, **options):
        torch.compiler.reset()
        self.graphs = []
        self.run = torch.compile(function, fullgraph=fullgraph, backend=self._keep, **options)

    def _keep(self, graph, inputs):
        self.graphs.append(graph)

        return graph

    def check(self, *args, fill, size=5):
        assert torch.equal(self.run(x := counting(size), *args), expected(x, fill))


@pytest.fixture(autouse=True)
def _enabled_and_cold(monkeypatch, tmp_path_factory):
    # The tests share their few kernels.
    monkeypatch.setenv("NINETOOTHED_SPEC_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "shared"))
    monkeypatch.setattr(SETTINGS, "fill", 0)
    monkeypatch.setitem(globals(), "FILL", 0)
    ninetoothed_spec.enable()
    cached.cache_clear()


@pytest.mark.parametrize("dynamic", [True, None], ids=["dynamic", "marked"])
def test_one_graph_and_one_kernel_serve_all_lengths(dynamic):
    compiled = Compiled(lambda x: padded(padded(x)), dynamic=dynamic)

    for x in map(counting, (3, 5, 6)):
        if not dynamic:
            torch._dynamo.mark_dynamic(x, 0)

        assert torch.equal(compiled.run(x), expected(expected(x, 1), 1))

    padded(x)

    assert len(compiled.graphs) == cached.cache_info().misses == 1


@pytest.mark.parametrize("fills", [(1, 2), (1.0, 2.0), (True, False), tuple(Fill)], ids=str)
def test_another_argument_gets_its_own_kernel(fills):
    compiled = Compiled(padded, dynamic=True)

    for fill in (*fills, fills[0]):
        compiled.check(fill, fill=fill)


def test_a_length_in_the_key_is_guarded():
    compiled = Compiled(lambda x: padded(x, x.shape), dynamic=True)

    for size in (2, 3, 2):
        compiled.check(fill=size, size=size)


def test_closures_of_one_code_are_told_apart():
    def filling(fill):
        return lambda: premake(1, fill)

    def caching(fill):
        return functools.cache(lambda premake: made(premake, 1, fill))

    by_argument = Compiled(lambda x, premake: called(cached(premake), x))

    for fill in (1, 2):
        by_argument.check(filling(fill), fill=fill)

    by_cache = Compiled(lambda x, cache: called(cache(premake), x))

    for fill in (1, 2):
        by_cache.check(caching(fill), fill=fill)


def test_a_cached_method_is_told_apart_by_its_object():
    class Library:
        def __init__(self, fill):
            self.fill = fill

        @functools.cache  # noqa: B019
        def kernel(self):
            return ninetoothed_spec.make(*premake(1, self.fill))

    compiled = Compiled(lambda x, library: called(library.kernel(), x))

    for library in [Library(1), Library(2)] * 2:
        compiled.check(library, fill=library.fill)

    assert len(compiled.graphs) == 2


def test_an_argument_that_was_once_the_cached_kernel_may_change():
    compiled = Compiled(lambda x, kernel: (padded(x), called(kernel, x))[1])

    for fill in (1, 2):
        compiled.check(cached(premake, 1, fill=fill), fill=fill)


def test_a_graph_runs_the_kernel_that_an_eager_call_would():
    compiled = Compiled(padded)
    compiled.check(fill=1)
    cached.cache_clear()
    compiled.check(fill=1)
    SETTINGS.fill = 1
    compiled.check(fill=1)

    assert len(compiled.graphs) == 1

    cached.cache_clear()
    compiled.check(fill=2)
    cached.cache_clear()
    ninetoothed_spec.enable(exact=True)
    compiled.check(fill=2)

    assert len(compiled.graphs) == 3


def test_a_kernel_outlives_its_place_in_the_cache():
    last = functools.lru_cache(1)(made)
    compiled = Compiled(lambda x: (called(last(premake, 1, 4), x), last(premake, 1, 1))[0])
    compiled.check(fill=4)
    last.cache_clear()
    gc.collect()
    x = counting(5)

    assert torch.equal(compiled.graphs[0](x)[0], expected(x, 4))


def set_attribute():
    SETTINGS.fill = 1


def set_global():
    global FILL
    FILL = 1


@pytest.mark.parametrize("change", [set_attribute, set_global])
@pytest.mark.parametrize("scope", [globals(), {}], ids=["same module", "another module"])
def test_a_kernel_is_not_made_ahead_of_a_write_that_it_reads(change, scope):
    function = eval("lambda x, change, padded: (change(), padded(x))", scope)

    with pytest.raises(Exception, match="has changed a value"):
        Compiled(function).run(counting(5), change, padded)

    assert cached.cache_info().misses == 0


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: cached(premake, 1, x), "no constant"),
        (lambda x: cached(functools.partial(premake, 1, 1)), "creates an argument"),
        (lambda x: cached(premake), "raised TypeError"),
    ],
)
def test_a_break_says_why(function, reason):
    with pytest.raises(Exception, match=f"kernel from `made`, since .*{reason}"):
        Compiled(function).run(counting(5))


def test_a_kernel_crosses_a_graph_break():
    def function(x):
        kernel = cached(premake, 1, 1)
        torch._dynamo.graph_break()

        return called(kernel, x)

    Compiled(function, fullgraph=False).check(fill=1)


def test_other_cached_functions_are_left_to_dynamo():
    double = functools.cache(lambda x: x * 2)

    assert Compiled(lambda x: double(x)).run(counting(2)).tolist() == [0, 2]


def test_the_precision_of_products_is_guarded():
    compiled = Compiled(lambda x: padded(x, 1 + (torch.get_float32_matmul_precision() == "high")))

    try:
        for precision, fill in (("medium", 1), ("high", 2)):
            torch.set_float32_matmul_precision(precision)
            compiled.check(fill=fill)
    finally:
        torch.set_float32_matmul_precision("highest")


def measure(x, absent, y, is_long):
    y = x + absent.source.shape[0] * 2 + ninetoothed.language.cast(is_long, x.dtype)


def test_a_meta_tensor_and_a_condition_on_a_length():
    declared = [Tensor(1), Tensor(1), Tensor(1), Tensor(0, constexpr=True)]
    kernel = ninetoothed.make(flat(8), measure, declared)

    def function(x):
        y = torch.empty_like(x)
        kernel(x, torch.empty(len(x) + 1, device="meta"), y, len(x) > 4)

        return y

    torch.compiler.reset()
    # Only Inductor refuses these. The graph leaves it no code to compile.
    run = torch.compile(function, fullgraph=True, dynamic=True)

    for x in map(counting, (3, 5)):
        assert torch.equal(run(x), x + (len(x) + 1) * 2 + (len(x) > 4))


def test_the_operators_keep_their_sizes_dynamic():
    """Those that check or compute sizes. All get their kernels as ``silu`` does."""
    operators = [OPERATORS[name] for name in ("matmul", "max_pool2d", "attention")]
    groups = [[torch.empty(s, device=DEVICE) for s in each.sample_shapes] for each in operators]

    def function(x, groups):
        return OPERATORS["silu"](x), [o.prepare(*g).output for o, g in zip(operators, groups)]

    compiled = Compiled(function, dynamic=True)
    result, _ = compiled.run(x := counting(5), groups)
    (outputs,) = compiled.graphs[0].graph.output_node().args
    sizes = [size for output in outputs for size in output.meta["example_value"].shape]

    torch.testing.assert_close(result, torch.nn.functional.silu(x))
    assert all(size.node.expr.free_symbols for size in sizes)


def test_a_changed_dynamo_gives_a_warning_and_its_own_behaviour(monkeypatch):
    monkeypatch.setenv("NINETOOTHED_SPEC", "on")
    monkeypatch.setattr("ninetoothed_spec.runtime.tracing.dynamo.Reach", None)
    double = functools.cache(lambda x: x * 2)

    with pytest.warns(ninetoothed_spec.SpecializationWarning, match="With this PyTorch"):
        assert Compiled(lambda x: double(x)).run(counting(2)).tolist() == [0, 2]


def test_dynamo_is_extended_when_it_is_imported(monkeypatch, tmp_path):
    (tmp_path / "late_dynamo.py").write_text("IS_READY = True")
    seen = []
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [f for f in sys.meta_path if type(f) is not hook._Finder])
    monkeypatch.setattr(hook, "_DYNAMO", "late_dynamo")
    monkeypatch.setattr(hook, "_extend", lambda: seen.append(sys.modules["late_dynamo"].IS_READY))
    hook.install()

    assert "late_dynamo" not in sys.modules

    importlib.import_module("late_dynamo")
    hook.install()
    del sys.modules["late_dynamo"]

    assert seen == [True, True]
