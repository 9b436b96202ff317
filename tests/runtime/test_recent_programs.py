"""While a size keeps changing, a call takes the program of one like it, if its guard holds."""

from unittest import mock

import pytest
import torch
from kernels import add, tensors
from support import Pair, counting, flat, meta, strided

from ninetoothed_spec import explain
from ninetoothed_spec.runtime.selection import Variants


@pytest.fixture
def pair():
    pair = Pair(flat(16), add, tensors(2, 2, 2))

    for length in (33, 35, 37):
        pair(counting(2, length), counting(2, length), strided((2, length)))

    return pair


def test_a_further_length_runs_no_pass(pair):
    with mock.patch.object(Variants, "select") as select:
        assert pair(counting(2, 39), counting(2, 39), strided((2, 39))).hit

    assert not select.called


def test_a_call_that_breaks_the_guard_or_could_do_better_gets_its_own(pair):
    usual = pair(counting(2, 39), counting(2, 39), strided((2, 39)))
    divided = pair(counting(2, 48), counting(2, 48), strided((2, 48)))
    other_sizes = pair(counting(2, 39), counting(2, 41), strided((2, 39)))

    assert len({usual.source, divided.source, other_sizes.source}) == 3


def test_a_call_that_passes_int32_gets_its_own(pair):
    def call(stride):
        x = meta(2, 2**31 + 64, dtype=counting(1).dtype).as_strided((2, 39), (stride, 1))

        return x, x, x

    near = [counting(2, 48)[:, :39] for _ in range(3)]
    pair(*near)

    assert "int64" not in explain(pair.kernel, *call(48)).variant_name
    assert "int64" in explain(pair.kernel, *call(2**31 + 16)).variant_name


@pytest.mark.interpreter
def test_a_call_that_differs_only_in_what_the_guard_checks_gets_its_own():
    """The strides are not part of the key."""
    pair, memory = Pair(flat(16), add, tensors(2, 2, 2)), torch.empty(2**31 + 64, dtype=torch.int8)

    def call(length, stride):
        x = memory.as_strided((2, length), (stride, 1))

        return x, *(strided((2, length), dtype=torch.int8) for _ in range(2))

    for length in (33, 35, 37):
        pair.kernel(*call(length, 48))

    assert "int64" not in explain(pair.kernel, *call(39, 64)).variant_name
    assert "int64" in explain(pair.kernel, *call(39, 2**31)).variant_name
