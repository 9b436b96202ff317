"""Steps that are masked entirely are skipped, and only the others at an edge are masked."""

import ninetoothed.language as ntl
import pytest
import torch
from fuzz.trace import Trace, recording
from pass_support import fired, misses
from product_support import FEW, attend, attend_unguarded, attention, attention_call, on_a_gpu_of

CALLS = {
    "causal": (50, 50),
    "fewer queries": (20, 70),
    "rows without keys": (70, 20),
    "sliding": (70, 70, 20),
    "no key at all": (40, 40, 0),
    "a negative window": (40, 40, -(2**31)),
    "the largest window": (40, 40, 2**31 - 1),
}


@pytest.mark.parametrize("application", [attend, attend_unguarded])
def test_the_results_are_stocks_down_to_the_nans(application):
    with on_a_gpu_of(FEW):
        pair = attention(application, without=["delay"])

        for call in CALLS.values():
            assert {"skip", "edges"} <= fired(pair(*attention_call(*call)))


@pytest.mark.interpreter
@pytest.mark.parametrize(
    ("application", "window", "steps"),
    [
        (attend, 2**20, [1, 2, 3, 4, 5]),
        (attend, 10, [1, 2, 2, 2, 2]),
        (attend_unguarded, 10, [1, 2, 3, 3, 3]),
    ],
)
def test_each_program_runs_the_steps_that_it_needs(application, window, steps):
    args = attention_call(80, 80, window)

    with on_a_gpu_of(FEW), recording(Trace()) as trace:
        attention(application).kernel(*args)

    # The queries, and then keys and values.
    loads = [sum(access.kind == "load" for access in program) for program in trace.programs]

    assert sorted(loads) == [1 + 2 * count for count in steps]


def counts_steps(query, key, value, output, totals, window):
    for head in range(query.shape[0]):
        sums = ntl.zeros(query[head].shape, dtype=ntl.float32)

        for j in range(key.shape[0]):
            is_seen = key[j].offsets(-2)[None, :] <= query[head].offsets(-2)[:, None]
            scores = ntl.where(is_seen, ntl.dot(query[head], ntl.trans(key[j])), -5.0)
            sums += ntl.dot(scores.to(ntl.float16), value[j])

        output[head] = sums


def test_a_step_that_adds_its_fill_stays():
    with on_a_gpu_of(FEW):
        report = attention(counts_steps)(*attention_call(50, 50))

    assert "edges" in fired(report) and "skip" not in fired(report)
    assert "a masked step may change `sums`" in misses(report)


@pytest.mark.interpreter
@pytest.mark.usefixtures("large")
def test_without_regrouping_a_masked_infinity_still_makes_nan():
    args = attention_call(40, 40)
    args[2][:, -1] = torch.inf
    report = attention()(*args)

    assert "edges" in fired(report) and "skip" not in fired(report)
    assert args[3][0, 0].isnan().all()


def test_a_window_that_is_no_int32_bounds_nothing():
    with on_a_gpu_of(FEW):
        pair = attention()

        assert "tl.cast(window" in pair(*attention_call(50, 50, 20)).source
        assert "tl.cast(window" not in pair(*attention_call(50, 50, 20.5)).source
