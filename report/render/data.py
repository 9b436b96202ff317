"""The committed results."""

import json
import pathlib
import statistics
from collections.abc import Iterable
from typing import Any

Row = dict[str, Any]

FOLDER = pathlib.Path(__file__).resolve().parents[1]


def document(name: str) -> Row:
    loaded: Row = json.loads((FOLDER / f"{name}.json").read_bytes())

    return loaded


def rows(name: str) -> list[Row]:
    return list(document(name)["results"])


def micros(row: Row, side: str) -> float:
    """:param side: A contender, or ``best`` for the faster of PyTorch's two."""
    if side == "best":
        return min(micros(row, "eager"), micros(row, "compiled"))

    return float(row[f"{side}_runtime_ms"]) * 1000


def over_best(row: Row, side: str = "submitted") -> float:
    return micros(row, side) / micros(row, "best")


def mean_speedup(results: Iterable[Row]) -> float:
    return statistics.geometric_mean(row["speedup"] for row in results)
