"""Several programs share a product's loop, and a second launch merges their parts."""

import inspect

import ninetoothed.language as ntl
import pytest
import sympy
import torch
from pass_support import fired, misses
from product_support import (
    MANY,
    attend,
    attend_unguarded,
    attention,
    attention_call,
    matmul,
    on_a_gpu_of,
    result,
    whole,
)
from support import application_of

from ninetoothed_spec.passes.products.parts import WEIGHT


def from_the_output(input, other, output):
    accumulator = ntl.cast(output, ntl.float32)

    for k in range(input.shape[0]):
        accumulator = ntl.dot(input[k], other[k], accumulator)

    output = ntl.maximum(accumulator, 0)


@pytest.mark.parametrize("depth", [48, 200])
def test_a_long_loop_is_shared(depth):
    with on_a_gpu_of(MANY):
        assert "share" in fired(matmul()(whole(20, depth), whole(depth, 24), result(20, 24)))


def test_the_start_counts_once_and_the_epilogue_runs_on_the_sum():
    with on_a_gpu_of(MANY):
        report = matmul(from_the_output)(whole(20, 128), whole(128, 24), whole(20, 24))

    assert "share" in fired(report)


def test_enough_programs_keep_their_loops():
    with on_a_gpu_of(4):
        assert "share" not in fired(matmul()(whole(20, 128), whole(128, 24), result(20, 24)))


def halving(input, other, output):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float32)

    for k in range(input.shape[0]):
        accumulator = accumulator * 0.5 + ntl.dot(input[k], other[k])

    output = accumulator


def in_half_precision(input, other, output):
    accumulator = ntl.zeros(output.shape, dtype=ntl.float16)

    for k in range(input.shape[0]):
        accumulator += ntl.dot(input[k], other[k]).to(ntl.float16)

    output = accumulator


@pytest.mark.parametrize(("application", "cause"), [(halving, "no sum"), (in_half_precision, "32")])
def test_another_recurrence_is_not_shared(application, cause):
    with on_a_gpu_of(MANY):
        report = matmul(application)(whole(20, 128), whole(128, 24), result(20, 24))

    assert "share" not in fired(report) and cause in misses(report)


@pytest.mark.parametrize("application", [attend, attend_unguarded])
@pytest.mark.parametrize("without", [[], ["skip"]])
def test_keys_are_shared_under_a_running_maximum(application, without):
    """Without `skip`, whole parts have no key, and some begin with steps that have none."""
    with on_a_gpu_of(MANY):
        pair = attention(application, without=without)

        for call in (1, 150), (20, 150, 30), (40, 35), (3, 100, 0):
            assert "share" in fired(pair(*attention_call(*call)))


@pytest.mark.parametrize("exponential", ["exp", "exp2"])
def test_weighted_parts_add_up_to_the_sum_under_the_common_maximum(exponential):
    class Symbolic:
        exp, exp2 = sympy.exp, staticmethod(lambda x: 2**x)
        where = staticmethod(lambda test, yes, no: yes if test else no)

    power = getattr(Symbolic, exponential)
    peak, score, term = sympy.symbols("peak score term", real=True)

    for own in (peak, peak - sympy.Symbol("gap", positive=True)):
        names = {"tl": Symbolic, "own": own, "peak": peak}
        weight = eval(WEIGHT.format(exponential=exponential), names)
        merged = sympy.nsimplify(weight) * power(score - own) * term

        assert sympy.simplify(merged - power(score - peak) * term) == 0


def test_two_runs_give_the_same_bits():
    x, z = (torch.randn_like(t) for t in (whole(20, 512), whole(512, 24)))
    first, second = result(20, 24), result(20, 24)

    with on_a_gpu_of(MANY):
        kernel = matmul().kernel
        kernel(x, z, first)
        kernel(x, z, second)

    assert torch.equal(first, second)
    torch.testing.assert_close(first, x.float() @ z.float(), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("stored", "is_shared"), [("peak", False), ("peak * 2 + ntl.log2(total * 0 + 1)", True)]
)
def test_the_maximum_of_a_row_that_is_nan_stays_stocks(tmp_path, stored, is_shared):
    """A later part starts from the lowest number, which a score may be too."""
    _, _, *lines = (
        inspect.getsource(attend_unguarded)
        .replace("total[:, None]", f"({stored})[:, None]")
        .splitlines()
    )
    parameters = "query, key, value, output, totals, window"
    application = application_of(tmp_path, parameters, *(line[4:] for line in lines))

    with on_a_gpu_of(MANY):
        report = attention(application, without=["skip"])(*attention_call(20, 150, 30))

    assert ("share" in fired(report)) == is_shared
