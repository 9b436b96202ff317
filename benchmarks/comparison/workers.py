"""Prepares jobs in parallel processes, and then has each finished in turn where it was prepared."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import multiprocessing
import os
import time
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, Protocol

MAX_SECONDS = 180
"""A worker that takes longer over one step counts as hung."""


class Server(Protocol):
    def prepare(self, job: Any) -> None: ...

    def finish(self, job: Any) -> Any: ...


class WorkerError(Exception):
    """The worker has ended, and what it had prepared is lost."""


class _Worker:
    """A process on cores of its own. It starts when it is first asked, and again after an error.

    :ivar prepared: The jobs that it holds.
    """

    def __init__(self, create: Callable[[], Server], cores: Sequence[int]) -> None:
        self.prepared: list[Hashable] = []
        self._arguments = (create, cores)
        self._process: Any = None

    def ask(self, method: str, job: Hashable) -> Any:
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, *self._arguments))
            self._process.start()
            theirs.close()

        answer: Any = WorkerError("the worker died")

        with contextlib.suppress(EOFError, OSError):
            self._pipe.send((method, job))
            is_ready = self._pipe.poll(MAX_SECONDS)
            answer = self._pipe.recv() if is_ready else WorkerError("the worker hung")

        if isinstance(answer, WorkerError):
            self.close()

            raise answer

        return answer

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._pipe.close()

        self._process, self.prepared = None, []


class Workers:
    """:param create: Makes a worker's server. It is pickled."""

    def __init__(self, create: Callable[[], Server], count: int) -> None:
        cores = sorted(os.sched_getaffinity(0))
        count = max(1, min(count, len(cores)))
        self._workers = [_Worker(create, cores[index::count]) for index in range(count)]

    def run(self, jobs: Sequence[Any], deadline: float) -> Iterator[tuple[Any, Any]]:
        """Each job with its result or a ``WorkerError``. None begins after ``deadline``."""
        left = list(jobs)

        # The jobs that a failing one took with it are prepared again.
        while left:
            outcomes = self._prepare(left, deadline)

            for job in list(left):
                if owner := next((w for w in self._workers if job in w.prepared), None):
                    try:
                        outcomes[job] = owner.ask("finish", job)
                    except WorkerError as error:
                        outcomes[job] = error

                if job in outcomes:
                    left.remove(job)

                    yield job, outcomes[job]

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _prepare(self, jobs: Sequence[Any], deadline: float) -> dict[Any, Any]:
        """Gives the errors."""
        queue, errors = collections.deque(jobs), {}

        def feed(worker: _Worker) -> None:
            with contextlib.suppress(IndexError):
                while True:
                    job = queue.popleft()

                    try:
                        if time.monotonic() > deadline:
                            raise WorkerError("the time was up before it began")

                        worker.ask("prepare", job)
                        worker.prepared.append(job)
                    except WorkerError as error:
                        errors[job] = error

        with concurrent.futures.ThreadPoolExecutor(len(self._workers)) as pool:
            list(pool.map(feed, self._workers))

        return errors


def _serve(pipe: Connection, create: Callable[[], Server], cores: Sequence[int]) -> None:
    os.sched_setaffinity(0, cores)

    try:
        server = create()

        while True:
            method, job = pipe.recv()
            pipe.send(getattr(server, method)(job))
    except EOFError:
        return
    except Exception as error:
        traceback.print_exc()
        pipe.send(WorkerError(f"{type(error).__name__}: {error}".partition("\n")[0]))
