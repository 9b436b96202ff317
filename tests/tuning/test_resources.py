"""The estimate of shared and tensor memory, against what Triton's compiler reports."""

import importlib.util
import json

import pytest
import triton
from allocations import CASES, SHARED_BYTES
from support import run_script

at_the_limits = pytest.mark.skipif(
    not triton.__version__.startswith("3.6."), reason="the cases lie at Triton 3.6's limits"
)

# Barriers, and the scratch memory of a reduction.
UNCOUNTED_BYTES = 1024

# Each is the other side of a limit, or another architecture, for a case that the quick run has.
LIKE_OTHERS = (
    *("sm_80 overflows", "sm_89 just fits", "sm_120 just fits", "wgmma fits"),
    *("too few warps for wgmma", "fp8 across the sum", "two sums fill tensor memory"),
    *("attention just fits sm_80", "attention just fits sm_100", "the query overflows sm_120"),
)


@pytest.fixture(scope="module")
def measured(tmp_path_factory, is_thorough):
    folder, has_ntops = tmp_path_factory.mktemp("resources"), importlib.util.find_spec("ntops")
    names = [name for name, case in CASES.items() if has_ntops or case.kernel != "ntops"]
    names = [name for name in names if is_thorough or name not in LIKE_OTHERS]
    # Kernels without machine code must not reach the usual caches.
    caches = {
        name: str(folder / name) for name in ("TRITON_CACHE_DIR", "NINETOOTHED_SPEC_CACHE_DIR")
    }
    script = f"import allocations\nallocations.main({names})"

    return json.loads(
        run_script(folder, script, TRITON_INTERPRET=None, CUDA_VISIBLE_DEVICES="", **caches)
    )


@pytest.fixture(params=CASES)
def outcome(request, measured):
    if request.param not in measured:
        pytest.skip("needs ntops, or `--thorough`")

    return CASES[request.param], measured[request.param]


def test_the_estimate_is_never_too_high(outcome):
    _, found = outcome

    assert all(ours <= theirs for ours, theirs in zip(found["estimated"], found["compiled"]))


@at_the_limits
def test_a_schedule_is_dropped_just_if_triton_would_refuse_it(outcome):
    case, found = outcome
    shared_bytes, columns = found["compiled"]

    assert (shared_bytes <= SHARED_BYTES[case.arch] and columns <= 512) == case.fits
    assert found["fits"] == case.fits


@at_the_limits
def test_the_estimate_is_close(outcome):
    _, found = outcome
    (shared_bytes, columns), (real_bytes, real_columns) = found["estimated"], found["compiled"]

    assert real_bytes - shared_bytes <= UNCOUNTED_BYTES
    # Triton rounds the columns up to a power of two.
    assert real_columns <= 2 * columns
