"""``ninetoothed-spec cache``: saves, loads, lists and clears what is kept on disk."""

from __future__ import annotations

import argparse
from typing import Any

from rich.table import Table

import ninetoothed_spec
from ninetoothed_spec import archive
from ninetoothed_spec.cli import output
from ninetoothed_spec.compiler import cache
from ninetoothed_spec.tuning import store
from ninetoothed_spec.workbench.document import header
from ninetoothed_spec.workbench.errors import CommandError

_KINDS = {
    "tuning": "Tuning results",
    "kernel": "Kernels",
    "program": "Programs",
    "binary": "Compiled launches",
    "layout": "Layouts",
    "class": "Classes of calls",
    "host": "Host modules",
}


def run(options: argparse.Namespace) -> int:
    try:
        result = _act(options)
    except ValueError as error:
        raise CommandError(str(error)) from None

    if options.json:
        output.print_json(header(command="cache") | {"action": options.action} | result)

        return 0

    console, table = output.console(), Table("Entries", "Count")
    verb = {"save": "Saved to", "load": "Loaded from", "list": "In", "clear": "Deleted from"}
    console.print(f"{verb[options.action]} {result['path']}:", soft_wrap=True)

    for kind, label in _KINDS.items():
        table.add_row(label, str(result["entries"][kind]))

    console.print(table)

    for name, value in result.get("made_for", {}).items():
        console.print(f"{name}: {value}")

    if "bytes" in result:
        console.print(f"{result['bytes'] / 2**20:.1f} MiB")

    return 0


def _act(options: argparse.Namespace) -> dict[str, Any]:
    if options.action in ("save", "load"):
        move = (
            ninetoothed_spec.save_cache if options.action == "save" else ninetoothed_spec.load_cache
        )

        return {"path": str(options.file), "entries": move(options.file)}

    if options.action == "list" and options.file is not None:
        manifest, contents = archive.read(options.file)
        found = {"entries": archive.counted(contents), "made_for": manifest["made_for"]}

        return {"path": str(options.file), **found, "bytes": sum(map(len, contents.values()))}

    paths = [*store.results(), *cache.entries()]
    entries = archive.counted(f"{path.parent.name}/{path.name}" for path in paths)
    size = sum(path.stat().st_size for path in paths)

    if options.action == "clear":
        ninetoothed_spec.clear_cache()

    return {"path": str(cache.root()), "entries": entries, "bytes": size}
