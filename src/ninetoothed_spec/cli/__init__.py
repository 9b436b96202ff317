"""The ``ninetoothed-spec`` command. Each subcommand is a module with ``run(options)``."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Sequence

from ninetoothed_spec.cli.options import parse
from ninetoothed_spec.workbench.errors import CommandError

_CANNOT_PROCEED = 2

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)

    # Triton reads the variable on import. A broken PyTorch is for `doctor` to report.
    with contextlib.suppress(ImportError):
        if not importlib.import_module("torch").cuda.is_available():
            os.environ["TRITON_INTERPRET"] = "1"

    try:
        status: int = importlib.import_module(f"{__name__}.{options.command}").run(options)
    except (CommandError, OSError) as error:
        print(f"ninetoothed-spec: {error}", file=sys.stderr)

        return _CANNOT_PROCEED
    except KeyboardInterrupt:
        return _INTERRUPTED

    return status
