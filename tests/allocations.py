"""Products whose memory is estimated and then compiled, for GPUs that are absent.

Run it with the interpreter off.
"""

import copy
import functools
import importlib
import json
from typing import NamedTuple
from unittest import mock

import ninetoothed
import ninetoothed.language as ntl
import torch
import triton
from ninetoothed import Tensor
from triton.backends.compiler import GPUTarget

import ninetoothed_spec
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.operators import linear
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.stock.cpu import AbsentDevice
from ninetoothed_spec.tuning.resources import Resources

SHARED_BYTES = {80: 166912, 89: 101376, 90: 232448, 100: 232448, 120: 101376}

attention = importlib.import_module("ninetoothed_spec.operators.attention")


class Case(NamedTuple):
    """:param blocks: M and N, and K for a product.
    :param layout: Of each factor: ``n`` as it is, ``t`` transposed, ``u`` with unaligned rows.
    :param inner: The length of the sum, or for attention the width of a head.
    """

    arch: int
    blocks: tuple[int, ...]
    warps: int
    stages: int
    fits: bool
    kernel: str = "product"
    dtypes: tuple[str, ...] = ("float16",)
    layout: str = "nn"
    inner: int = 1024


def attending(*numbers, kernel="attention"):
    return Case(*numbers, kernel, inner=128)


FP8, LARGE = ("float8_e4m3fn",), (128, 256, 64)

CASES = {
    "sm_80 keeps a stage in registers": Case(80, LARGE, 8, 4, True),
    "sm_80 overflows": Case(80, LARGE, 8, 5, False, layout="tn"),
    "sm_89 just fits": Case(89, LARGE, 8, 3, True, layout="nt"),
    "sm_120 just fits": Case(120, LARGE, 8, 3, True),
    "sm_120 overflows": Case(120, LARGE, 8, 4, False),
    "wgmma fits": Case(90, LARGE, 8, 4, True),
    "wgmma takes each stage": Case(90, LARGE, 8, 5, False),
    "too few rows for wgmma": Case(90, (32, 128, 128), 4, 6, True),
    "too few warps for wgmma": Case(90, (64, 64, 128), 2, 8, True),
    "tf32 takes each stage": Case(90, (64, 64, 64), 4, 8, False, dtypes=("float32",), layout="un"),
    "ieee does not": Case(90, (64, 16, 64), 8, 12, True, "ieee", ("float32",)),
    "fp8 along the sum": Case(90, (128, 128, 128), 8, 8, False, dtypes=FP8, layout="nt"),
    "fp8 across the sum": Case(90, (128, 128, 128), 8, 8, True, dtypes=FP8),
    "int8 is not for tcgen05": Case(100, (128, 128, 128), 8, 8, True, "integer", ("int8",), "nt"),
    "a converted factor": Case(90, (64, 128, 128), 4, 7, False, "widened", ("float16", "int8")),
    "unaligned rows": Case(90, (128, 64, 128), 8, 7, True, layout="un", inner=300),
    "a single step": Case(90, LARGE, 8, 7, True, inner=64),
    "an address from memory": Case(90, LARGE, 8, 7, True, "paged"),
    "tcgen05 takes each stage": Case(100, LARGE, 8, 5, False),
    "a sum in tensor memory takes no registers": Case(100, LARGE, 4, 4, True),
    "two sums fill tensor memory": Case(100, (128, 256, 16), 8, 2, True, "gated"),
    "two sums overflow tensor memory": Case(100, (256, 256, 16), 8, 2, False, "gated"),
    "attention just fits sm_90": attending(90, (128, 128), 8, 3, True),
    "attention just fits sm_80": attending(80, (128, 128), 8, 3, True),
    "attention just fits sm_100": attending(100, (128, 128), 8, 3, True),
    "the query overflows sm_90": attending(90, (128, 64), 8, 7, False),
    "the query overflows sm_120": attending(120, (128, 64), 8, 4, False),
    "ntops just fits": attending(90, (128, 128), 8, 3, True, kernel="ntops"),
    "ntops overflows": attending(89, (128, 64), 8, 4, False, kernel="ntops"),
}


def ieee(input, other, output):
    total = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        total += ntl.dot(input[k], other[k], input_precision="ieee")

    output = total


def integer(input, other, output):
    total = ntl.zeros(output.shape, dtype=ntl.int32)

    for k in range(input.shape[0]):
        total += ntl.dot(input[k], other[k])

    output = total


def widened(input, other, output):
    total = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        total += ntl.dot(input[k], other[k].to(ntl.float16))

    output = total


def paged(input, other, output, table):
    total = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        page = ntl.load(table.source.data_ptr() + k)
        total += ntl.dot(input[k], other[page])

    output = total


def gated(input, other, output, gate):
    first = ntl.zeros(output.shape, dtype=ntl.float32)
    second = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        first += ntl.dot(input[k], other[k])
        second += ntl.dot(input[k], gate[k])

    output = first * second


def _arrangement(input, other, output, *others):
    more = (linear.arrangement(copy.deepcopy(input), t, copy.deepcopy(output))[1] for t in others)

    return *linear.arrangement(input, other, output), *more


class _Device(AbsentDevice):
    def __init__(self, arch):
        self._arch = arch

    def get_current_device(self):
        # Triton keeps a target for each device.
        return self._arch

    def get_current_target(self):
        return GPUTarget("cuda", self._arch, 32)

    def get_device_properties(self, device):
        return super().get_device_properties(device) | {"max_shared_mem": SHARED_BYTES[self._arch]}


@functools.cache
def _kernel(name):
    m, n, k = (ninetoothed.Symbol(s, meta=True, lower_bound=64, upper_bound=128) for s in "MNK")

    with (
        mock.patch.multiple(linear, BLOCK_SIZE_M=m, BLOCK_SIZE_N=n, BLOCK_SIZE_K=k),
        mock.patch.multiple(attention, BLOCK_SIZE_M=m, BLOCK_SIZE_N=n),
    ):
        if name == "attention":
            return attention._build(ninetoothed_spec.make)

        if name == "ntops":
            module = importlib.import_module("ntops.kernels.scaled_dot_product_attention")

            return ninetoothed_spec.make(*module.premake(False, block_size_m=m, block_size_n=n))

        application = linear.matmul_kernel if name == "product" else globals()[name]
        tensors = [Tensor(2) for _ in range(application.__code__.co_argcount)]

        return ninetoothed_spec.make(_arrangement, application, tensors)


def _meta(*shape, dtype="float16"):
    return torch.empty(shape, dtype=getattr(torch, dtype), device="meta")


def _arguments(case):
    if case.kernel in ("attention", "ntops"):
        q, k, v, output = (_meta(1, 2, 1024, case.inner) for _ in range(4))
        of_ntops = (q, k, v, _meta(1, 2, 1024, 1024), False, 0.1, output, False, 1)

        return of_ntops if case.kernel == "ntops" else (q, k, v, output, 0.1, False)

    def matrix(rows, columns, layout, dtype):
        if layout == "t":
            return _meta(columns, rows, dtype=dtype).T

        return _meta(rows, columns + (layout == "u"), dtype=dtype)[:, :columns]

    first = matrix(512, case.inner, case.layout[0], case.dtypes[0])
    second = matrix(case.inner, 512, case.layout[1], case.dtypes[-1])
    fourth = {"gated": "float16", "paged": "int32"}.get(case.kernel)
    more = [_meta(case.inner, 512, dtype=fourth)] if fourth else []

    return first, second, _meta(512, 512), *more


def measure(case):
    triton.runtime.driver.set_active(_Device(case.arch))
    probe, sizes = Probe(_kernel(case.kernel), _arguments(case), {}), dict(zip("MNK", case.blocks))
    own = probe.planner.schedules[0]
    blocks = tuple((name, sizes[name[-1]]) for name, _ in own.block_sizes)
    # The last launch of a shared product only merges its parts.
    schedule = Schedule(blocks, case.warps, case.stages, without=frozenset({"share"}))
    resources = Resources(probe.kernel, probe.call.named(own))
    metadata = probe.bound(schedule).compile(probe.call).metadata

    return {
        "fits": resources.fits(schedule),
        "estimated": resources.allocation(schedule),
        "compiled": (metadata.shared, metadata.tmem_size or 0),
    }


def main(names):
    # The memory is laid out before `ptxas`, which takes most of the time.
    with mock.patch("triton.backends.nvidia.compiler.CUDABackend.make_cubin", return_value=b""):
        print(json.dumps({name: measure(CASES[name]) for name in names}))
