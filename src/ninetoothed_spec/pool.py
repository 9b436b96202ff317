"""Runs jobs side by side, also where Python's own executors refuse them."""

from __future__ import annotations

import concurrent.futures
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")


class Pool(concurrent.futures.Executor):
    """One job at a time for each core.

    ``ThreadPoolExecutor`` takes no work once the main thread has ended, and cannot even be
    imported then, though other threads and ``atexit`` handlers still run.
    """

    def __init__(self) -> None:
        self._cores = threading.Semaphore(len(os.sched_getaffinity(0)))
        self._futures: list[concurrent.futures.Future[Any]] = []

    def submit(
        self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[_T]:
        future: concurrent.futures.Future[_T] = concurrent.futures.Future()

        def work() -> None:
            with self._cores:
                if not future.set_running_or_notify_cancel():
                    return

                try:
                    future.set_result(fn(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        try:
            threading.Thread(target=work).start()
        except RuntimeError:
            # Python 3.12 starts no thread while it exits.
            work()

        self._futures.append(future)

        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for future in self._futures if cancel_futures else ():
            future.cancel()

        if wait:
            concurrent.futures.wait(self._futures)
