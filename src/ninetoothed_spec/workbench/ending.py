"""Does for a script what Python does as a program ends, in a process that goes on."""

from __future__ import annotations

import atexit
import contextlib
import functools
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any
from unittest import mock

# The command goes on using these, so their own handlers wait for the real exit.
_STILL_IN_USE = sys.stdlib_module_names | {"torch", "triton", "filelock", "ninetoothed_spec"}


@contextlib.contextmanager
def ended_as_a_program() -> Iterator[None]:
    """After the block, waits for the threads that it started, then calls its exit handlers."""
    earlier, has_ended = set(threading.enumerate()), threading.Event()

    with (
        _collected_handlers() as handlers,
        _collected_pools() as pools,
        # A thread may be waiting for the main one to end.
        mock.patch.multiple(
            threading.main_thread(), join=has_ended.wait, is_alive=lambda: not has_ended.is_set()
        ),
    ):
        try:
            yield
            has_ended.set()
            _join(earlier, pools)
        finally:
            has_ended.set()

            while handlers:
                _call(handlers.pop())


def _join(earlier: set[threading.Thread], pools: weakref.WeakSet[Executor]) -> None:
    while threads := [
        thread
        for thread in threading.enumerate()
        if not thread.daemon and thread not in earlier and thread.is_alive()
    ]:
        # Idle workers would wait for ever, also those of a pool that a thread makes meanwhile.
        for pool in list(pools):
            pool.shutdown(wait=False)

        threads[0].join(0.1)


def _call(handler: Callable[[], Any]) -> None:
    """As in Python, a handler's failure changes neither the others nor the exit status."""
    try:
        handler()
    except SystemExit:
        pass
    except Exception:
        with contextlib.suppress(OSError, ValueError):
            traceback.print_exc()


@contextlib.contextmanager
def _collected_handlers() -> Iterator[list[functools.partial[Any]]]:
    handlers: list[functools.partial[Any]] = []
    register, unregister = atexit.register, atexit.unregister
    is_collecting = True

    def collect(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        package = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]

        if package in _STILL_IN_USE or not is_collecting:
            return register(function, *args, **kwargs)

        handlers.append(functools.partial(function, *args, **kwargs))

        return function

    def forget(function: Callable[..., Any]) -> None:
        handlers[:] = (handler for handler in handlers if handler.func != function)
        unregister(function)

    try:
        with mock.patch.multiple(atexit, register=collect, unregister=forget):
            yield handlers
    finally:
        # A module may have imported `register` by name.
        is_collecting = False


@contextlib.contextmanager
def _collected_pools() -> Iterator[weakref.WeakSet[Executor]]:
    pools: weakref.WeakSet[Executor] = weakref.WeakSet()

    def collecting(kind: Any) -> Any:
        initialize = kind.__init__

        @functools.wraps(initialize)
        def initialize_and_collect(pool: Executor, *args: Any, **kwargs: Any) -> None:
            initialize(pool, *args, **kwargs)
            pools.add(pool)

        return mock.patch.object(kind, "__init__", initialize_and_collect)

    with collecting(ThreadPoolExecutor), collecting(ProcessPoolExecutor):
        yield pools
