"""Has better programs compiled while the process serves."""

from __future__ import annotations

import contextlib
import itertools
import logging
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any

from ninetoothed_spec.runtime.frozen.process import Job, Process, Reply
from ninetoothed_spec.tally import LOGGER

IDLE_SECONDS = 60
"""After this long without a job the other process ends, and frees its memory."""

_NICENESS = 10


class Background:
    """One thread hands the jobs to one process, and sleeps meanwhile."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._is_stopped = False
        self._process: Process | None = None
        self.start_anew()

    def start_anew(self) -> None:
        """Also in a forked child, which has neither the thread nor the process."""
        if self._process:
            self._process.connection.close()

        self._jobs: queue.PriorityQueue[tuple[Any, ...]] = queue.PriorityQueue()
        self._process = None
        self._starting = threading.Lock()

    def ask(self, job: Job, deliver: Callable[[Sequence[Reply]], None], is_urgent: bool) -> None:
        self._jobs.put((not is_urgent, next(self._numbers), job, deliver))

        # Python 3.12 starts no thread while it exits.
        with contextlib.suppress(RuntimeError):
            if self._starting.acquire(blocking=False):
                threading.Thread(target=self._work, name="ninetoothed_spec", daemon=True).start()

    def wait(self) -> None:
        """Until each job that was asked for is delivered or dropped."""
        self._jobs.join()

    def stop(self) -> None:
        self._is_stopped = True
        self._jobs.put((-1, next(self._numbers), None, None))

        if process := self._process:
            process.popen.kill()

    def _work(self) -> None:
        while not self._is_stopped:
            try:
                *_, job, deliver = self._jobs.get(timeout=IDLE_SECONDS if self._process else None)
            except queue.Empty:
                self._end_process()

                continue

            try:
                if job is not None:
                    self._process = self._process or Process(_NICENESS)
                    deliver(self._process.do(job)[1])
            except Exception as error:
                if isinstance(error, OSError | EOFError):
                    self._end_process()

                level = logging.DEBUG if self._is_stopped else logging.WARNING
                LOGGER.log(level, "%s: no better program, after %r", job.kernel.stock.label, error)
            finally:
                self._jobs.task_done()

        self._end_process()

    def _end_process(self) -> None:
        process, self._process = self._process, None

        if process:
            process.close()
