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

from ninetoothed_spec.aot.blueprint import Blueprint
from ninetoothed_spec.aot.cubins import compile_program, is_refusal_to_widen
from ninetoothed_spec.aot.dispatcher import check_printable, write_files
from ninetoothed_spec.aot.manifest import Generated
from ninetoothed_spec.aot.variants import Dispatch
from ninetoothed_spec.compat.settings import is_interpreting
from ninetoothed_spec.mode import BuildError, current_mode, warn_of_fault
from ninetoothed_spec.pool import Pool

# A process takes about as long to start as this many kernels take to compile.
KERNELS_PER_PROCESS = 2


def generate_files(blueprints: Sequence[Blueprint]) -> Generated:
    count = min(len(blueprints) // KERNELS_PER_PROCESS, len(os.sched_getaffinity(0)))

    if count <= 1 and not is_interpreting():
        return _generate_here(blueprints)

    count = max(count, 1)

    with Pool() as pool:
        return _joined(pool.map(_generate_elsewhere, (blueprints[i::count] for i in range(count))))


def warn_of_faults(name: str, faults: Sequence[BuildError]) -> None:
    if faults:
        warn_of_fault(name, faults[0], f"leaves out {len(faults)} of its optional variants")


def _joined(parts: Iterable[Generated]) -> Generated:
    whole = Generated()

    for part in parts:
        whole.files |= part.files
        whole.variants |= part.variants
        whole.faults += part.faults

    return whole


def _generate_here(blueprints: Sequence[Blueprint]) -> Generated:
    return _joined(map(_generate, blueprints))


def _generate(blueprint: Blueprint) -> Generated:
    dispatch, name = Dispatch(blueprint), blueprint.name
    faults = [BuildError(f"A variant of `{name}` failed: {e!r}") for e in dispatch.faults]
    programs, binaries = dispatch.programs, {}

    with Pool() as pool:
        jobs = {n: pool.submit(compile_program, dispatch, p) for n, p in programs.items()}

    # An error in the application itself reads best in its least rewritten form.
    for label in sorted(programs, key=lambda label: label != "stock"):
        program = programs[label]

        try:
            check_printable(dispatch, program, compiled := jobs[label].result())
            binaries[label] = compiled
        except Exception as error:
            if is_refusal_to_widen(program, error, binaries):
                continue

            if program.name == "stock" or current_mode().raises_faults:
                raise

            described = BuildError(f"Variant `{program.name}` failed: {error!r}")
            faults.append(error if isinstance(error, BuildError) else described)

    binaries = {label: binaries[label] for label in programs if label in binaries}

    return Generated(write_files(dispatch, binaries), {name: list(binaries)}, faults)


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
