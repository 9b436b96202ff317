"""The ``ninetoothed-spec`` command. Each subcommand is a module with ``run(options)``."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import sys
import types
from collections.abc import Sequence

from ninetoothed_spec.cli import streams
from ninetoothed_spec.cli.options import parse
from ninetoothed_spec.workbench.errors import CommandError, is_too_large, one_line

_CANNOT_PROCEED = 2

_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    with streams.guarded():
        try:
            return _run(parse(arguments))
        except KeyboardInterrupt:
            return _INTERRUPTED
        except (CommandError, OSError) as error:
            message = str(error)
        except Exception as error:
            if not is_too_large(error):
                raise

            message = f"The tensors are too large ({one_line(error)})."

        print(f"ninetoothed-spec: {message}", file=sys.stderr)

        return _CANNOT_PROCEED


def _run(options: argparse.Namespace) -> int:
    # A plain `run` has no results of its own.
    if options.command != "run" or options.json:
        streams.require_output()

    # Triton reads the variable on import. A broken PyTorch is for `doctor` to report.
    with contextlib.suppress(Exception):
        if importlib.import_module("ninetoothed_spec.compat.pytorch").accelerator() is None:
            os.environ["TRITON_INTERPRET"] = "1"

    status: int = _load(options.command).run(options)

    return status


def _load(command: str) -> types.ModuleType:
    try:
        return importlib.import_module(f"{__name__}.{command}")
    except Exception as error:
        raise CommandError(f"An import failed ({one_line(error)}). `doctor` says more.") from None
