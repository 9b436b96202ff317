"""What the host spends on launching, tuning and running the passes."""

from collections.abc import Iterable

from data import Row, document, micros, rows

from tables.markdown import paragraph, table, times, with_source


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
