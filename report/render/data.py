"""The committed results."""

import collections
import json
import pathlib
import re
import statistics
from collections.abc import Iterable
from typing import Any

Row = dict[str, Any]

FOLDER = pathlib.Path(__file__).resolve().parents[1]

# Nearly all rounds of one kernel agree within this.
NOISE = 0.04


def document(name: str) -> Row:
    loaded: Row = json.loads((FOLDER / f"{name}.json").read_bytes())

    return loaded


def rows(name: str) -> list[Row]:
    return list(document(name)["results"])


def timed(*names: str) -> list[Row]:
    """Each with its file in ``benchmark``, and with its dtype in its name unless that is fp16."""

    def named(name: str, row: Row) -> Row:
        dtype = row.get("dtype", "fp16")

        return row | {"benchmark": name, "name": row["name"] + f", {dtype}" * (dtype != "fp16")}

    return [named(name, row) for name in names for row in rows(name)]


def of_ntops() -> list[Row]:
    """Every timed case whose kernel is ntops' own."""
    pattern = r"[RP]\d+|rot180|dropout"
    labelled = timed("memory", "products", "products_other")

    return [*timed("ntops"), *(row for row in labelled if re.fullmatch(pattern, row["label"]))]


def micros(row: Row, side: str) -> float:
    """:param side: A contender, or ``best`` for the faster of PyTorch's two."""
    if side == "best":
        return min(micros(row, "eager"), micros(row, "compiled"))

    return float(row[f"{side}_runtime_ms"]) * 1000


def over_best(row: Row, side: str = "submitted") -> float:
    return micros(row, side) / micros(row, "best")


def mean_speedup(results: Iterable[Row]) -> float:
    return statistics.geometric_mean(row["speedup"] for row in results)


def ablation_ratios() -> dict[str, dict[int, tuple[float, float]]]:
    """For what is switched off last and each case: the time and the source's size, over before."""
    found = {(row["case"], tuple(row["without"])): row for row in rows("ablation")}
    ratios: dict[str, dict[int, tuple[float, float]]] = collections.defaultdict(dict)

    for (case, without), row in found.items():
        if without:
            base = found.get((case, without[:-1]), found[case, ()])
            name = without[-1] + "".join(f", with {other} off" for other in without[:-1])
            time, size = (row[key] / base[key] for key in ("submitted_runtime_ms", "source_bytes"))
            ratios[name][case] = (time, size)

    return ratios
