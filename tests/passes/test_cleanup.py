"""Unused indices go."""

from kernels import tensors
from support import Pair, counting, flat, strided


def unused_view(x, y):
    unused = x.offsets(0)[None, :]
    added_to = x.offsets(0)[None, :]
    added_to += 1
    y = x


def test_a_view_of_an_index_goes_unless_it_is_read():
    source = Pair(flat(16), unused_view, tensors(1, 1))(counting(32), strided((32,))).source

    assert "unused =" not in source and "added_to =" in source
