"""The ``ninetoothed-spec`` command. Each subcommand is a module with ``run(options)``."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import types
from collections.abc import Sequence

from ninetoothed_spec.cli.options import parse
from ninetoothed_spec.workbench.errors import CommandError, one_line

_CANNOT_PROCEED = 2

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)

    # Triton reads the variable on import. A broken PyTorch is for `doctor` to report.
    with contextlib.suppress(Exception):
        if not importlib.import_module("torch").cuda.is_available():
            os.environ["TRITON_INTERPRET"] = "1"

    try:
        status: int = _load(options.command).run(options)
    except (CommandError, OSError) as error:
        print(f"ninetoothed-spec: {error}", file=sys.stderr)

        return _CANNOT_PROCEED
    except KeyboardInterrupt:
        return _INTERRUPTED

    return status


def _load(command: str) -> types.ModuleType:
    try:
        return importlib.import_module(f"{__name__}.{command}")
    except Exception as error:
        raise CommandError(f"An import failed ({one_line(error)}). `doctor` says more.") from None
