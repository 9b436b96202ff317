"""``ninetoothed-spec doctor``: is the set-up sound? It must work where imports are broken."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import importlib.metadata
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

from rich.table import Table
from rich.text import Text

from ninetoothed_spec.cli.output import console, print_json, tracked
from ninetoothed_spec.mode import Mode, current_mode
from ninetoothed_spec.workbench import FORMAT_VERSION
from ninetoothed_spec.workbench.errors import one_line

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}

_MAX_ERROR = 1e-5


class _LimitError(Exception):
    """The library works, but not all of it. Its arguments are the finding and the remedy."""


class _Check(NamedTuple):
    """:param look: Gives what it found, or raises."""

    name: str
    look: Callable[[], str]
    remedy: str


def run(options: argparse.Namespace) -> int:
    names = [check.name for check in _CHECKS]
    rows = [_result(check) for check in tracked(_CHECKS, "Checking", names, logs=False)]

    # A later check imports what an earlier one does, and then fails for the same reason.
    for position, row in enumerate(rows):
        if row["remedy"] and any(row["found"] == other["found"] for other in rows[:position]):
            row["remedy"] = "Mend the rows above first."

    # What keeps them from being known is in the rows.
    features = []

    with contextlib.suppress(Exception):
        features = _features()

    if options.json:
        title = {"format_version": FORMAT_VERSION, "command": "doctor"}
        print_json(title | {"results": rows, "features": features})
    else:
        table = Table("Check", "Status", "Found")
        table.columns[-1].overflow = "fold"

        for row in rows:
            status = Text(str(row["status"]), _COLOURS[str(row["status"])])
            found = "\n".join(text for text in (row["found"], row["remedy"]) if text)
            table.add_row(row["name"], status, found)

        console().print(table)

        if features:
            console().print(_feature_table(features))

    return int(any(row["status"] == "failed" for row in rows))


def _result(check: _Check) -> dict[str, str | None]:
    try:
        status, found, remedy = "ok", check.look(), None
    except _LimitError as limit:
        status, (found, remedy) = "warning", limit.args
    except Exception as error:
        status, found, remedy = "failed", one_line(error), check.remedy

    return {"name": check.name, "status": status, "found": found, "remedy": remedy}


def _features() -> list[dict[str, Any]]:
    from ninetoothed_spec.compat.features import FEATURES
    from ninetoothed_spec.stock import cpu

    cpu.prepare()

    return [
        {
            "name": feature.name,
            "is_on": feature.is_on,
            "reason": feature.obstacle,
            "instead": None if feature.is_on else feature.instead,
        }
        for feature in FEATURES
    ]


def _feature_table(features: list[dict[str, Any]]) -> Table:
    table = Table("Feature", "State", "Why, and what happens instead")

    for row in features:
        if row["is_on"]:
            table.add_row(row["name"], Text("on", "green"))
        else:
            why = row["reason"][0].upper() + row["reason"][1:]
            table.add_row(row["name"], Text("off", "yellow"), f"{why}. {row['instead']}")

    return table


def _library() -> str:
    found = (
        f"{importlib.metadata.version('ninetoothed-spec')} on Python {platform.python_version()}"
    )

    if current_mode() is Mode.OFF:
        raise _LimitError("NINETOOTHED_SPEC is off", "Unset it to get the fast paths.")

    return f"{found}, mode {current_mode().value}"


def _at_least(module: str, oldest: tuple[int, int]) -> _Check:
    wanted = ".".join(map(str, oldest))

    def look() -> str:
        version = str(importlib.import_module(module).__version__)

        if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
            raise ValueError(f"{version} is older than {wanted}")

        return version

    return _Check(
        module, look, f"Run `pip install '{module}>={wanted}'`, or install the GPU vendor's build."
    )


def _ninetoothed() -> str:
    from ninetoothed_spec.stock import support

    if mismatch := support.find_mismatch():
        raise ValueError(mismatch)

    return f"{support.SUPPORTED_VERSION}, supported"


def _gpu() -> str:
    import torch

    from ninetoothed_spec.compat.driver import current_target, is_nvidia
    from ninetoothed_spec.compat.pytorch import accelerator, device_module
    from ninetoothed_spec.compat.settings import is_interpreting

    limit = "Kernels run on Triton's interpreter, and `bench` does not work."

    if accelerator() is None:
        is_cpu_build = torch.version.cuda is None and torch.version.hip is None
        remedy = "Install a GPU build of PyTorch" if is_cpu_build else "Check its driver"

        raise _LimitError(f"PyTorch sees none. {limit}", f"{remedy} if the machine has a GPU.")

    if is_interpreting():
        raise _LimitError(f"TRITON_INTERPRET is set. {limit}", "Unset it.")

    name, target = device_module().get_device_name(), current_target()

    if not is_nvidia(target):
        found = f"{name}, {target.backend} {target.arch}, {target.warp_size} threads a warp."
        remedy = "Check your kernels with `ninetoothed-spec verify`."

        raise _LimitError(f"{found} The library was never run on this backend.", remedy)

    return f"{name}, sm_{target.arch}, CUDA {torch.version.cuda}"


def _nvcc() -> str:
    if (path := shutil.which("nvcc")) is None:
        remedy = "Put the CUDA toolkit's `bin` on PATH."

        raise _LimitError("Not on PATH. Only AOT builds need it.", remedy)

    output = subprocess.run([path, "--version"], capture_output=True, text=True, check=True).stdout

    return f"{path}: {output.strip().splitlines()[-1]}"


def _caches() -> str:
    from ninetoothed_spec.compat.settings import triton_cache_folder
    from ninetoothed_spec.compiler import cache
    from ninetoothed_spec.stock.cache import stock_folder
    from ninetoothed_spec.tuning import store

    folders = [stock_folder(), store.folder(), cache.folder(), triton_cache_folder()]

    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()

    return f"Writable: {', '.join(map(str, folders))}"


def _kernel() -> str:
    import torch

    import ninetoothed_spec
    from ninetoothed_spec.operators import add
    from ninetoothed_spec.workbench.examples import real_device

    inputs = [torch.randn(shape, device=real_device()) for shape in add.sample_shapes]
    launch = add.prepare(*inputs)

    if not (error := add.error(launch.run(ninetoothed_spec.make), *inputs)) < _MAX_ERROR:
        raise ValueError(f"`add` is off by {error:.2g}")

    report = ninetoothed_spec.explain(launch.kernel(ninetoothed_spec.make), *launch.args)

    if not report.hit:
        raise _LimitError(f"`add` ran as stock: {report.remarks[0].reason}", "Mend the rows above.")

    return f"`add` ran on {real_device()} as `{report.variant_name}`, and matches PyTorch"


_CHECKS = (
    _Check("ninetoothed-spec", _library, "Correct NINETOOTHED_SPEC, or install the package again."),
    _at_least("torch", (2, 1)),
    _at_least("triton", (3, 0)),
    _Check(
        "ninetoothed",
        _ninetoothed,
        "Run `pip uninstall ninetoothed`, then `pip install ninetoothed==0.26.0`. If the error "
        "names a folder, make that writable instead.",
    ),
    _Check("GPU", _gpu, "Check `nvidia-smi`, and that PyTorch suits the driver's CUDA version."),
    _Check("nvcc", _nvcc, "Install the CUDA toolkit again, or take this `nvcc` off PATH."),
    _Check(
        "caches",
        _caches,
        "Make that folder writable, or move it with HOME, NINETOOTHED_SPEC_CACHE_DIR or "
        "TRITON_CACHE_DIR.",
    ),
    _Check(
        "kernel",
        _kernel,
        "Mend the rows above. On a GPU, Triton also needs a C compiler and Python's headers.",
    ),
)
