"""The ``ninetoothed-spec`` command."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="ninetoothed-spec", description="Guarded fast paths for NineToothed kernels."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help="run a few operators and show what changes")
    parser.parse_args(arguments)

    # Imported late: `--help` needs neither, and Triton reads the variable on import.
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"

    from ninetoothed_spec.cli import demo

    return demo.run()
