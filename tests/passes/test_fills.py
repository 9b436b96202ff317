"""A narrow integer's fill reaches every masked lane, also of a vector load."""

import pytest
import torch
from kernels import copy_into_first, tensors
from support import application_of, run_script, strided, tiled

from ninetoothed_spec import TilingHint, explain, make

HIDDEN = "program_id(0) >> 31"


@pytest.mark.parametrize("hint", [None, TilingHint()], ids=["variant", "fallback"])
@pytest.mark.parametrize(
    ("dtype", "fill", "is_hidden"),
    [
        *((torch.int8, -5, True), (torch.uint8, 200, True), (torch.int16, -300, True)),
        *((torch.int8, -1, False), (torch.int8, 127, False), (torch.int16, 200, False)),
        *((torch.int32, -5, False), (torch.float16, -5, False)),
    ],
)
def test_each_masked_lane_gets_the_fill(dtype, fill, is_hidden, hint):
    kernel = make(tiled(1024), copy_into_first, tensors(1, 1, other=fill), num_warps=1, hint=hint)
    y, x = (strided((size,), dtype=torch.int32).view(dtype)[:size] for size in (1024, 512))
    kernel(y, x.fill_(1))

    assert y.tolist() == [1] * 512 + [fill] * 512
    assert (HIDDEN in explain(kernel, y, x).source) == is_hidden


@pytest.mark.parametrize("fill", ["-5", "other=-5", "other=local"])
def test_the_applications_own_load_does_too(tmp_path, fill):
    load = f"ntl.load(x.source.data_ptr() + y.offsets(), y.offsets() < 512, {fill})"
    application = application_of(tmp_path, "y, x", "local = -5", f"y = {load}")
    kernel = make(tiled(1024), application, tensors(1, 1), num_warps=1)
    y, x = (strided((size,), dtype=torch.int8) for size in (1024, 512))
    kernel(y, x.fill_(1))

    assert y.tolist() == [1] * 512 + [-5] * 512 and HIDDEN in explain(kernel, y, x).source


COMPILING = """
import offline, torch
from kernels import copy_into_first, tensors
from support import meta, tiled

from ninetoothed_spec import make

kernel = make(tiled(1024), copy_into_first, tensors(1, 1, other=-5), num_warps=1)
ptx = offline.ptx_of(kernel, meta(1024, dtype=torch.int8), meta(512, dtype=torch.int8))
print(offline.summary(ptx)["scalar_loads"], str(0xFBFBFBFB - 2**32) in ptx)
"""


def test_the_loads_stay_vectors_and_the_fill_is_in_each_byte(tmp_path):
    assert run_script(tmp_path, COMPILING, TRITON_INTERPRET=None).split() == ["0", "True"]
