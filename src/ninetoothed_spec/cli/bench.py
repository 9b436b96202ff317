"""``ninetoothed-spec bench``: how far is each kernel from the hardware's limit?"""

from __future__ import annotations

import argparse
import contextlib
import importlib
import importlib.util
import pathlib

from ninetoothed_spec.cli import bench_view, output, targets
from ninetoothed_spec.workbench import examples
from ninetoothed_spec.workbench.compiler import Compiler
from ninetoothed_spec.workbench.document import has_gpu, header
from ninetoothed_spec.workbench.errors import CommandError
from ninetoothed_spec.workbench.measurement import measure

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def run(options: argparse.Namespace) -> int:
    targets.check(options)
    plot = _plot_path(options.plot) if options.plot else None

    if not has_gpu():
        raise CommandError(
            "`bench` needs a CUDA GPU, and kernels run on the interpreter here. "
            "`explain --ptx` shows divisions and load widths without one."
        )

    found = targets.of_options(options, examples.real_device())

    with contextlib.closing(Compiler()) as compiler:
        rows = targets.rows_of(
            found,
            "Timing",
            lambda subject: measure(subject, compiler, options.sweep, options.stock_seconds),
        )

    document = header(command="bench") | {"failure": found.failure, "results": rows}

    if options.json:
        output.print_json(document)
    else:
        bench_view.show(
            document, options.rank, any((options.details, options.kernel, options.sweep))
        )

    if plot is not None:
        importlib.import_module("ninetoothed_spec.workbench.plot").draw(rows, plot)

    has_failed = any(
        "error" in row["times"]["specialized"] or row["check"]["status"] == "failed" for row in rows
    )

    return targets.status_after(found, has_failed or len(rows) < len(found.names))


def _plot_path(path: pathlib.Path) -> pathlib.Path:
    """Checked before the work, so that a bad one costs none of it."""
    if path.suffix.lower() not in _PLOT_SUFFIXES:
        raise CommandError(
            f"--plot takes a file ending in {', '.join(_PLOT_SUFFIXES)}, not {path}."
        )

    if not path.parent.is_dir():
        raise CommandError(f"--plot cannot write to {path.parent}, which is no folder.")

    if importlib.util.find_spec("matplotlib") is None:
        raise CommandError("--plot needs matplotlib. Run `pip install matplotlib`.")

    return path.resolve()
