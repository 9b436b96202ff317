"""The accesses that stand in for an old interpreter's own."""

import types

import numpy as np
from triton._C.libtriton import interpreter

from ninetoothed_spec.stock import host_memory


def addresses(array, *indices):
    return np.array([array.ctypes.data + array.itemsize * i for i in indices], np.uint64)


def test_masked_lanes_are_neither_read_nor_written():
    memory, mask = np.arange(4, dtype=np.float16), np.array([True, False, True])
    places = addresses(memory, 3, 2**40, 0)
    loaded = host_memory.load(places, mask, np.full(3, -1, np.float16), memory.dtype)
    host_memory.store(places, loaded + 10, mask)
    host_memory.store(places, loaded, mask & False)

    assert loaded.tolist() == [3, -1, 0] and memory.tolist() == [10, 1, 2, 13]


def test_atomics_take_their_lanes_in_turn():
    memory, values = np.array([1, 5], np.int32), np.array([10, 20, 30], np.int32)
    places, mask = addresses(memory, 0, 0, 1), np.array([True, True, False])
    added = host_memory.atomic_rmw(interpreter.RMW_OP.ADD, places, values, mask, None)
    swapped = host_memory.atomic_cas(places, np.array([31, 31, 4], np.int32), values, None)

    assert added.tolist() == [1, 11, 0] and swapped.tolist() == [31, 10, 5]
    assert memory.tolist() == [10, 5]


def test_a_load_that_moves_nothing_is_noticed():
    assert host_memory.is_broken(types.SimpleNamespace(load=lambda *given: given[2]))
    assert not host_memory.is_broken(host_memory)
