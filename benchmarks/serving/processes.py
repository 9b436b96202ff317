"""Runs jobs in new processes, and passes on their rows as they come."""

import contextlib
import dataclasses
import json
import os
import pathlib
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence

import homes

from serving.job import Job
from serving.log import Reader, Row

SCRIPT = pathlib.Path(__file__).parents[1] / "serve.py"

SECONDS_TO_EXIT = 20


class _Process:
    def __init__(self, job: Job, home: pathlib.Path, log: pathlib.Path, seconds: float) -> None:
        variables = homes.environment(home)

        if job.is_rehearsal:
            variables |= {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}

        self._job, self._log, self._start = job, Reader(log), time.monotonic()
        self._deadline = self._start + seconds
        command = [sys.executable, str(SCRIPT), json.dumps(dataclasses.asdict(job)), str(log)]
        # In a group of its own, the compilers that it starts can be stopped with it.
        self._process = subprocess.Popen(command, env=variables, start_new_session=True)

    def poll(self, add: Callable[[Job, Row], None]) -> bool:
        """Whether it goes on."""
        status, now = self._process.poll(), time.monotonic()

        for row in self._log.new_rows():
            add(self._job, row)

        if self._log.is_done:
            self._deadline = min(self._deadline, now + SECONDS_TO_EXIT)

        if status is None and now < self._deadline:
            return True

        if status != 0:
            place = "exit" if self._log.is_done else self._log.place
            row = {"name": "stopped", "reached": place, "after_ms": (now - self._start) * 1000}
            add(self._job, row if status is None else row | {"failure": f"exit status {status}"})

        return False

    def stop(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

        self._process.wait()


def run(
    jobs: Sequence[Job], home: pathlib.Path, seconds: float, add: Callable[[Job, Row], None]
) -> None:
    """All at once, with their caches under ``home``."""
    with tempfile.TemporaryDirectory() as logs, contextlib.ExitStack() as stack:
        # A time limit around the benchmark must not leave processes on the GPU.
        handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        stack.callback(signal.signal, signal.SIGTERM, handler)
        running = []

        for number, job in enumerate(jobs):
            running.append(_Process(job, home, pathlib.Path(logs, str(number)), seconds))
            stack.callback(running[-1].stop)

        while running := [process for process in running if process.poll(add)]:
            time.sleep(0.1)
