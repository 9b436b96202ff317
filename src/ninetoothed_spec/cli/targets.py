"""What ``explain``, ``verify`` and ``bench`` work on: a script's launches, or operators."""

from __future__ import annotations

import argparse
import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import torch

from ninetoothed_spec.cli import streams
from ninetoothed_spec.cli.output import say, tracked
from ninetoothed_spec.mode import Mode, TooWideError, current_mode
from ninetoothed_spec.stock.support import prepare
from ninetoothed_spec.workbench import capacity, examples
from ninetoothed_spec.workbench.errors import CommandError, is_too_large, one_line
from ninetoothed_spec.workbench.notation import Shape, shape_text
from ninetoothed_spec.workbench.recorder import Recorder
from ninetoothed_spec.workbench.script import require_script, run_script
from ninetoothed_spec.workbench.subject import Subject

_Row = TypeVar("_Row")

# A variation of a script's call draws its values in float64, through int64 indices.
_BYTES_PER_VARIED_ELEMENT = 32


class Targets(NamedTuple):
    """:param builders: One for each name. An operator's tensors exist only while it is used.
    :param failure: How the script failed, after it had launched something.
    """

    names: list[str]
    builders: list[Callable[[], Subject]]
    failure: str | None = None


def check(options: argparse.Namespace) -> None:
    """Rejects what is wrong before any work is done."""
    examples.operator_names(options.op)

    if options.script is not None and options.op:
        raise CommandError(f"Give a script or --op, not both ({options.script} and --op).")

    if options.script is not None:
        require_script(options.script)
    elif options.kernel:
        raise CommandError("--kernel chooses among a script's kernels. For an operator, use --op.")

    if valid_mode() is Mode.OFF:
        raise CommandError("NINETOOTHED_SPEC is off. Unset it for this command.")

    if not prepare():
        raise CommandError("This NineToothed is not supported. `doctor` says what to do.")

    # The other commands leave out what is too large. `verify` would call it a failed cell.
    for shape in options.shape if options.command == "verify" else ():
        if isinstance(shape, tuple):
            _require_room_to_verify(shape, options)


def valid_mode() -> Mode:
    try:
        return current_mode()
    except ValueError as error:
        raise CommandError(error) from None


def of_options(options: argparse.Namespace, device: str) -> Targets:
    if options.script is None:
        return _of_operators(options, device)

    if options.shape or options.dtype or options.layout:
        raise CommandError(
            f"`{options.command}` takes a script's launches as they are. --shape, --dtype and "
            "--layout are for operators; a script's own arguments go after its name."
        )

    return of_script(options)


def of_script(options: argparse.Namespace, recorder: Recorder | None = None) -> Targets:
    recorder = recorder or Recorder(options.kernel, options.limit)

    with recorder.recording(), streams.output_to_error():
        _, how = run_script(options.script, options.arguments)

    for note in recorder.notes:
        say(note)

    failure, subjects = how and f"{options.script} {how}", recorder.subjects

    if not subjects:
        raise CommandError(failure or _why_none(options, recorder))

    return Targets([s.name for s in subjects], [_giving(s) for s in subjects], failure)


def rows_of(
    targets: Targets, verb: str, work: Callable[[Subject], _Row], logs: bool = True
) -> list[_Row]:
    """One for each target. One that is too large is left out, with a message."""
    rows, reasons = [], []

    for name, build in tracked(
        list(zip(targets.names, targets.builders)), verb, targets.names, logs
    ):
        try:
            rows.append(work(build()))
        except Exception as error:
            if is_too_large(error) or isinstance(error, TooWideError):
                reasons.append(f"`{name}` is too large ({one_line(error)}).")
            elif capacity.is_gpu_lost():
                reasons.append(f"`{name}` ended the run ({one_line(error)}).")

                break
            else:
                raise

    if not rows:
        raise CommandError(reasons[0])

    for reason in reasons:
        say(f"Left out: {reason}")

    return rows


def status_after(targets: Targets, has_failed: bool = False) -> int:
    if targets.failure is not None:
        failure = targets.failure.rstrip(".")
        say(f"ninetoothed-spec: {failure}. Only its earlier launches are covered.")

    return int(has_failed or targets.failure is not None)


def _require_room_to_verify(shape: Shape, options: argparse.Namespace) -> None:
    dtypes = [getattr(torch, name) for name in options.dtype or ["float32"]]
    calls = itertools.product(examples.operator_names(options.op), [shape], dtypes)
    needs = (
        [math.prod(shape) * _BYTES_PER_VARIED_ELEMENT]
        if options.script is not None
        else [examples.bytes_needed(*call) for call in calls if not examples.misfit(*call)]
    )

    try:
        capacity.require(max(needs, default=0), examples.real_device())
    except MemoryError as error:
        raise CommandError(f"{shape_text(shape)} is too large: {error}.") from None


def _giving(subject: Subject) -> Callable[[], Subject]:
    return lambda: subject


def _why_none(options: argparse.Namespace, recorder: Recorder) -> str:
    if any(options.kernel in name for name in recorder.names):
        return f"{options.script} made no call that can be replayed."

    if recorder.names:
        return (
            f"No kernel has {options.kernel!r} in its name. "
            f"{options.script} launched {', '.join(recorder.names)}."
        )

    return (
        f"{options.script} launched no NineToothed JIT kernel. If it only defines one, add a "
        "call. Only `verify` covers AOT kernels, and no command covers plain Triton kernels."
    )


def _of_operators(options: argparse.Namespace, device: str) -> Targets:
    targets, misfits = Targets([], []), []
    dtypes = [getattr(torch, name) for name in options.dtype or ["float16"]]

    for name in examples.operator_names(options.op):
        shapes = options.shape or [examples.EXAMPLES[name].typical]

        for call in itertools.product(shapes, dtypes, options.layout or ["contiguous"]):
            if reason := examples.misfit(name, *call[:2]):
                misfits.append(f"{reason}.")
            else:
                targets.names.append(name)
                targets.builders.append(functools.partial(examples.subject_of, name, *call, device))

    if not targets.names:
        raise CommandError(misfits[0])

    for reason in dict.fromkeys(misfits):
        say(f"Left out: {reason}")

    return targets
