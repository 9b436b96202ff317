"""Shares the work of ``freeze`` with other processes, which leave their results in the cache."""

from __future__ import annotations

import collections
import contextlib
import fcntl
import os
import queue
import threading
from collections.abc import Generator, Sequence

from ninetoothed_spec.compiler import cache
from ninetoothed_spec.runtime.frozen.builder import GENERAL, WIDE
from ninetoothed_spec.runtime.frozen.cover import Step
from ninetoothed_spec.runtime.frozen.process import Job, Process, job_for

MAX_PROCESSES = 12

STEPS_PER_PROCESS = 6
"""A process takes about as long to start as these take to build."""

SPARE_CORES = 2


def shared_out(steps: Sequence[Step]) -> Generator[Step]:
    """Each step when this process should start it. By then it may find all on the disk."""
    jobs = {step: job for step in steps if (job := _job_for(step))}
    cores = len(os.sched_getaffinity(0)) - SPARE_CORES
    count = min(MAX_PROCESSES, cores, len(jobs) // STEPS_PER_PROCESS)
    left = collections.deque(sorted(jobs, key=_effort))
    done: queue.SimpleQueue[tuple[Step, int] | None] = queue.SimpleQueue()

    def work(process: Process) -> None:
        with contextlib.suppress(IndexError, OSError, EOFError):
            while True:
                step, compilations = left.pop(), 0

                # This process then meets the error itself.
                try:
                    with contextlib.suppress(RuntimeError):
                        compilations = process.do(jobs[step])[0]
                finally:
                    done.put((step, compilations))

        done.put(None)

    with contextlib.ExitStack() as stack:
        count = count if count > 0 and _is_alone(stack) else 0

        for _ in range(count):
            process = stack.enter_context(contextlib.closing(Process(niceness=0)))
            threading.Thread(target=work, args=(process,), daemon=True).start()

        yield from (step for step in steps if step not in jobs)

        with contextlib.suppress(IndexError):
            while True:
                yield left.popleft()

        for _ in range(count):
            for step, compilations in iter(done.get, None):
                _count(step, compilations)

                yield step


def _job_for(step: Step) -> Job | None:
    builder = step.cover.builder

    with step.working():
        if builder.planner.direct and step.task.is_portable and not builder.is_on_disk(step.task):
            return job_for(builder.planner, step.task, is_kept=True)

    return None


def _effort(step: Step) -> int:
    weight = {GENERAL: 3, WIDE: 2}.get(step.task.kind, 1)

    return len(step.cover.builder.planner.loader.stock.text) * weight


def _is_alone(stack: contextlib.ExitStack) -> bool:
    """Many servers that start together on one cache would otherwise fill the memory."""
    with contextlib.suppress(OSError):
        stack.callback(os.close, folder := os.open(cache.folder(), os.O_RDONLY))
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)

        return cache.limit() > 0

    return False


def _count(step: Step, compilations: int) -> None:
    account = step.cover.builder.planner.loader.account

    for _ in range(compilations):
        account.count("compilations")
        account.log("compiles in another process for `freeze()`")
