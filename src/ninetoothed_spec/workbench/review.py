"""The findings about a launch's own kernel, and which of them the user has accepted."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from ninetoothed_spec.findings.finding import Acceptance, Finding
from ninetoothed_spec.findings.launch import Effort
from ninetoothed_spec.findings.review import review, review_ragged
from ninetoothed_spec.runtime.probe import Probe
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
    probe, effort = subject.probe(), Effort(*depth)

    if probe.kernel is None:
        return Review([], ["its source cannot be read"])

    tuner = probe.planner.tuner
    choices = tuner.space(probe.call).schedules if tuner else []
    schedules = [*probe.schedules, *choices]
    found = review(probe.kernel, probe.call, schedules, effort)

    if not found and (ragged := _ragged(subject)):
        spare = Effort(effort.steps, effort.lanes)
        found = review_ragged(probe.kernel, ragged.call, schedules[0], spare)

    return Review([_row(subject.name, each, accepted) for each in found], list(effort.gaps))


def _ragged(subject: Subject) -> Probe | None:
    """The call with sizes a little larger and odd, on tensors that take no memory."""
    tensors = [value for value in subject.args if isinstance(value, torch.Tensor)]

    if any(tensor.is_nested for tensor in tensors):
        return None

    resizer = Resizer(subject, tensors, "ragged")
    args = tuple(
        torch.empty(resizer.shape(v), dtype=v.dtype, device="meta")
        if isinstance(v, torch.Tensor)
        else v
        for v in subject.args
    )

    return Probe(subject.handle, args, {})


def _row(kernel: str, finding: Finding, accepted: Iterable[Acceptance]) -> dict[str, Any]:
    fields = dataclasses.asdict(finding) | {"kind": finding.kind.value}
    status = "failed" if fields.pop("is_sure") else "warning"

    if any(acceptance.covers(kernel, finding) for acceptance in accepted):
        status = "accepted"

    return {"status": status, **fields}
