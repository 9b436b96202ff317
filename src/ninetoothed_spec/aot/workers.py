"""Generates kernels' files, in other processes if there are many or Triton interprets."""

from __future__ import annotations

import contextlib
import os
import pathlib
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence

import triton

from ninetoothed_spec.aot.blueprint import Blueprint
from ninetoothed_spec.aot.cubins import compile_candidate, is_refusal_to_widen
from ninetoothed_spec.aot.dispatcher import check_printable, write_files
from ninetoothed_spec.aot.variants import Menu
from ninetoothed_spec.mode import BuildError, current_mode, warn_of_fault
from ninetoothed_spec.pool import Pool

# A process takes about as long to start as this many kernels take to compile.
KERNELS_PER_PROCESS = 2

Generated = tuple[dict[str, str], list[BuildError]]
"""The files by name, and the faults for which optional variants were left out."""


def generate_files(blueprints: Sequence[Blueprint]) -> Generated:
    count = min(len(blueprints) // KERNELS_PER_PROCESS, len(os.sched_getaffinity(0)))

    if count <= 1 and not triton.knobs.runtime.interpret:
        return _generate_here(blueprints)

    count = max(count, 1)

    with Pool() as pool:
        return _joined(pool.map(_generate_elsewhere, (blueprints[i::count] for i in range(count))))


def warn_of_faults(name: str, faults: Sequence[BuildError]) -> None:
    if faults:
        warn_of_fault(name, faults[0], f"leaves out {len(faults)} of its optional variants")


def _joined(parts: Iterable[Generated]) -> Generated:
    files: dict[str, str] = {}
    faults: list[BuildError] = []

    for more_files, more_faults in parts:
        files |= more_files
        faults += more_faults

    return files, faults


def _generate_here(blueprints: Sequence[Blueprint]) -> Generated:
    return _joined(map(_generate, blueprints))


def _generate(blueprint: Blueprint) -> Generated:
    menu = Menu(blueprint)
    faults = [BuildError(f"A variant of `{blueprint.name}` failed: {e!r}") for e in menu.faults]

    with Pool() as pool:
        jobs = {c.name: pool.submit(compile_candidate, menu, c) for c in menu.candidates}

    # An error in the application itself reads best in its least rewritten form.
    cubins = {"stock": jobs["stock"].result()}

    for candidate in (c for c in menu.candidates if c.name != "stock"):
        try:
            check_printable(menu, candidate)
            cubins[candidate.name] = jobs[candidate.name].result()
        except Exception as error:
            if is_refusal_to_widen(candidate, error, cubins):
                continue

            if current_mode().raises_faults:
                raise

            described = BuildError(f"Variant `{candidate.name}` failed: {error!r}")
            faults.append(error if isinstance(error, BuildError) else described)

    menu.candidates = [c for c in menu.candidates if c.name in cubins]

    return write_files(menu, {c.name: cubins[c.name] for c in menu.candidates}), faults


def _generate_elsewhere(blueprints: Sequence[Blueprint]) -> Generated:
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

        outcome: Generated | Exception = pickle.loads(path.read_bytes())

    if isinstance(outcome, Exception):
        raise outcome

    return outcome


def _serve(path: pathlib.Path) -> None:
    outcome: Generated | Exception

    try:
        outcome = _generate_here(pickle.loads(path.read_bytes()))
    except Exception as error:
        outcome = error

    path.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    _serve(pathlib.Path(sys.argv[1]))
