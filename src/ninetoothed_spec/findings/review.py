"""Runs every check on one call, at the block sizes that are most likely to show a mistake."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.findings.block_sizes import check_block_sizes
from ninetoothed_spec.findings.fills import check_reduced_fills, check_unset_fills
from ninetoothed_spec.findings.finding import Finding, Kind
from ninetoothed_spec.findings.launch import Effort, Launch
from ninetoothed_spec.findings.tiles import check_tiles
from ninetoothed_spec.findings.writes import check_writes
from ninetoothed_spec.ir.kernel import Kernel

_MOST_SCHEDULES = 4


def review(
    kernel: Kernel, call: Call, schedules: Sequence[Schedule], effort: Effort
) -> list[Finding]:
    """:param schedules: All that the tuner may choose, with the likeliest first."""
    launches = [Launch(kernel, call, each, effort) for each in _far_apart(schedules)]
    launches = [launch for launch in launches if launch.grid > 0]
    found = [finding for launch in launches for finding in check_tiles(launch)]

    for check in (check_writes, check_unset_fills, check_reduced_fills):
        found += (finding for launch in launches for finding in check(launch))

    # Any other mistake would show here again, and less plainly.
    if not any(finding.is_sure for finding in found):
        found += (f for other in launches[1:] for f in check_block_sizes(launches[0], other))

    return list(_distinct(found))


def review_ragged(kernel: Kernel, call: Call, schedule: Schedule, effort: Effort) -> list[Finding]:
    """:param call: At sizes that no tile divides, which the user may never pass."""
    launch = Launch(kernel, call, schedule, effort)

    # The arrangement is not meant for these sizes.
    if not launch.grid or any(check_tiles(launch)):
        return []

    def latent(finding: Finding) -> Finding:
        pointer = next(name for name in call.tensors if launch.label(name) == finding.argument)
        start = f"If `{finding.argument}` had shape {tuple(launch.tensor(pointer).shape)}: "

        return replace(finding, is_sure=False, problem=start + finding.problem)

    return [latent(finding) for finding in _distinct(check_reduced_fills(launch))]


def _far_apart(schedules: Sequence[Schedule]) -> list[Schedule]:
    """The first, and a few in which each block size is at its least and at its most."""
    by_size = sorted(schedules, key=lambda each: math.prod(size for _, size in each.block_sizes))
    pairs = {pair for each in schedules for pair in each.block_sizes}
    wanted = {end(p for p in pairs if p[0] == name) for name, _ in pairs for end in (min, max)}
    chosen = [schedules[0]]

    while (wanted := wanted - set(chosen[-1].block_sizes)) and len(chosen) < _MOST_SCHEDULES:
        chosen.append(max(by_size, key=lambda each: len(wanted & set(each.block_sizes))))

    return chosen


def _distinct(findings: Iterable[Finding]) -> Iterator[Finding]:
    """One of each kind for an argument. Missing tiles also explain where its fill gets to."""
    seen: set[tuple[Kind, str]] = set()

    for finding in sorted(findings, key=lambda each: not each.is_sure):
        if (finding.kind, finding.argument) not in seen:
            seen.add((finding.kind, finding.argument))

            if finding.kind in (Kind.TOO_FEW_TILES, Kind.OUTER_SHAPE):
                explained = (
                    Kind.TOO_FEW_TILES,
                    Kind.OUTER_SHAPE,
                    Kind.UNSET_FILL,
                    Kind.REDUCED_FILL,
                )
                seen.update((kind, finding.argument) for kind in explained)

            yield finding
