"""The calls of a script that ``verify`` works on, each with the user's reference for it."""

from __future__ import annotations

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

from ninetoothed_spec.cli import output, targets
from ninetoothed_spec.workbench.aot.recorder import AotRecorder
from ninetoothed_spec.workbench.errors import CommandError
from ninetoothed_spec.workbench.reference.function import Reference
from ninetoothed_spec.workbench.reference.source import Source
from ninetoothed_spec.workbench.subject import Subject

Launches = list[tuple[Subject, Reference | None]]

_RAN = ("ran", "interpreted", "passed", "failed")


def record(options: argparse.Namespace) -> tuple[targets.Targets, Launches]:
    source = None if options.reference is None else Source(options.reference, options.script)
    recorder = AotRecorder(options.kernel, options.limit, compiles=not options.no_compile)
    found = targets.of_script(options, recorder)
    subjects = [build() for build in found.builders]

    if source is None:
        return found, [(subject, None) for subject in subjects]

    subjects = _of_one_kernel(subjects, options.kernel)
    function = source.load(recorder.script_globals)
    references = [Reference(source.text, function, subject) for subject in subjects]

    for passing in dict.fromkeys(reference.passing for reference in references):
        output.say(f"The reference is called as {source.text}{passing}.")

    return found, list(zip(subjects, references))


def unreached_variants(
    launches: Launches, rows: Sequence[Mapping[str, Any]]
) -> dict[str, list[str]]:
    """For each AOT kernel of which a cell ran, the variants that none ran."""
    ran = {(row["aot"], row["variant_name"]) for row in rows if row["status"] in _RAN}
    kernels = {subject.aot.blueprint.name: subject.aot for subject, _ in launches if subject.aot}

    return {
        name: [variant for variant in built.variants if (name, variant) not in ran]
        for name, built in kernels.items()
        if any(name == each for each, _ in ran)
    }


def _of_one_kernel(subjects: Sequence[Subject], wanted: str) -> list[Subject]:
    """``--kernel add`` also matches ``addmm``, and then means the kernel of just that name."""
    names = list(dict.fromkeys(subject.name for subject in subjects))
    exact = [name for name in names if f".{wanted}." in f".{name}."]
    names = [wanted] if wanted in names else exact or names

    if len(names) > 1:
        raise CommandError(
            f"--reference is for one kernel. Choose with --kernel among {', '.join(names)}."
        )

    return [subject for subject in subjects if subject.name in names]
