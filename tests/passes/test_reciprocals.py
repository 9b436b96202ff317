"""A multiply and a shift in place of a division."""

import hypothesis
import pytest
import triton
from hypothesis import strategies
from kernels import copy, tensors
from pass_support import fired, sliced
from support import Pair, body_of, flat, meta

from ninetoothed_spec import explain, make
from ninetoothed_spec.arith.polynomial import Polynomial, Reciprocal, Variable
from ninetoothed_spec.arith.text import as_python

EDGES = strategies.sampled_from([2**k + d for k in range(1, 32) for d in (-1, 0, 1)][:-2])


@hypothesis.given(
    EDGES | strategies.integers(1, 2**31 - 1), EDGES | strategies.integers(0, 2**31 - 1)
)
def test_a_reciprocal_divides_exactly(divisor, number):
    d = Polynomial.of(Variable("d"))
    parts = [Polynomial.of(Reciprocal(d, is_shift)) for is_shift in (False, True)]
    multiplier, shift = (part.evaluate({"d": divisor}) for part in parts)
    printed = [eval(as_python(part), {"d": divisor, "triton": triton}) for part in parts]

    assert -(2**31) <= multiplier < 0 and printed == [multiplier, shift]

    for x in (number, max(number - number % divisor - 1, 0), 2**31 - 1):
        assert (2 * x * (multiplier % 2**32) >> 32) >> shift == x // divisor


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("columns", [2, 3, 7, 33])
def test_lanes_multiply_where_they_would_divide(columns):
    report = Pair(flat(512), copy, tensors(2, 2))(*sliced(5, columns))

    assert "reciprocals" in fired(report) and "//" not in body_of(report.source)


def test_a_reciprocal_is_not_for_64_bit_indices():
    kernel = make(flat(16), copy, tensors(2, 2))
    narrow, wide = (explain(kernel, meta(n, 1003)[:, :1001], meta(n, 1001)) for n in (2**11, 2**22))

    assert "divide(" in narrow.source and "divide(" not in wide.source
