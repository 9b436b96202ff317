"""The interpreter's accesses to memory, for a Triton whose own do not work with NumPy 2.

Those of Triton 3.0 and 3.1 take every element to have no bytes, and silently move nothing.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

# One type for all views, since `ctypes` keeps every array type that it has made.
_AllOfMemory = ctypes.c_char * 2**56

_UPDATES: dict[str, Callable[[Any, Any], Any]] = {
    **{"ADD": np.add, "FADD": np.add, "XCHG": lambda old, new: new},
    **{"MIN": np.minimum, "UMIN": np.minimum, "MAX": np.maximum, "UMAX": np.maximum},
    **{"AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor},
}


def is_broken(native: Any) -> bool:
    """:param native: Triton's module with the functions below."""
    value, other = np.array([12345], np.int64), np.zeros(1, np.int64)
    address = np.array([value.ctypes.data], np.uint64)

    return bool(native.load(address, np.ones(1, bool), other, value.dtype)[0] != value[0])


def load(addresses: Any, mask: Any, other: Any, dtype: Any) -> Any:
    result, mask = _like(addresses, other).astype(dtype), _like(addresses, mask).astype(bool)
    elements, places = _elements(addresses[mask], result.dtype)
    result[mask] = elements[places]

    return result


def store(addresses: Any, values: Any, mask: Any) -> None:
    mask = _like(addresses, mask).astype(bool)
    elements, places = _elements(addresses[mask], values.dtype)
    elements[places] = _like(addresses, values)[mask]


def atomic_rmw(operation: Any, addresses: Any, values: Any, mask: Any, order: Any) -> Any:
    update, values = _UPDATES[operation.name], _like(addresses, values)

    return _in_turn(addresses, mask, values.dtype, lambda old, lane: update(old, values[lane]))


def atomic_cas(addresses: Any, expected: Any, values: Any, order: Any) -> Any:
    expected, values = _like(addresses, expected), _like(addresses, values)

    def swapped(old: Any, lane: tuple[int, ...]) -> Any:
        return values[lane] if old.tobytes() == expected[lane].tobytes() else old

    return _in_turn(addresses, True, values.dtype, swapped)


def _in_turn(addresses: Any, mask: Any, dtype: Any, update: Callable[[Any, Any], Any]) -> Any:
    """Gives what each lane found."""
    found = np.zeros(addresses.shape, dtype)

    for lane in zip(*np.nonzero(_like(addresses, mask))):
        element, _ = _elements(addresses[lane].reshape(1), found.dtype)
        found[lane] = element[0]
        element[0] = update(element[0], lane)

    return found


def _like(addresses: Any, values: Any) -> Any:
    return np.broadcast_to(values, addresses.shape)


def _elements(addresses: Any, dtype: Any) -> tuple[Any, Any]:
    """A view with an element at every byte from the lowest address on, and each one's index."""
    if not addresses.size:
        return np.empty(0, dtype), np.empty(0, np.int64)

    start = int(addresses.min())
    count = int(addresses.max()) - start + 1
    memory: Any = _AllOfMemory.from_address(start)

    return np.ndarray(count, dtype, memory, strides=(1,)), (addresses - start).astype(np.int64)
