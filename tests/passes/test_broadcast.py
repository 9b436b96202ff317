"""A value that a tile repeats is loaded once."""

from pass_support import explain_add
from support import meta


def test_a_bias_costs_one_remainder_and_a_scalar_nothing():
    x = meta(8, 16, 256)
    bias = explain_add(x, meta(256).expand_as(x), x).source
    scalar = explain_add(x, meta(1).expand_as(x), x).source

    assert "tl.load(z + offsets % x_size_2)" in bias
    assert "tl.broadcast_to(tl.load(z), (1024,))" in scalar
