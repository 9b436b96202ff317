"""Another process that builds and compiles. Threads would take turns with the caller's."""

from __future__ import annotations

import dataclasses
import multiprocessing
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from ninetoothed_spec.compat.settings import code_settings
from ninetoothed_spec.compiler.binary import Binary, Encoding
from ninetoothed_spec.compiler.codec import decode
from ninetoothed_spec.compiler.device import Device, current_device
from ninetoothed_spec.compiler.program import Program
from ninetoothed_spec.runtime import stored
from ninetoothed_spec.runtime.frozen.builder import Task
from ninetoothed_spec.runtime.planner import Planner, Recipe

Reply = tuple[Program, tuple[float, ...], tuple[Binary, ...]]
"""A program, its point, and the code of each launch."""


class Job(NamedTuple):
    """:param kernel: The arguments of its runner.
    :param is_kept: Whether the programs go to the disk, and not into the reply.
    """

    kernel: Recipe
    task: Task
    device: Device
    is_kept: bool


def job_for(planner: Planner, task: Task, is_kept: bool) -> Job:
    recipe = planner.made_from

    return Job(
        recipe._replace(stock=dataclasses.replace(recipe.stock)), task, current_device(), is_kept
    )


class Process:
    """Unlike ``multiprocessing``'s own, it does not run the user's script a second time."""

    def __init__(self, niceness: int) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        variables = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        command = [
            sys.executable,
            "-m",
            f"{__package__}.worker",
            str(theirs.fileno()),
            str(niceness),
        ]
        streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        self._settings = repr(code_settings())

        with theirs:
            self.popen = subprocess.Popen(
                command, env=os.environ | variables, pass_fds=[theirs.fileno()], **streams
            )

    def do(self, job: Job) -> tuple[int, Sequence[Reply]]:
        """Also gives the number of compilations.

        :raises RuntimeError: If the job failed.
        :raises OSError, EOFError: If the process has ended.
        """
        self.connection.send((self._settings, job))
        compilations, text = self.connection.recv()

        if compilations is None:
            raise RuntimeError(text)

        return compilations, decode(text, (*stored.RECORDS, Binary, Encoding))

    def close(self) -> None:
        self.connection.close()
        self.popen.kill()
        self.popen.wait()
