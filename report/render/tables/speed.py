"""Kernels' times against stock's and PyTorch's."""

import statistics
from collections.abc import Iterable

from data import NOISE, Row, mean_speedup, micros, of_ntops, over_best, rows, timed

from tables.markdown import paragraph, table, times, with_source

_SHORTFALL = 1.1


def kernel_times(name: str) -> str:
    results = rows(name)
    head = ["#", "Case", "Stock", "Plugin", "Eager", "Compiled", "Copy", "Speed-up", "Over best"]
    lines = (
        [
            *(row["case"], row["name"]),
            *times(row, "baseline", "submitted", "eager", "compiled", "copy"),
            *(f"{row['speedup']:.2f}", f"{over_best(row):.2f}"),
        ]
        for row in results
    )
    before, after = (
        statistics.geometric_mean(over_best(row, side) for row in results)
        for side in ("baseline", "submitted")
    )
    summary = (
        f"In the geometric mean the plugin is {mean_speedup(results):.2f} times as fast as stock. "
        f"It takes {after:.2f} times as long as PyTorch's best, where stock takes {before:.2f}."
    )

    return with_source(name, table(head, lines, (1,)), paragraph(summary))


def headline() -> str:
    cases, (launch, *_) = of_ntops(), rows("launch")
    mean = statistics.geometric_mean(map(over_best, cases))
    worst, least = max(cases, key=over_best), min(cases, key=lambda row: row["speedup"])

    return paragraph(
        f"Over all {len(cases)} timed cases of the operator library "
        "[ntops](https://github.com/InfiniTensor/ntops), unchanged, the plugin takes "
        f"{mean:.2f} times as long as PyTorch's best in the geometric mean, and runs "
        f"{mean_speedup(cases):.1f} times as fast as stock. The worst case takes "
        f"{over_best(worst):.2f} times as long as PyTorch's best ({worst['name']}), and the "
        f"smallest speed-up is {least['speedup']:.2f}. A small add costs the host "
        f"{micros(launch, 'submitted'):.1f} µs instead of {micros(launch, 'baseline'):.0f}. The "
        "[report](report/README.md) has the hardware and the method."
    )


def shortfalls() -> str:
    head = ["Benchmark", "Case", "Speed-up", "Over best"]
    everything = timed("suite", "shapes", "ntops", "memory", "products", "products_other")
    lines = (
        [row["benchmark"], row["name"], f"{row['speedup']:.2f}", f"{over_best(row):.2f}"]
        for row in everything
        if row["speedup"] < 1 - NOISE or over_best(row) > _SHORTFALL
    )
    worst = min(everything, key=lambda row: row["speedup"])
    summary = (
        f"Of all {len(everything)} cases, the worst against stock is {worst['name']}, with a "
        f"speed-up of {worst['speedup']:.2f}. These take over {_SHORTFALL} times as long as "
        "PyTorch's best, or are slower than stock beyond the noise:"
    )

    return f"{paragraph(summary)}\n\n{table(head, lines, (0, 1))}"


def readback() -> str:
    sides = ("baseline", "submitted", "eager", "compiled")
    lines = (
        [
            row["name"],
            *times(row, *sides),
            f"{micros(row, 'submitted') / micros(row, 'compiled'):.2f}",
        ]
        for row in rows("readback")
    )
    head = ["Shape", "Stock", "Plugin", "Eager", "Compiled", "Over compiled"]

    return with_source("readback", table(head, lines))


def memory() -> str:
    results = rows("memory")
    listed = [row for row in timed("memory") if row["set"] == "main"]
    head = ["Case", "Stock", "Plugin", "Eager", "Compiled", "Copy", "Over best", "Over copy"]
    lines = (
        [
            f"`{row['label']}`: {row['name']}",
            *times(row, "baseline", "submitted", "eager", "compiled", "copy"),
            *(f"{over_best(row):.2f}", f"{micros(row, 'submitted') / micros(row, 'copy'):.2f}"),
        ]
        for row in listed
    )
    others = {(row["label"], row["dtype"]): row for row in results if row["set"] == "other"}
    dtypes = list(dict.fromkeys(dtype for _, dtype in others))
    ratios = (
        [f"`{label}`: {next(r for r in others.values() if r['label'] == label)['name']}"]
        + [f"{over_best(others[label, d]):.2f}" if (label, d) in others else "" for d in dtypes]
        for label in dict.fromkeys(label for label, _ in others)
    )

    def means(group: Iterable[Row]) -> str:
        own = [over_best(row) for row in group if row["label"].startswith("R")]

        return (
            f"`R1` to `R15` take {statistics.geometric_mean(own):.2f} times as long as PyTorch's "
            f"best in the geometric mean, and {max(own):.2f} times at worst."
        )

    errors = [row["max_errors"] for row in results if row["max_errors"].get("baseline")]
    worst = max(error["submitted"] / error["baseline"] for error in errors)
    repeats = sum(row["same_bits"]["submitted"] for row in results)
    accuracy = (
        f"The plugin's largest error against float64 is at most {worst:.2f} times stock's. "
        f"{repeats} of the {len(results)} cases give the same bits in a second run. "
        "On one core and with empty caches, the longest first call of `R1` to `R15` takes "
        f"{max(r['first_call_ms'] for r in results if r['label'].startswith('R')) / 1000:.1f} s."
    )

    return with_source(
        "memory",
        table(head, lines),
        paragraph(f"{means(listed)} At the other shapes, the time over PyTorch's best is:"),
        table(["Case", *dtypes], ratios),
        paragraph(f"There {means(others.values())} {accuracy}"),
    )


def products(name: str) -> str:
    listed = rows(name)
    head = ["Case", "Stock", "Plugin", "Eager", "Compiled", "Speed-up", "Over best"]
    lines = (
        [
            f"`{row['label']}`: {row['name']}",
            *times(row, "baseline", "submitted", "eager", "compiled"),
            *(f"{row['speedup']:.2f}", f"{over_best(row):.2f}"),
        ]
        for row in listed
    )
    own = [over_best(row) for row in listed if row["label"].startswith("P")]
    errors = (row["max_errors"] for row in listed)
    first_calls = [row["first_call_ms"] / 1000 for row in listed]
    summary = (
        f"`P1` to `P12` take {statistics.geometric_mean(own):.2f} times as long as PyTorch's best "
        "in the geometric mean. The plugin's largest error against float64 is at most "
        f"{max(error['submitted'] / error['baseline'] for error in errors):.2f} times stock's, and "
        f"{sum(row['same_bits']['submitted'] for row in listed)} of the {len(listed)} cases give "
        "the same bits in a second run. On one core and with empty caches, a first call takes "
        f"{min(first_calls):.0f} to {max(first_calls):.0f} s."
    )

    return with_source(name, table(head, lines), paragraph(summary))


def aot() -> str:
    build, *cases = rows("aot")
    summary = (
        f"A 2-D copy with {build['variants']} variants builds in {build['build_ms'] / 1000:.1f} s "
        f"on an empty cache, and a call of it from Python takes {build['call_ms'] * 1000:.0f} µs."
    )
    lines = (
        [
            row["case"],
            f"`{row['variant_name']}`",
            *times(row, "baseline", "submitted", "jit", "eager"),
        ]
        for row in cases
    )
    head = ["#", "Variant", "Stock's AOT", "AOT", "JIT", "Eager"]

    return with_source("aot", table(head, lines, (1,)), paragraph(summary))
