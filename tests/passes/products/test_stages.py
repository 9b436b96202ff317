"""More stages must not move a load before a store that it depends on."""

import json

from support import run_script

SCRIPT = """
import json

import ninetoothed.language as ntl
import ninetoothed_spec
import offline
from kernels import tensors
from ninetoothed_spec.operators import linear
from support import meta


def writes_the_next_tile(input, other, output):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        accumulator += ntl.dot(input[k], other[k])
        input[k + 1] = accumulator

    output = accumulator


linear.BLOCK_SIZE_M = linear.BLOCK_SIZE_N = linear.BLOCK_SIZE_K = 64
parts = (linear.arrangement, writes_the_next_tile, tensors(2, 2, 2))
kernel = ninetoothed_spec.make(*parts, num_warps=4, num_stages=2).without("descriptors")
call = (meta(64, 16384), meta(16384, 64), meta(64, 64))
remarks = ninetoothed_spec.explain(kernel, *call).remarks
results = {
    "fired": [remark.pass_name for remark in remarks if remark.fired],
    "ordered": "cp.async" in offline.ptx_of(kernel, *call),
    "unordered": "cp.async" in offline.ptx_of(kernel.without("descriptors", "order"), *call),
}
print(json.dumps(results))
"""


def test_a_deepened_loop_that_stores_loads_nothing_ahead(tmp_path):
    """This rests on Triton, which does not pipeline a loop that has a barrier."""
    output = run_script(tmp_path, SCRIPT, TRITON_INTERPRET=None, CUDA_VISIBLE_DEVICES="")
    results = json.loads(output)

    assert "stages" in results["fired"]
    assert results["unordered"] and not results["ordered"]
