"""The decoder: its start-up, its stream of requests, and its behaviour under load."""

import collections
import statistics
from collections.abc import Iterable, Sequence

from data import Row, rows

from tables.markdown import figure, paragraph, table, with_source

CONTENDERS = {
    "eager": ("Eager", "eager"),
    "operators": ("Examples", "submitted"),
    "ntops": ("ntops", "submitted"),
    "stock": ("Examples, stock", "baseline"),
    "stock-ntops": ("ntops, stock", "baseline"),
}
"""Of the decoder: a heading, and the prefix of its own times."""


def incidents(results: Iterable[Row]) -> list[str]:
    """A paragraph on the processes that failed or were stopped, if there are any."""
    sentences = []

    for row in results:
        who, failures = f"`{row['contender']}`", row["failures"].values()

        if row["name"] == "stopped":
            sentences += [f"{who} ended after {row['after_ms'] / 1000:.0f} s at: {row['reached']}."]
        else:
            sentences += [f"{who} failed in {row['name']}: {text}." for text in failures]

    return [paragraph(" ".join(sentences))] if sentences else []


def model() -> str:
    results = rows("model")

    found = {(row["contender"], row["name"]): row for row in results}
    present = [name for name in CONTENDERS if any(name == key[0] for key in found)]

    def line(
        label: str, name: str, field: str = "", scale: float = 1, digits: int = 2
    ) -> list[str]:
        fields = {c: field or f"{CONTENDERS[c][1]}_runtime_ms" for c in present}

        return [
            label,
            *(figure(found.get((c, name), {}), fields[c], scale, digits) for c in present),
        ]

    def part(title: str, lines: Iterable[list[str]]) -> list[str]:
        kept = [line for line in lines if any(line[1:])]
        columns = [0, *(i for i in range(1, len(present) + 1) if any(line[i] for line in kept))]
        head, *body = (
            [line[i] for i in columns]
            for line in ([title, *(CONTENDERS[name][0] for name in present)], *kept)
        )

        return [table(head, body)] if kept else []

    parts = ("first token", "long prompt", "first step", "second step", "freeze", "warm-up")
    kinds = {"All": "", "Prefill": "prefill_", "Decode": "decode_"}
    ranks = {"median": "median", "99th percentile": "p99", "worst": "worst"}
    latencies = [
        line(f"{kind}, {rank} (ms)", "stream", f"{prefix}{key}_ms", digits=1)
        for kind, prefix in kinds.items()
        for rank, key in ranks.items()
    ]
    counted = ("served", "compilations", "tunings", "unserved")
    sums = [
        line("Frozen (ms)", "GPU time"),
        line("Over the tuned model's", "GPU time", "over_tuned"),
        line("Over eager's", "GPU time", "over_eager"),
    ]
    steps = (
        each
        for name in dict.fromkeys(name for _, name in found if name.startswith("step, "))
        for each in (
            line(f"{name.removeprefix('step, ').capitalize()} (ms)", name),
            line("Over eager's", name, "over_eager"),
        )
    )
    errors = [e for row in results for e in row.get("relative_errors", {}).values()]

    return with_source(
        "model",
        *part("Empty caches (s)", (line(n.capitalize(), n, scale=1e-3) for n in parts)),
        *part("Stream", [*latencies, *(line(k.capitalize(), "stream", k, 1, 0) for k in counted)]),
        *part("GPU time of the sample", sums),
        *part("Steady step", steps),
        f"The largest error against PyTorch is {max(errors, default=0):.2g}.",
        *incidents(results),
    )


def load(file: str) -> str:
    results, groups = rows(file), collections.defaultdict(list)

    for row in results:
        if "relative_errors" in row:
            groups[row["contender"], row["name"]].append(row)

    def error(group: Iterable[Row]) -> str:
        return f"{max(max(row['relative_errors'].values()) for row in group):.2g}"

    def growth(group: Sequence[Row], field: str, scale: float = 1) -> str:
        marks = (group[0], group[len(group) // 2], group[-1])

        return " → ".join(figure(row, field, scale, 0) for row in marks)

    streams = [
        [
            CONTENDERS[contender][0],
            f"{len(group)} {'threads' if name == 'thread' else 'processes'}",
            f"{sum(row['served'] for row in group):,}",
            f"{statistics.median(row['median_ms'] for row in group):.1f}",
            f"{max(row['worst_ms'] for row in group):.0f}",
            error(group),
        ]
        for (contender, name), group in groups.items()
        if name != "shapes"
    ]
    memory = [
        [
            CONTENDERS[contender][0],
            *(growth(group, "shapes"), growth(group, "resident_bytes", 2**-20)),
            *(growth(group, "objects"), growth(group, "gpu_bytes", 2**-20), error(group)),
        ]
        for (contender, name), group in groups.items()
        if name == "shapes"
    ]
    heads = (
        ["Operators", "Streams", "Requests", "Median (ms)", "Worst (ms)", "Error"],
        ["Operators", "Shapes", "Resident (MiB)", "Python objects", "GPU (MiB)", "Error"],
    )
    tables = (table(head, lines) for head, lines in zip(heads, (streams, memory)) if lines)

    return with_source(file, *tables, *incidents(results))


def startup() -> str:
    parts = ("torch", "imports", "weights", "token", "total")
    lines = (
        [row["name"], *(f"{row[f'{part}_ms'] / 1000:.2f}" for part in parts)]
        for row in rows("startup")
    )
    head = ["Process", "Importing PyTorch", "Other imports", "Weights", "First token", "In all"]

    return with_source("startup", table(head, lines))
