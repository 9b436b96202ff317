"""Keeps Python's garbage collector out of the compiler's work."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """The passes make many objects, and each collection looks through all of PyTorch's too.

    Before Python 3.11.8, one also breaks ``ast.parse`` when two threads are in it.
    """
    was_enabled = gc.isenabled()
    gc.disable()

    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
