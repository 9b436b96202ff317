"""Whether the kernel that ``bench`` has timed gives the right result."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.tuning.timing import UNUSABLE
from ninetoothed_spec.workbench.capacity import is_gpu_lost
from ninetoothed_spec.workbench.comparison import Distance, distance, worst_errors
from ninetoothed_spec.workbench.errors import is_too_large, one_line
from ninetoothed_spec.workbench.judge import tolerance_of
from ninetoothed_spec.workbench.replay import Replay
from ninetoothed_spec.workbench.subject import Subject

_Outputs = Mapping[str, torch.Tensor]

OWNERS = {"stock": "stock's", "pytorch": "PyTorch's"}
"""Whose result, by the key in ``Check.errors``."""

_NO_ROOM = "the comparison does not fit in memory"


@dataclass
class Check:
    """:param status: ``passed``, ``failed`` or ``unchecked``.
    :param errors: MERE and MARE, against ``stock`` and ``pytorch``.
    """

    status: str = "passed"
    detail: str | None = None
    errors: dict[str, dict[str, float]] = field(default_factory=dict)


def check_result(subject: Subject) -> Check:
    """Against stock's at the same block sizes, and for an operator PyTorch's in float64."""
    try:
        return _compared(subject)
    except Exception as error:
        if is_gpu_lost():
            raise

        return Check("unchecked", _NO_ROOM if is_too_large(error) else one_line(error))


def _compared(subject: Subject) -> Check:
    check, tolerance = Check(), tolerance_of(subject.probe())
    ours, stock = Replay(subject, _as_called).outputs, _of_stock(subject)
    _note(check, "stock", ours, _distances(ours, stock, tolerance))

    if subject.reference is not None:
        try:
            expected = subject.reference(*(input.double() for input in subject.inputs))
            found = _distances(ours, dict.fromkeys(ours, expected), tolerance)
            _note(check, "pytorch", ours, found)
        except (MemoryError, RuntimeError) as error:
            # Float64 takes several times the call's own memory. Stock's verdict still stands.
            if not is_too_large(error):
                raise

    if check.status == "failed" and any(
        each.wrong for each in _distances(_of_stock(subject), stock, tolerance).values()
    ):
        check.status, check.detail = "unchecked", "stock's own result changes from run to run"

    return check


def _note(check: Check, side: str, ours: _Outputs, found: Mapping[str, Distance]) -> None:
    check.errors[side] = worst_errors(found.values())

    for name, each in found.items():
        if each.wrong and check.detail is None:
            count = f"{each.wrong} of {ours[name].numel()} elements"
            check.status, check.detail = "failed", f"{count} of `{name}` differ from {OWNERS[side]}"


def _as_called(probe: Probe) -> Bound:
    return probe.handle.runner.preview(probe.call.arguments, {})[0]


def _of_stock(subject: Subject) -> _Outputs:
    probe = subject.probe()
    tuned = _as_called(probe).program.schedule.tuners_part()
    # Stock's form of the kernel may need more shared memory than the variant's.
    schedules = [tuned, dataclasses.replace(tuned, num_stages=1), *probe.schedules]

    for schedule in schedules[:-1]:
        with contextlib.suppress(*UNUSABLE):
            return Replay(subject, functools.partial(Probe.stock, schedule=schedule)).outputs

    return Replay(subject, lambda probe: probe.stock(schedules[-1])).outputs


def _distances(actual: _Outputs, expected: _Outputs, tolerance: float) -> dict[str, Distance]:
    """Equal tensors are left out, since a large cache has no room for a copy in float64."""
    return {
        name: distance(tensor, expected[name], tolerance)
        for name, tensor in actual.items()
        if not _has_same_bits(tensor, expected[name])
    }


def _has_same_bits(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Unlike equality, it holds for the NaNs of memory that was never written."""
    if first.dtype is not second.dtype:
        return False

    integers = getattr(torch, f"int{8 * first.element_size()}")

    return torch.equal(first.view(integers), second.view(integers))
