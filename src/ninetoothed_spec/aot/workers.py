"""Generates kernels' files, in other processes if there are many or Triton interprets."""

from __future__ import annotations

import contextlib
import os
import pathlib
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence

import triton

from ninetoothed_spec.aot.blueprint import Blueprint
from ninetoothed_spec.aot.cubins import compile_menu
from ninetoothed_spec.aot.dispatcher import write_files
from ninetoothed_spec.aot.variants import Menu
from ninetoothed_spec.mode import BuildError
from ninetoothed_spec.pool import Pool

# A process takes about as long to start as this many kernels take to compile.
KERNELS_PER_PROCESS = 2


def generate_files(blueprints: Sequence[Blueprint]) -> dict[str, str]:
    count = min(len(blueprints) // KERNELS_PER_PROCESS, len(os.sched_getaffinity(0)))

    if count <= 1 and not triton.knobs.runtime.interpret:
        return _generate_here(blueprints)

    count = max(count, 1)

    with Pool() as pool:
        parts = pool.map(_generate_elsewhere, (blueprints[i::count] for i in range(count)))

        return {name: text for part in parts for name, text in part.items()}


def _generate_here(blueprints: Sequence[Blueprint]) -> dict[str, str]:
    files: dict[str, str] = {}

    for menu in map(Menu, blueprints):
        files |= write_files(menu, compile_menu(menu))

    return files


def _generate_elsewhere(blueprints: Sequence[Blueprint]) -> dict[str, str]:
    """Unlike ``multiprocessing``, this does not run the user's script a second time."""
    variables = {"TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(map(str, sys.path))}

    with tempfile.TemporaryDirectory() as folder:
        path = pathlib.Path(folder, "job")
        path.write_bytes(pickle.dumps(blueprints))
        command = [sys.executable, "-m", __name__, str(path)]
        done = subprocess.run(
            command, env=os.environ | variables, stderr=subprocess.PIPE, text=True
        )

        if done.returncode != 0:
            names = ", ".join(f"`{blueprint.name}`" for blueprint in blueprints)

            raise BuildError(f"The process that compiled {names} failed:\n{done.stderr}")

        # `sys.stderr` may be `None` or closed.
        with contextlib.suppress(AttributeError, OSError, ValueError):
            sys.stderr.write(done.stderr)

        outcome: dict[str, str] | Exception = pickle.loads(path.read_bytes())

    if isinstance(outcome, Exception):
        raise outcome

    return outcome


def _serve(path: pathlib.Path) -> None:
    outcome: dict[str, str] | Exception

    try:
        outcome = _generate_here(pickle.loads(path.read_bytes()))
    except Exception as error:
        outcome = error

    path.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    _serve(pathlib.Path(sys.argv[1]))
