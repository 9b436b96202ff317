"""The report's charts."""

import pathlib

from data import NOISE, Row, ablation_ratios, document, of_ntops, over_best, timed
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from ninetoothed_spec.workbench.plot import COLOURS

_DPI = 110


def draw_all(folder: pathlib.Path) -> None:
    charts = {name: timed(name) for name in ("suite", "shapes", "ntops")}
    charts["headline"] = [row for row in of_ntops() if row.get("set") == "main"]

    for name, results in charts.items():
        _against_pytorch(results).savefig(folder / f"{name}.png", dpi=_DPI)

    _ablation().savefig(folder / "ablation.png", dpi=_DPI)


def _against_pytorch(results: list[Row]) -> Figure:
    gpus = " and ".join(sorted({document(row["benchmark"])["hardware"]["gpu"] for row in results}))
    figure = Figure((8.5, 1.2 + 0.22 * len(results)), layout="constrained")
    panel, places = figure.subplots(), range(len(results))
    stock, plugin = (
        [over_best(row, side) for row in results] for side in ("baseline", "submitted")
    )

    panel.axvline(1, color=COLOURS["pytorch"], linewidth=1.2, label="PyTorch's best")
    panel.hlines(places, plugin, stock, color="#dadce0", linewidth=3, zorder=1)
    panel.scatter(stock, places, 44, COLOURS["stock"], label="NineToothed", zorder=2)
    panel.scatter(plugin, places, 24, COLOURS["specialized"], label="With the plugin", zorder=3)

    panel.set_xscale("log")
    powers = range(-4, 14, 1 if max(stock) < 64 else 2)
    ticks = [2**power for power in powers if min(plugin) / 1.5 < 2**power < max(stock) * 1.5]
    panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    panel.xaxis.set_minor_locator(NullLocator())
    panel.set_yticks(places, [row["name"] for row in results], fontsize=9)
    panel.set_ylim(len(results) - 0.4, -0.6)
    panel.set_xlabel(f"Time over PyTorch's best, {gpus}", fontsize=9)
    panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=3, frameon=False, fontsize=9)

    return figure


def _ablation() -> Figure:
    ratios = {
        name: {case: time for case, (time, _) in cases.items()}
        for name, cases in ablation_ratios().items()
    }
    names = sorted(ratios, key=lambda name: max(ratios[name].values()))
    figure = Figure((8.5, 1 + 0.3 * len(names)), layout="constrained")
    panel = figure.subplots()
    panel.axvspan(1 - NOISE, 1 + NOISE, color="#e8eaed")

    for place, name in enumerate(names):
        case, worst = max(ratios[name].items(), key=lambda item: item[1])
        times = list(ratios[name].values())
        panel.scatter(times, [place] * len(times), 22, COLOURS["specialized"], alpha=0.7)
        panel.annotate(
            f"{worst:.2f} in case {case}",
            (worst, place),
            (8, -3),
            textcoords="offset points",
            size=8,
        )

    panel.set_xscale("log")
    panel.set_xticks([1, 2, 4, 8, 16, 28], ["1", "2", "4", "8", "16", ""])
    panel.xaxis.set_minor_locator(NullLocator())
    panel.set_yticks(range(len(names)), names, fontsize=9)
    panel.set_xlabel("Time with the rewrite off, over that with it on. Grey is noise.", fontsize=9)
    panel.spines[["top", "right"]].set_visible(False)

    return figure
