"""What the rewrites change in the source, and what switching each one off costs."""

import collections
import statistics

from data import NOISE, ablation_ratios, rows

from tables.markdown import table, with_source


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


def ablation() -> str:
    def line(name: str, cases: dict[int, tuple[float, float]]) -> list[object]:
        moved = (f"{case}: {t:.2f}" for case, (t, _) in cases.items() if abs(t - 1) > NOISE)
        size = statistics.geometric_mean(size for _, size in cases.values())

        return [name, len(cases), ", ".join(moved) or "none", f"{size:.2f}"]

    head = ["Switched off", "Cases changed", "Times beyond the noise, by case", "Source size"]
    lines = (line(*item) for item in sorted(ablation_ratios().items()))

    return with_source("ablation", table(head, lines, (0, 2)))


def switched_off(name: str) -> str:
    ratios: dict[str, list[str]] = collections.defaultdict(list)

    for row in rows(name):
        for step, time in row["without_ms"].items():
            ratios[step].append(f"`{row['label']}`: {time / row['submitted_runtime_ms']:.2f}")

    lines = ([step, ", ".join(cases)] for step, cases in sorted(ratios.items()))

    return with_source(name, table(["Switched off", "Time, by case"], lines, (0, 1)))
