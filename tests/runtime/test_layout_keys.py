"""Calls with one layout key share a compiled kernel, so Triton must specialize them alike."""

import functools

import hypothesis
import pytest
import torch
from aot_support import link, needs_compiler
from hypothesis import strategies
from ninetoothed import Tensor
from support import DEVICE, flat
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

import ninetoothed_spec
from ninetoothed_spec.runtime import direct
from ninetoothed_spec.runtime.layout import layout_of


def alone(x):
    x = x * 2


def scaled(x, k):
    x = x * k


def mixed(x, y, z, k, n):
    z = x * k + y * n


def flagged(x, y, flag):
    y = x if flag else -x


KERNELS = {alone: "t", scaled: "ts", mixed: "tttss", flagged: "ttc"}

DTYPES = [torch.float32, torch.float16, torch.int32, torch.int8, torch.uint8, torch.bool]

LAYOUTS = [
    *[((2, 16), strides) for strides in ((16, 1), (17, 1), (1, 2), (0, 1))],
    *[(shape, (16, 1)) for shape in ((1, 16), (2, 3), (16, 1))],
]

HUGE = 2**63

INTEGERS = [0, 1, -1, 2, 16, -16, 17, 2**31 - 1, 2**31, -(2**31), -(2**31) - 16, 2**32, HUGE]

SCALARS = [*INTEGERS, False, True, 0.0, 1.0, 16.0, 0.5, 1e300]


MEMORY = torch.empty(4096, dtype=torch.uint8, device=DEVICE)


def view(dtype, layout, offset):
    """Views of one buffer overlap in all ways."""
    return MEMORY.view(dtype).as_strided(*layout, offset)


def kin(kind):
    """Many values for one argument, among which some have equal keys."""
    if kind != "t":
        return strategies.just(SCALARS)

    def views(dtypes, layouts):
        return [
            view(d, lay, offset)
            for d in dtypes
            for lay in layouts
            for offset in (0, 1, 16, 32, 512, 528)
        ]

    def few(options):
        return strategies.lists(strategies.sampled_from(options), min_size=1, max_size=2)

    return strategies.builds(views, few(DTYPES), few(LAYOUTS))


@functools.cache
def made(application):
    """The library's kernel, and a function that gives Triton's specialization of a call."""
    declared = {"t": {"ndim": 2}, "s": {"ndim": 0}, "c": {"ndim": 0, "constexpr": True}}
    tensors = [Tensor(**declared[kind]) for kind in KERNELS[application]]
    kernel = ninetoothed_spec.make(flat(16), application, tensors)
    function = JITFunction(kernel._kernel.fn)
    backend = make_backend(GPUTarget("cuda", 90, 32))
    binder = create_function_from_signature(function.signature, function.params, backend)

    def specialize(args):
        _, specialization, _ = binder(*kernel.runner.binder.bind(args, {}).values.values())

        # As text, since `1`, `1.0` and `True` are equal, and not to Triton.
        return repr(specialization)

    return kernel, specialize


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if not torch.cuda.is_available():
            patch.setattr(direct, "DRIVER", link(tmp_path_factory.mktemp("driver"))._name)

        return direct.launcher()


@needs_compiler
@hypothesis.settings(max_examples=60)
@hypothesis.given(strategies.sampled_from(list(KERNELS)), strategies.data())
def test_equal_keys_get_equal_specializations(launcher, application, data):
    kernel, specialize = made(application)
    choices = [data.draw(kin(kind)) for kind in KERNELS[application]]
    base = [values[data.draw(strategies.integers(0, len(values) - 1))] for values in choices]
    calls = [
        (*base[:position], value, *base[position + 1 :])
        for position, values in enumerate(choices)
        for value in values
    ]
    seen, layouts, state = {}, {}, direct.Direct(kernel.signature, [], kernel.runner.account)._state

    for args in calls:
        layout, key = layout_of(kernel.runner.binder.bind(args, {})), launcher.key(state, args, {})

        assert seen.setdefault(layout, specialize(args)) == specialize(args)
        # C leaves an integer past int64 to Python.
        assert layouts.setdefault(key, layout) == layout if key else any(a is HUGE for a in args)

    # Keys that never repeat would pass too, and make every call a first one.
    assert len(seen) < len(calls) and len(layouts) <= len(seen)
