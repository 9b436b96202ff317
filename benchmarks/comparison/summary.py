"""Prints the rows: times, means, the ablation, and whatever is amiss."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from comparison.cases import CASES, SERIES
from comparison.job import COLUMNS

Row = dict[str, Any]

WRONG = 0.05
"""A relative error that no rounding explains."""

_WIDTHS = (9, 5, 4, 7, 7, 7, 8, 6, 6, 6, 8, 7, 8, 8)


def over_peer(row: Row) -> float | None:
    """The library's time over that of the faster of eager and ``torch.compile``."""
    peers = filter(None, (row["eager_runtime_ms"], row["compiled_runtime_ms"]))

    return _ratio(row["submitted_runtime_ms"], min(peers, default=None))


def problems(row: Row) -> Iterator[str]:
    yield from (f"{name} failed: {text[:200]}" for name, text in row["failures"].items())

    errors, stocks = row["max_errors"], row["max_errors"].get("baseline")

    for name in (name for name in errors if name not in ("baseline", "eager", "compiled")):
        if stocks is not None and not errors[name] <= 2 * stocks:
            yield f"{name} has the error {errors[name]:.2g}, over twice stock's {stocks:.2g}"

        if not row["relative_errors"][name] < WRONG:
            yield f"{name} is wrong, with the relative error {row['relative_errors'][name]:.2g}"

        if not row["same_bits"][name]:
            yield f"{name} gives other bits in a second run"


def heading() -> str:
    return _aligned(
        "case", "set", "type", *COLUMNS, "/peer", "/copy", "speed-up", "first s", "error", "stock's"
    )


def line(row: Row) -> str:
    library, errors = row["submitted_runtime_ms"], row["max_errors"]

    return _aligned(
        *(row["label"], row["set"], row["dtype"]),
        *(_text(row[f"{column}_runtime_ms"], ".1f", 1000) for column in COLUMNS.values()),
        _text(over_peer(row), ".2f"),
        _text(_ratio(library, row["copy_runtime_ms"]), ".2f"),
        _text(row["speedup"], ".2f"),
        _text(row["first_call_ms"], ".1f", 1 / 1000),
        *(_text(errors.get(column), ".1e") for column in ("submitted", "baseline")),
    )


def lines(rows: Sequence[Row]) -> Iterator[str]:
    yield "Times are in µs. The speed-up is over stock. Errors are the largest against float64."
    yield heading()
    yield from map(line, rows)
    yield from _ablation(rows)
    yield from _means(rows)
    yield from (f"{_title(row)}: {problem}" for row in rows for problem in problems(row))


def _ablation(rows: Sequence[Row]) -> Iterator[str]:
    for name in dict.fromkeys(name for row in rows for name in row["without_ms"]):
        yield f"Without `{name}`, in µs and over the time with it:"

        for row in (row for row in rows if name in row["without_ms"]):
            ratio = _ratio(time := row["without_ms"][name], row["submitted_runtime_ms"])

            yield f"  {_title(row):<22}{time * 1000:>9.1f}{_text(ratio, '.2f'):>7}"


def _means(rows: Sequence[Row]) -> Iterator[str]:
    groups: dict[str, list[Row]] = {}

    for row in rows:
        kind = next((f"{s} cases" for s in SERIES if row["label"] in SERIES[s]), "families")
        is_listed = row["set"] == "main" and row["dtype"] == CASES[row["label"]].dtype
        groups.setdefault(
            f"{row['set']}, {kind}" + f", {row['dtype']}" * (not is_listed), []
        ).append(row)

    for name, group in {**dict(sorted(groups.items())), "all": rows}.items():
        if ratios := {_title(row): ratio for row in group if (ratio := over_peer(row))}:
            mean, worst = (
                statistics.geometric_mean(ratios.values()),
                max(ratios, key=ratios.__getitem__),
            )

            yield (
                f"{name}: {mean:.2f} times the faster peer in the geometric mean of "
                f"{len(ratios)}/{len(group)}, at worst {ratios[worst]:.2f} ({worst})"
            )

        if speedups := [row["speedup"] for row in group if row["speedup"]]:
            yield (
                f"{name}: {statistics.geometric_mean(speedups):.2f} times stock's speed in the "
                f"geometric mean of {len(speedups)}/{len(group)}"
            )

    if called := [row for row in rows if row["first_call_cores"]]:
        row = max(called, key=lambda row: row["first_call_ms"])
        seconds, cores = row["first_call_ms"] / 1000, row["first_call_cores"]

        yield f"longest first call: {seconds:.1f} s ({_title(row)}), cores: {cores}"


def _title(row: Row) -> str:
    return f"{row['label']} {row['set']} {row['dtype']}"


def _ratio(time: float | None, other: float | None) -> float | None:
    return time / other if time and other else None


def _text(number: float | None, form: str, scale: float = 1) -> str:
    return "-" if number is None else format(number * scale, form)


def _aligned(first: str, *others: str) -> str:
    return " ".join([first.ljust(_WIDTHS[0]), *map(str.rjust, others, _WIDTHS[1:])])
