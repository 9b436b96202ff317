"""The report's tables, and the sentences that hold figures, as Markdown."""

import collections
import functools
import statistics
import textwrap
from collections.abc import Callable, Iterable, Sequence

from data import Row, document, mean_speedup, micros, over_best, rows

# Nearly all rounds of one kernel agree within this.
NOISE = 0.04


def table(
    head: Sequence[str], lines: Iterable[Sequence[object]], text: Sequence[int] = (0,)
) -> str:
    """:param text: The columns that are not numbers."""
    rule = ["---" if index in text else "--:" for index in range(len(head))]

    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in (head, rule, *lines))


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)


def source_of(name: str) -> str:
    found = document(name)
    place = found["hardware"].get("gpu") or "no GPU"
    labels = {"torch": "PyTorch", "triton": "Triton", "python": "Python"}
    versions = (f"{label} {found['versions'][key]}" for key, label in labels.items())

    return f"[`{name}.json`]({name}.json): {found['date']}, {place}, {', '.join(versions)}."


def with_source(name: str, *parts: str) -> str:
    return "\n\n".join([*parts, source_of(name)])


def times(row: Row, *sides: str, digits: int = 0) -> list[str]:
    return [f"{micros(row, side):.{digits}f}" for side in sides]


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
    suite, (launch, *_) = rows("suite"), rows("launch")
    level = sum(over_best(row) <= 1.1 for row in suite)

    return paragraph(
        f"On an H100 the {len(suite)} cases above run {mean_speedup(suite):.2f} times as fast as "
        f"stock in the geometric mean, and {level} of them are within 10% of PyTorch's best or "
        f"faster. A small add costs the host {micros(launch, 'submitted'):.1f} µs instead of "
        f"{micros(launch, 'baseline'):.0f}. The [report](report/README.md) has the method."
    )


def shortfalls() -> str:
    head = ["Benchmark", "Case", "Speed-up", "Over best"]
    lines = (
        [name, row["name"], f"{row['speedup']:.2f}", f"{over_best(row):.2f}"]
        for name in ("suite", "shapes", "ntops")
        for row in rows(name)
        if row["speedup"] < 1 - NOISE or over_best(row) > 1.1
    )
    everything = [row for name in ("suite", "shapes", "ntops") for row in rows(name)]
    worst = min(everything, key=lambda row: row["speedup"])
    summary = (
        f"Of all {len(everything)} cases, the worst against stock is {worst['name']}, with a "
        f"speed-up of {worst['speedup']:.2f}. These take over 1.1 times as long as PyTorch's best, "
        "or are slower than stock beyond the noise:"
    )

    return f"{paragraph(summary)}\n\n{table(head, lines, (0, 1))}"


def counts() -> str:
    keys = {
        "Masks": "mask_expr_count",
        "Comparisons": "mask_complexity",
        "Strides": "stride_expr_count",
        "Divisions": "div_mod_count",
    }
    lines = (
        [row["case"], row["name"]]
        + [f"{row['baseline_counts'][k]} → {row['submitted_counts'][k]}" for k in keys.values()]
        for row in rows("suite")
    )

    return table(["#", "Case", *keys], lines, (1,))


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


def ablation() -> str:
    def line(name: str, cases: dict[int, tuple[float, float]]) -> list[object]:
        moved = (f"{case}: {t:.2f}" for case, (t, _) in cases.items() if abs(t - 1) > NOISE)
        size = statistics.geometric_mean(size for _, size in cases.values())

        return [name, len(cases), ", ".join(moved) or "none", f"{size:.2f}"]

    head = ["Switched off", "Cases changed", "Times beyond the noise, by case", "Source size"]
    lines = (line(*item) for item in sorted(ablation_ratios().items()))

    return with_source("ablation", table(head, lines, (0, 2)))


def launch() -> str:
    lines = (
        [r["name"], *times(r, "baseline", "submitted", "eager", digits=1), f"{r['speedup']:.2f}"]
        for r in rows("launch")
    )

    return with_source("launch", table(["Case", "Stock", "Plugin", "Eager", "Speed-up"], lines))


def tuning() -> str:
    results = rows("tuning")
    firsts = (
        [row["name"], *(f"{row[key] / 1000:.2f} s" for key in ("make_ms", "first_call_ms"))]
        for row in results
        if "make_ms" in row
    )
    lengths = (
        [row["name"], f"{row['median_first_call_ms']:.2f} ms", f"{row['total_ms'] / 1000:.1f} s"]
        + [row[key] for key in ("tunings", "variants_built", "compilations")]
        for row in results
        if "total_ms" in row
    )
    (search,) = (row for row in results if "exhaustive_search_ms" in row)
    comparison = (
        f"The matmul's winner takes {micros(search, 'staged'):.0f} µs. An exhaustive search of "
        f"{search['exhaustive_candidates']} candidates lasts "
        f"{search['exhaustive_search_ms'] / 1000:.0f} s, and its winner takes "
        f"{micros(search, 'exhaustive'):.0f} µs."
    )
    head = ["Case", "Median first call", "All calls", "Searches", "Variants", "Compilations"]

    return with_source(
        "tuning",
        table(["Case", "`make`", "First call"], firsts),
        paragraph(comparison),
        table(head, lengths),
    )


CONTENDERS = {
    "eager": ("Eager", "eager"),
    "operators": ("Examples", "submitted"),
    "ntops": ("ntops", "submitted"),
    "stock": ("Examples, stock", "baseline"),
    "stock-ntops": ("ntops, stock", "baseline"),
}
"""Of the decoder: a heading, and the prefix of its own times."""


def figure(row: Row, field: str, scale: float = 1, digits: int = 2) -> str:
    """Empty for what was not measured."""
    return "" if row.get(field) is None else f"{row[field] * scale:,.{digits}f}"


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


def scenarios() -> str:
    lines = (
        [row["name"], "yes" if row["specialization_hit"] else "no"]
        + [
            f"{row['baseline_counts'][key]} → {row['submitted_counts'][key]}"
            for key in ("mask_expr_count", "stride_expr_count")
        ]
        for row in rows("specialization")
    )

    return with_source(
        "specialization", table(["Scenario", "Hit", "Masks", "Strides"], lines, (0, 1))
    )


def host() -> str:
    found = document("limits")
    operators = sorted(found["operators"], key=lambda row: row["seconds"])
    first, *_, last = found["memory"]
    memory = (
        f"Python holds {first['live_blocks']:,} memory blocks after {first['shapes']:,} shapes, "
        f"and {last['live_blocks']:,} after {last['shapes']:,}."
    )

    def milliseconds(results: Iterable[Row]) -> list[list[str]]:
        return [["Time (ms)", *(f"{row['seconds'] * 1000:.0f}" for row in results)]]

    sizes = (f"{row['source_bytes'] / 1000:.0f} kB" for row in found["passes"])

    return with_source(
        "limits",
        table(["Operator", *(row["name"] for row in operators)], milliseconds(operators)),
        table(["Source", *sizes], milliseconds(found["passes"])),
        paragraph(memory),
    )


def fuzz() -> str:
    runs = {
        "fuzz": "Interpreter",
        "fuzz_gpu": "GPU",
        "fuzz_gpu_products": "GPU, products only",
        "fuzz_gpu_served": "GPU, frozen",
        "fuzz_gpu_served_products": "GPU, frozen products",
        "fuzz_aot": "GPU, AOT",
        "fuzz_unordered": "Interpreter, without barriers",
        "fuzz_gpu_unordered": "GPU, without barriers",
    }
    keys = ("kernels", "calls", "hits", "tuned", "failures")
    lines = ([run, *(f"{rows(name)[0][key]:,}" for key in keys)] for name, run in runs.items())
    tallies = [rows(name)[0] for name in ("fuzz", "fuzz_gpu")]
    fired = ([f"`{name}`", *(t["fired"][name] for t in tallies)] for name in tallies[0]["fired"])
    examined = ["Calls examined", *(f"{tally['examined']:,}" for tally in tallies)]

    return "\n\n".join(
        [
            table(["Run", "Kernels", "Calls", "Specialized", "Tuned", "Failures"], lines),
            table(
                ["Calls in which it changed the kernel", "Interpreter", "GPU"], [*fired, examined]
            ),
            "\n".join(f"- {source_of(name)}" for name in runs),
        ]
    )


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


def startup() -> str:
    parts = ("torch", "imports", "weights", "token", "total")
    lines = (
        [row["name"], *(f"{row[f'{part}_ms'] / 1000:.2f}" for part in parts)]
        for row in rows("startup")
    )
    head = ["Process", "Importing PyTorch", "Other imports", "Weights", "First token", "In all"]

    return with_source("startup", table(head, lines))


def memory() -> str:
    results = rows("memory")
    listed = [row for row in results if row["set"] == "main"]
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
    summary = (
        f"`P1` to `P12` take {statistics.geometric_mean(own):.2f} times as long as PyTorch's best "
        "in the geometric mean. The plugin's largest error against float64 is at most "
        f"{max(error['submitted'] / error['baseline'] for error in errors):.2f} times stock's, and "
        f"{sum(row['same_bits']['submitted'] for row in listed)} of the {len(listed)} cases give "
        "the same bits in a second run."
    )

    return with_source(name, table(head, lines), paragraph(summary))


def switched_off(name: str) -> str:
    ratios: dict[str, list[str]] = collections.defaultdict(list)

    for row in rows(name):
        for step, time in row["without_ms"].items():
            ratios[step].append(f"`{row['label']}`: {time / row['submitted_runtime_ms']:.2f}")

    lines = ([step, ", ".join(cases)] for step, cases in sorted(ratios.items()))

    return with_source(name, table(["Switched off", "Time, by case"], lines, (0, 1)))


TABLES: dict[str, Callable[[], str]] = {
    **{name: functools.partial(kernel_times, name) for name in ("suite", "shapes", "ntops")},
    **{name: functools.partial(products, name) for name in ("products", "products_other")},
    **{name: functools.partial(load, name) for name in ("load", "load_shapes")},
    "memory_ablation": functools.partial(switched_off, "memory_ablation"),
    "products_ablation": functools.partial(switched_off, "products"),
    **{
        function.__name__: function
        for function in (
            *(headline, shortfalls, counts, ablation, launch, tuning),
            *(model, aot, scenarios, host, fuzz, readback, startup, memory),
        )
    },
}
