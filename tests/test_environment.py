"""Whatever surrounds a kernel: its module, its name, the process, and faults while it is made."""

import gc
import importlib.util
import io
import json
import sys
import threading
import warnings
import weakref

import ninetoothed
import pytest
import torch
from kernels import copy, tensors
from ninetoothed import Tensor, block_size
from support import DEVICE, counting, flat, run_script, strided, tiled

import ninetoothed_spec
from ninetoothed_spec import SpecializationWarning, TilingHint, explain, make
from ninetoothed_spec.pool import Pool
from ninetoothed_spec.runtime import making, runner
from ninetoothed_spec.stock import generate
from ninetoothed_spec.tuning import timing

CROWDED = """
import triton
from triton import jit

CONFIGS = [triton.Config({"B": 4}), triton.Config({"B": 8})]


@jit
def doubled(value):
    return value * 2


@triton.jit
def launch_spare(value):
    return value


@triton.jit
def spare_2_with_auto_tuning(value):
    return value


@triton.autotune(CONFIGS, key=[])
@triton.jit
def tuned(pointer, B):
    pass


@triton.heuristics({"B": lambda args: 4})
@triton.jit
def guessed(pointer, B):
    pass


class Wrapper(triton.runtime.KernelInterface):
    pass


wrapped, below_its_tuner = Wrapper(), tuned.fn


def twice(x, y):
    y = doubled(x) + min(0, 1)


def twice_alone(x, y):
    y = x * 2


def namesake():
    def launch_spare(x, y):
        y = doubled(x)

    return launch_spare


CASES = [
    (twice, None),
    (twice, "doubled"),
    (twice_alone, "doubled"),
    (twice, "spare"),
    (twice, "spare_2"),
    (twice, "min"),
    (twice, "triton"),
    (twice, "first"),
    (namesake(), None),
]
"""


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """A module of its own, since stock pastes each of a module's helpers into every kernel."""
    path = tmp_path_factory.mktemp("crowded") / "crowded.py"
    path.write_text(CROWDED)
    spec = importlib.util.spec_from_file_location("crowded", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))

    return module


@pytest.mark.parametrize("is_tuned", [False, True])
@pytest.mark.parametrize("case", range(9))
def test_a_kernel_may_have_any_name_in_a_crowded_module(crowded, clock, case, is_tuned):
    clock(lambda config: 1.0)
    (application, name), size = crowded.CASES[case], block_size(32, 64) if is_tuned else 4
    declared = [Tensor(1, name="first"), Tensor(1)]
    kernel = make(tiled(size), application, declared, "torch", name, num_warps=2, num_stages=2)

    for launch in [kernel] if is_tuned else [kernel, kernel._launch]:
        launch(counting(5), y := strided((5,)))

        assert y.tolist() == [2, 4, 6, 8, 10]

    assert explain(kernel, y, y).hit


COMPILED = """
import atexit, gc, json, sys, threading, weakref

import torch
import triton

import ninetoothed_spec

results, asked, launched, unloaded = {}, [], [], []
state = {"stream": 0, "is_capturing": False, "has_gpu": True}


class Driver:
    '''A GPU without a C compiler.'''

    def __init__(self):
        raise RuntimeError("Failed to find C compiler.")

    @staticmethod
    def is_active():
        asked.append(1)

        return state["has_gpu"]


for name in list(triton.backends.backends):
    backend = triton.backends.backends.pop(name)

    if name == "nvidia":
        triton.backends.backends[name] = type(backend)(backend.compiler, Driver)

with ninetoothed_spec.enable():
    results["asked"] = len(asked)

import crowded, ninetoothed
from kernels import copy, tensors
from support import forget_kernels

from ninetoothed_spec.runtime import planner
from ninetoothed_spec.stock.cpu import AbsentDevice


def tiled(size):
    return lambda x, y: (x.tile((size,)), y.tile((size,)))


results["errors"] = []

for _ in range(2):
    try:
        ninetoothed_spec.make(tiled(4), copy, tensors(1, 1))
    except RuntimeError as error:
        results["errors"].append(str(error))

state["has_gpu"] = False
results["stock"] = type(ninetoothed.make(tiled(4), copy, tensors(1, 1))).__name__


class Recorder:
    def launcher_cls(self, source, metadata):
        return lambda x, y, z, stream, function, *rest: launched.append(function)

    def load_binary(self, *args):
        return (module := object()), module, 0, 0, 1024

    def unload_module(self, module):
        unloaded.append(module)

    def get_current_stream(self, device):
        return state["stream"]

    def __getattr__(self, name):
        return self if name == "utils" else getattr(AbsentDevice(), name)


triton.runtime.driver.set_active(Recorder())
torch.cuda.is_initialized = lambda: True
torch.cuda.is_current_stream_capturing = lambda: state["is_capturing"]
x = torch.empty(64, device="meta")

if not hasattr(triton.compiler.CompiledKernel, "__del__"):
    triton.compiler.CompiledKernel.__del__ = lambda self: unloaded.append(self.module)


# As on a backend other than CUDA, where Triton launches.
planner.Planner.direct = None


def stays_loaded(*captures):
    forget_kernels()
    kernel = ninetoothed_spec.make(tiled(32), crowded.twice, tensors(1, 1))

    for state["is_capturing"] in captures:
        state["stream"] = 7
        kernel(x, x)

    state.update(stream=0, is_capturing=False)
    launch = kernel.runner.preview((x, x), {})[0].program.launches[-1]
    helper = weakref.ref(kernel.runner.planner.loader.function(launch).__globals__["doubled"])
    del kernel
    gc.collect()

    return [launched[-1] not in unloaded, helper() is not None]


results["loaded"] = [stays_loaded(*c) for c in ([False, False], [True], [False, True])]
results["hits"] = []

for application, name in crowded.CASES[1:]:
    declared = [ninetoothed.Tensor(1, name="first"), ninetoothed.Tensor(1)]
    kernel = ninetoothed_spec.make(tiled(32), application, declared, kernel_name=name)
    kernel(x, x), kernel._launch(x, x)
    results["hits"].append(ninetoothed_spec.explain(kernel, x, x).hit)


def tune(when):
    size = ninetoothed.block_size(32, 64)
    kernel = ninetoothed_spec.make(tiled(size), crowded.twice, tensors(1, 1), "torch", "doubled")
    kernel(x, x)
    results[when] = ninetoothed_spec.explain(kernel, x, x).hit


def after_main():
    threading.main_thread().join()
    tune("thread")


atexit.register(lambda: print(json.dumps(results)))
atexit.register(tune, "atexit")
threading.Thread(target=after_main).start()
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """What a process saw that compiles its kernels, and launches them into a list."""
    folder = tmp_path_factory.mktemp("compiled")
    (folder / "crowded.py").write_text(CROWDED)

    return json.loads(run_script(folder, COMPILED, TRITON_INTERPRET=None, CUDA_VISIBLE_DEVICES=""))


def test_any_name_compiles(compiled):
    assert compiled["hits"] == [True] * 8


def test_enable_asks_for_no_driver_and_stock_gets_the_stand_in_later(compiled):
    assert compiled["asked"] == 0 and compiled["stock"] == "_Handle"


def test_a_gpu_without_a_c_compiler_gives_tritons_message_each_time(compiled):
    assert compiled["errors"] == ["Failed to find C compiler."] * 2


def test_a_variant_is_freed_with_its_kernel_unless_it_was_captured(compiled):
    never, through_triton, directly = compiled["loaded"]

    assert never == [False, False] and through_triton[0] and directly[0]


def test_tuning_works_after_the_main_thread_has_ended(compiled):
    assert compiled.get("thread") and compiled.get("atexit")


FORK = """
import os

import torch
from kernels import copy, tensors

import ninetoothed_spec

for os.environ["NINETOOTHED_SPEC"] in ("off", "strict"):
    ninetoothed_spec.enable()

import ninetoothed


def run():
    x, y = torch.ones(8, device="cuda"), torch.zeros(8, device="cuda")
    ninetoothed.make(lambda x, y: (x.tile((4,)), y.tile((4,))), copy, tensors(1, 1))(x, y)

    return torch.equal(x, y)


if (child := os.fork()) == 0:
    os._exit(0 if run() else 1)

status = os.waitpid(child, 0)[1]
os.environ["CUDA_VISIBLE_DEVICES"] = ""
print(status, torch.cuda.is_available())
"""


@pytest.mark.gpu
def test_a_process_may_fork_or_choose_its_gpus_after_enable(tmp_path):
    assert run_script(tmp_path, FORK).split() == ["0", "False"]


NO_COMPILER = """
import ninetoothed_spec
from kernels import copy, tensors

ninetoothed_spec.enable()

try:
    ninetoothed_spec.make(lambda x, y: (x.tile((4,)), y.tile((4,))), copy, tensors(1, 1))
except RuntimeError as error:
    print(error)
"""


@pytest.mark.gpu
def test_a_real_gpu_without_a_c_compiler_gives_tritons_message(tmp_path):
    bare = {"PATH": str(tmp_path), "CC": None, "TRITON_CACHE_DIR": str(tmp_path / "triton")}

    assert "C compiler" in run_script(tmp_path, NO_COMPILER, **bare)


@pytest.mark.gpu
@pytest.mark.parametrize("is_warm", [False, True])
def test_a_graph_outlives_its_kernel(is_warm):
    kernel = make(tiled(32), copy, tensors(1, 1), kernel_name="outlived")
    x, y = torch.ones(64, device=DEVICE), torch.zeros(64, device=DEVICE)

    if is_warm:
        kernel(x, y)

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel(x, y)

    runner = weakref.ref(kernel.runner)
    del kernel
    gc.collect()

    assert runner() is None

    x.fill_(3)
    graph.replay()

    assert y.tolist() == [3] * 64


class WriteOnly:
    def write(self, text):
        return len(text)


def closed():
    (stream := io.StringIO()).close()

    return stream


@pytest.mark.parametrize("stream", [WriteOnly, closed, lambda: None])
def test_tuning_needs_no_usable_stderr(clock, monkeypatch, stream):
    timed = clock(lambda config: 1.0)
    kernel, x, y = make(tiled(block_size(32, 64)), copy, tensors(1, 1)), counting(9), strided((9,))

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream())
        kernel(x, y)

    assert timed and torch.equal(x, y)


def fail(*args, **kwargs):
    raise ValueError("planted")


def test_jobs_and_progress_do_without_threads(monkeypatch):
    def refuse(self):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True, raising=False)

    with timing.progress("kernel"), Pool() as pool:
        assert list(pool.map(abs, [-1, -2])) == [1, 2]
        assert str(pool.submit(fail).exception()) == "planted"


def make_under_enable(*args, **kwargs):
    with ninetoothed_spec.enable():
        return ninetoothed.make(*args, **kwargs)


@pytest.mark.parametrize("maker", [make, make_under_enable])
@pytest.mark.parametrize(
    "place", [(generate, "_describe"), (runner, "read_signature"), (making, "Handle")]
)
def test_a_fault_in_making_gives_stocks_kernel(monkeypatch, maker, place):
    monkeypatch.setattr(*place, fail)

    with pytest.raises(ValueError, match="planted"):
        maker(tiled(4), copy, tensors(1, 1))

    monkeypatch.delenv("NINETOOTHED_SPEC")

    with pytest.warns(SpecializationWarning, match="planted") as caught:
        kernel = maker(tiled(4), copy, tensors(1, 1), kernel_name="k", num_warps=2)

    kernel(x := counting(5), y := strided((5,)))

    assert sum(w.category is SpecializationWarning for w in caught) == 1
    assert torch.equal(x, y) and not explain(kernel, x, y).hit
    assert "num_warps=2" in explain(kernel, x, y).source and kernel._kernel.__name__ == "k"


def lost(x, y):
    y = x.no_such_attribute


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"hint": TilingHint(contiguous_dims=[("z", 0)])}, ValueError, "`z`"),
        ({"hint": TilingHint(divisible_dims=[("x", 1)])}, ValueError, "tiled dims"),
        ({"kernel_name": "a b"}, ValueError, "identifier"),
        ({"arrangement": tiled(1, -1)}, ValueError, "upper_bound"),
        ({"application": lost}, AttributeError, "no_such_attribute"),
    ],
)
def test_the_users_error_is_no_fault(monkeypatch, options, error, message):
    monkeypatch.delenv("NINETOOTHED_SPEC")
    given = {"arrangement": flat(4), "application": copy, "tensors": tensors(2, 2)} | options

    with warnings.catch_warnings(record=True) as caught, pytest.raises(error, match=message):
        warnings.simplefilter("always")
        make(**given)

    assert not any(w.category is SpecializationWarning for w in caught)
