"""Compares the cells of ``verify`` with those of an earlier run."""

from __future__ import annotations

import json
import pathlib
from collections.abc import Iterable, Mapping
from typing import Any

from ninetoothed_spec.workbench import FORMAT_VERSION
from ninetoothed_spec.workbench.errors import CommandError, one_line

KEY = ("kernel", "launch", "shape", "dtype", "layout")

_PASSING = ("passed", "interpreted")

_Statuses = dict[tuple[Any, ...], str]


def read(path: pathlib.Path) -> _Statuses:
    try:
        document = json.loads(path.read_bytes())

        if document["format_version"] > FORMAT_VERSION:
            raise CommandError(f"{path} is from a newer release. Upgrade ninetoothed-spec.")

        if document["command"] != "verify":
            raise ValueError(f"it is from `{document['command']}`")

        return {_key(row): row["status"] for row in document["results"]}
    except (ValueError, LookupError, TypeError) as error:
        raise CommandError(f"{path} is no output of `verify --json` ({one_line(error)}).") from None


def changes(old: _Statuses, rows: Iterable[Mapping[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """A new cell counts if it fails. One that passed and is no longer checked is listed too."""
    found: dict[str, list[dict[str, Any]]] = {
        "newly_failing": [],
        "newly_passing": [],
        "no_longer_compared": [],
    }

    new = {_key(row): row["status"] for row in rows}

    for key in old | new:
        was, status = old.get(key, "absent"), new.get(key, "absent")
        change = {**dict(zip(KEY, key)), "was": was, "status": status}

        if status == "failed" and was != "failed":
            found["newly_failing"].append(change)
        elif status in _PASSING and was not in (*_PASSING, "absent"):
            found["newly_passing"].append(change)
        elif was in _PASSING and status not in _PASSING:
            found["no_longer_compared"].append(change)

    return found


def _key(row: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(row[field] for field in KEY)
