"""Has better programs compiled in another process, since a thread would hold up Python's others."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import logging
import multiprocessing
import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from ninetoothed_spec.compiler.binary import Binary, Encoding
from ninetoothed_spec.compiler.codec import decode
from ninetoothed_spec.compiler.device import Device, current_device
from ninetoothed_spec.compiler.program import Program
from ninetoothed_spec.runtime import stored
from ninetoothed_spec.runtime.frozen.sketch import Sketch
from ninetoothed_spec.runtime.loader import settings
from ninetoothed_spec.runtime.planner import Planner
from ninetoothed_spec.tally import LOGGER

IDLE_SECONDS = 60
"""After this long without a job the process ends, and frees its memory."""

Reply = tuple[Program, tuple[float, ...], tuple[Binary, ...]]
"""A program, its point, and the code of each launch."""


class Job(NamedTuple):
    """:param kernel: The arguments of its runner.
    :param seen: The earlier calls of the same typing.
    """

    kernel: tuple[Any, ...]
    sketch: Sketch
    seen: tuple[Sketch, ...]
    device: Device


def job_for(planner: Planner, sketch: Sketch, seen: Sequence[Sketch]) -> Job:
    stock, *rest = planner.made_from

    return Job((dataclasses.replace(stock), *rest), sketch, tuple(seen), current_device())


class Background:
    """One thread hands the jobs to one process, and sleeps meanwhile."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._settings = repr(settings())
        self._is_stopped = False
        self.start_anew()

    def start_anew(self) -> None:
        """Also in a forked child, which has neither the thread nor the process."""
        if connection := vars(self).get("_connection"):
            connection.close()

        self._jobs: queue.PriorityQueue[tuple[Any, ...]] = queue.PriorityQueue()
        self._connection: Connection | None = None
        self._process: subprocess.Popen[bytes] | None = None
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
            process.kill()

    def _work(self) -> None:
        while not self._is_stopped:
            try:
                *_, job, deliver = self._jobs.get(timeout=IDLE_SECONDS if self._process else None)
            except queue.Empty:
                self._end_process()

                continue

            try:
                if job is not None:
                    deliver(self._replies_to(job))
            except Exception as error:
                level = logging.DEBUG if self._is_stopped else logging.WARNING
                LOGGER.log(level, "%s: no better program, after %r", job.kernel[0].label, error)
            finally:
                self._jobs.task_done()

        self._end_process()

    def _replies_to(self, job: Job) -> Sequence[Reply]:
        connection = self._connection or self._start_process()

        try:
            connection.send((self._settings, job))
            is_built, text = connection.recv()
        except (OSError, EOFError):
            self._end_process()

            raise

        if not is_built:
            raise RuntimeError(text)

        replies: Sequence[Reply] = decode(text, (*stored.RECORDS, Binary, Encoding))

        return replies

    def _start_process(self) -> Connection:
        """Unlike ``multiprocessing``'s own, it does not run the user's script a second time."""
        ours, theirs = multiprocessing.Pipe()
        variables = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        command = [sys.executable, "-m", f"{__package__}.worker", str(theirs.fileno())]
        streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)

        with theirs:
            self._connection = ours
            self._process = subprocess.Popen(
                command, env=os.environ | variables, pass_fds=[theirs.fileno()], **streams
            )

        return ours

    def _end_process(self) -> None:
        connection, process = self._connection, self._process
        self._connection = self._process = None

        if connection:
            connection.close()

        if process:
            process.kill()
            process.wait()
