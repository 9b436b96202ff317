"""Prints and saves the rows that the processes send."""

import pathlib
import time
from typing import Any

import results

from serving.job import Job
from serving.log import Row
from serving.model import MAX_ERROR
from serving.operator_sets import CONTENDERS

_GENERAL = ("baseline_runtime_ms", "submitted_runtime_ms", "eager_runtime_ms", "speedup")

_BY_KERNEL = ("first token", "warm-up", "stream", "threads")
"""The rows whose statistics are printed. The file has those of all."""


class Record:
    def __init__(self, title: str, path: pathlib.Path | None) -> None:
        self._document, self._start = results.Results(title, path), time.monotonic()

    @property
    def has_failures(self) -> bool:
        return any(row["failures"] for row in self._document.rows)

    def add(self, job: Job, sent: Row) -> None:
        side, failure = CONTENDERS[job.contender].side, _failure_of(job, sent)
        row: Row = {"name": sent["name"], "contender": job.contender, **dict.fromkeys(_GENERAL)}
        row |= {key: value for key, value in sent.items() if key != "failure"}
        row["failures"] = {side: failure} if failure else {}
        _join_with_stock([*self._document.rows, row])
        self._document.add(row)
        print(f"{time.monotonic() - self._start:4.0f} s  {_text_of(row)}", flush=True)


def _error_of(row: Row) -> float:
    return float(max(row.get("relative_errors", {}).values(), default=0))


def _failure_of(job: Job, row: Row) -> str | None:
    is_late = row["name"] == "stopped" or row.get("left_out")

    if "failure" in row:
        return str(row["failure"])

    if (error := _error_of(row)) >= MAX_ERROR:
        return f"off by {error:.2g}"

    return "out of time" if is_late and CONTENDERS[job.contender].side != "baseline" else None


def _join_with_stock(rows: list[Row]) -> None:
    times = {(row["contender"], row["name"]): row["baseline_runtime_ms"] for row in rows}

    for row in rows:
        baseline = times.get((CONTENDERS[row["contender"]].stock, row["name"]))

        if baseline and (submitted := row["submitted_runtime_ms"]):
            row |= {"baseline_runtime_ms": baseline, "speedup": baseline / submitted}


def _text_of(row: Row) -> str:
    """Without the fields that are 0."""

    def field(key: str, value: Any) -> str:
        if isinstance(value, float):
            value = f"{value:.0f}" if value >= 1000 else f"{value:.4g}"

        return f"{key.replace('_runtime', '')}={value}"

    own = {k: v for k, v in row.items() if k not in ("name", "contender")}
    fields = [field(k, v) for k, v in own.items() if v and isinstance(v, int | float | str)]
    fields += [f"error={_error_of(row):.1e}"] * ("relative_errors" in row)
    fields += [f"FAILED: {text}" for text in row["failures"].values()]
    waits = ", ".join(
        f"{name} {counts['seconds_waited']:.1f} s {counts['compilations']}/{counts['tunings']}"
        for name, counts in row.get("stats", {}).items()
        if counts["compilations"] or counts["tunings"]
    )
    line = f"{row['contender']}, {row['name']}: {' '.join(fields)}"

    if waits and row["name"] in _BY_KERNEL:
        line += f"\n        waited, compilations/tunings: {waits}"

    return line
