"""``ninetoothed-spec run``: a script with the library on."""

from __future__ import annotations

import argparse
import sys

from ninetoothed_spec.cli import streams
from ninetoothed_spec.cli.output import print_json, say
from ninetoothed_spec.cli.targets import valid_mode
from ninetoothed_spec.compat.pytorch import accelerator
from ninetoothed_spec.tally import TALLY, summary
from ninetoothed_spec.workbench.document import header
from ninetoothed_spec.workbench.errors import CommandError
from ninetoothed_spec.workbench.script import require_script, run_script


def run(options: argparse.Namespace) -> int:
    valid_mode()
    require_script(options.script)

    if accelerator() is None:
        say("No GPU: `cuda` tensors stay on the CPU, and Triton's interpreter runs the kernels.")

    TALLY.clear()

    with streams.output_to_error() if options.json else streams.unguarded():
        status, how = run_script(options.script, options.arguments)

    say(summary() + (f"; {options.script} {how}" if how else ""))

    try:
        if options.json:
            counts = {key: TALLY[key] for key in ("hits", "fallbacks", "verified", "tunings")}
            print_json(header(command="run") | {"status": status, **counts})

        sys.stdout.flush()
    except CommandError:
        # A script that failed keeps its own status.
        if not status:
            raise

    return status
