"""The second of two chained products runs one step late."""

import ninetoothed.language as ntl
import pytest
from pass_support import fired, misses
from product_support import attend, attend_unguarded, attention, attention_call, on_a_gpu_of


@pytest.mark.parametrize("application", [attend, attend_unguarded])
@pytest.mark.parametrize(("without", "held"), [([], 128), (["skip", "edges"], 0)])
def test_every_value_stays(application, without, held):
    with on_a_gpu_of(1, {"delay.HELD_WITH_SUMS": held}):
        pair = attention(application, without=without)

        for call in (40, 70), (40, 70, 20), (70, 20):
            assert "delay" in fired(report := pair(*attention_call(*call)))
            assert ("tl.sum(last_weights" in report.source) == bool(held)


def feeds_back(query, key, value, output, totals, window):
    for head in range(query.shape[0]):
        sums = query[head].to(ntl.float32)

        for j in range(key.shape[0]):
            scores = ntl.dot(ntl.clamp(sums, -1, 1).to(ntl.float16), ntl.trans(key[j]))
            sums += ntl.dot(scores.to(ntl.float16), value[j])

        output[head] = sums


def test_a_product_that_the_next_step_needs_stays():
    with on_a_gpu_of(1):
        report = attention(feeds_back)(*attention_call(40, 70))

    assert "delay" not in fired(report) and "chained products wait" in misses(report)


def test_a_gpu_whose_products_block_has_no_use_for_it():
    with on_a_gpu_of(1, architecture=120):
        assert "delay" not in fired(attention()(*attention_call(40, 70)))
