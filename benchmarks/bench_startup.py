"""The time to a decoder's first token in a new process. It needs ntops."""

import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
from typing import Any

import homes
import results
from rich.console import Console
from rich.table import Table
from serving.model import MAX_ERROR

DECODER = pathlib.Path(__file__).with_name("decoder.py")

ROUNDS = 3

PARTS = ("torch", "imports", "weights", "token", "total")


def start(home: pathlib.Path, *arguments: str) -> dict[str, Any]:
    variables = homes.environment(home)
    command = [sys.executable, str(DECODER), *arguments]
    times: dict[str, Any] = json.loads(subprocess.check_output(command, env=variables) or "{}")

    if not times.get("relative_error", 0) < MAX_ERROR:
        raise SystemExit(f"The decoder is off by {times['relative_error']:.2g}.")

    return times


def main() -> None:
    options = results.new_parser(__doc__).parse_args()
    results.require_gpu()
    document = results.Results("Start-up", options.output)
    table = Table("Case", *map(str.capitalize, PARTS), title="First token (s)")

    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        saved = str(folder / "warm.zip")
        start(folder / "home", "ntops", "--imports-only")
        rounds = {"empty caches": [start(folder / "home", "ntops", "--save", saved)]}

        for number in range(ROUNDS):
            for case, times in (
                ("eager", start(folder / "home", "eager")),
                ("second process", start(folder / "home", "ntops")),
                ("after load_cache", start(folder / str(number), "ntops", "--load", saved)),
            ):
                rounds.setdefault(case, []).append(times)

    for case, runs in rounds.items():
        medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
        document.add({"name": case, **medians, "rounds_ms": [run["total_ms"] for run in runs]})
        table.add_row(case, *(f"{medians[f'{part}_ms'] / 1000:.2f}" for part in PARTS))

    Console().print(table)


if __name__ == "__main__":
    main()
