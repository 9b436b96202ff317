"""The findings about a launch's own kernel, and which of them the user has accepted."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.findings.finding import Acceptance, Finding
from ninetoothed_spec.findings.launch import Effort
from ninetoothed_spec.findings.review import review, review_ragged
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.workbench.errors import one_line
from ninetoothed_spec.workbench.resizing import Resizer
from ninetoothed_spec.workbench.subject import Subject


class Depth(NamedTuple):
    steps: int
    lanes: int


QUICK, THOROUGH = Depth(300_000, 2**21), Depth(5_000_000, 2**26)


class Review(NamedTuple):
    """:param findings: As they are in the JSON.
    :param gaps: Why a part of the review was not done.
    """

    findings: list[dict[str, Any]]
    gaps: list[str]


def review_of(subject: Subject, depth: Depth, accepted: Iterable[Acceptance] = ()) -> Review:
    effort = Effort(*depth)

    try:
        found = _findings(subject, effort)
    except Exception as error:
        # A command has other things to tell about the launch.
        effort.gaps[f"the search for them failed ({one_line(error)})"] = None
        found = []

    return Review([_row(subject.name, each, accepted) for each in found], list(effort.gaps))


def _findings(subject: Subject, effort: Effort) -> list[Finding]:
    probe = subject.probe()

    if (kernel := probe.kernel) is None:
        effort.gaps["its source cannot be read"] = None

        return []

    tuner = probe.planner.tuner
    schedules = [*probe.schedules, *(tuner.space(probe.call).schedules if tuner else [])]

    if found := review(kernel, probe.call, schedules, effort):
        return found

    spare = Effort(effort.steps, effort.lanes)
    latent = (review_ragged(kernel, call, schedules[0], spare) for call in _ragged(subject))

    return next(filter(None, latent), [])


def _ragged(subject: Subject) -> Iterator[Call]:
    """The call with one even size less by 1, on tensors that take no memory.

    A larger size may be more than a tile is meant to hold. And the arrangement may be meant for
    no other value of some size, so they change one at a time.
    """
    tensors = [value for value in subject.args if isinstance(value, torch.Tensor)]

    if any(tensor.is_nested for tensor in tensors):
        return

    resizer = Resizer(subject, tensors, "ragged")
    pairs = (pair for tensor in tensors for pair in zip(tensor.shape, resizer.shape(tensor)))

    for size in sorted({old for old, new in pairs if new == old + 1}, reverse=True):
        yield Probe(subject.handle, tuple(_shortened(v, size) for v in subject.args), {}).call


def _shortened(value: Any, size: int) -> Any:
    """A number that equals the size is likely to be that size, passed for a mask."""
    if isinstance(value, torch.Tensor):
        return torch.empty([n - (n == size) for n in value.shape], dtype=value.dtype, device="meta")

    return value - 1 if type(value) is int and value == size else value


def _row(kernel: str, finding: Finding, accepted: Iterable[Acceptance]) -> dict[str, Any]:
    fields = dataclasses.asdict(finding) | {"kind": finding.kind.value}
    status = "failed" if fields.pop("is_sure") else "warning"

    if any(acceptance.covers(kernel, finding) for acceptance in accepted):
        status = "accepted"

    return {"status": status, **fields}
