"""The command line. Reading it imports neither PyTorch nor Triton."""

from __future__ import annotations

import argparse
import contextlib
import pathlib
import sys
from collections.abc import Sequence

from ninetoothed_spec.findings.finding import Acceptance, Kind
from ninetoothed_spec.workbench import notation

_COMMANDS = {
    "run": "run a script with the library on",
    "doctor": "check the set-up, and run one kernel",
    "explain": "show the code that each launch gets, and what blocks a faster path",
    "verify": "compare with stock and PyTorch over shapes, dtypes and layouts",
    "bench": "check and time the specialized kernel against stock, PyTorch and the GPU's ceilings",
    "cache": "carry tuning results and compiled programs to another machine, or delete them",
    "demo": "run a few operators and show what changes",
}


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="ninetoothed-spec", description="Guarded fast paths for NineToothed kernels."
    )
    group = parser.add_subparsers(dest="command", required=True)
    commands = {
        name: group.add_parser(name, help=text, description=text, allow_abbrev=False)
        for name, text in _COMMANDS.items()
    }
    explain, verify, bench = (commands[name] for name in ("explain", "verify", "bench"))

    for command in (commands["run"], commands["doctor"], explain, verify, bench):
        command.add_argument("--json", action="store_true", help="print JSON instead")

    for command in (explain, verify, bench):
        _add_subjects(command, is_matrix=command is verify)

    for command in (explain, bench):
        command.add_argument(
            "--details", action="store_true", help="show each launch in full after the table"
        )

    explain.add_argument("--ptx", action="store_true", help="add divisions and load widths")
    explain.add_argument("--passes", action="store_true", help="show the source after each pass")
    verify.add_argument("--keep", type=pathlib.Path, metavar="FOLDER", help="save source and PTX")
    verify.add_argument(
        "--compare", type=pathlib.Path, metavar="OLD.json", help="list what newly fails or passes"
    )
    verify.add_argument("--no-compile", action="store_true", help="without a GPU, only interpret")
    verify.add_argument(
        "--reference",
        metavar="MODULE:FUNCTION",
        help="compare with this PyTorch function of the kernel's inputs",
    )

    for command in (explain, verify):
        command.add_argument(
            "--accept",
            action="append",
            default=[],
            type=_acceptance,
            metavar="FINDING",
            help="a finding that is intended, as KIND, KIND:ARGUMENT or KIND:ARGUMENT:KERNEL",
        )

    bench.add_argument(
        "--rank",
        choices=("time", "gain"),
        default="time",
        help="order the table by total time, or by what is left to gain (default: time)",
    )
    bench.add_argument(
        "--stock-seconds",
        type=_seconds,
        default=10.0,
        metavar="S",
        help="the time that stock's tuner gets for a launch, or inf (default: 10)",
    )
    bench.add_argument("--sweep", action="store_true", help="add times by block size and warps")
    bench.add_argument("--plot", type=pathlib.Path, metavar="FILE.png", help="draw the results")

    for command in (commands["run"], explain, verify, bench):
        count = None if command is commands["run"] else "?"
        command.add_argument("script", nargs=count, metavar="SCRIPT", help="a Python file")
        command.add_argument(
            "arguments", nargs=argparse.REMAINDER, metavar="...", help="the script's own arguments"
        )

    _add_cache_actions(commands["cache"])
    options = parser.parse_args(arguments)

    for word in getattr(options, "arguments", ()):
        if word.startswith("--") and word[2:].partition("=")[0].replace("-", "_") in options:
            print(f"Note: {word} comes after the script, so the script gets it.", file=sys.stderr)

    return options


def _add_cache_actions(command: argparse.ArgumentParser) -> None:
    group = command.add_subparsers(dest="action", required=True)
    actions = {
        "save": "write the cache to one file",
        "load": "add a saved file to the cache; it holds code, so it must be trusted",
        "list": "count the entries of the cache, or of a saved file",
        "clear": "delete the tuning results and programs",
    }

    for name, text in actions.items():
        action = group.add_parser(name, help=text, description=text, allow_abbrev=False)
        action.add_argument("--json", action="store_true", help="print JSON instead")

        if name != "clear":
            count = "?" if name == "list" else None
            action.add_argument("file", nargs=count, type=pathlib.Path, metavar="FILE")


def _add_subjects(command: argparse.ArgumentParser, is_matrix: bool) -> None:
    layouts = [notation.LAUNCHED] * is_matrix + list(notation.LAYOUTS)
    command.set_defaults(op=[], shape=[], dtype=[], layout=[])
    command.add_argument(
        "--op",
        action="append",
        metavar="NAME",
        help="an example operator instead of a script (default: all of them)",
    )
    command.add_argument(
        "--shape",
        action="append",
        type=notation.parse_shape_or_word if is_matrix else notation.parse_shape,
        help="such as 8x2048"
        + f"; for a script also {', '.join(notation.SHAPE_WORDS)}" * is_matrix,
    )
    command.add_argument(
        "--dtype", action="extend", type=notation.parse_dtypes, help="such as fp16 or fp16,bf16"
    )
    command.add_argument("--layout", action="append", choices=layouts)
    command.add_argument(
        "--kernel",
        default="",
        metavar="TEXT",
        help="only a script's kernels with this in their name",
    )
    # A decoder's products alone have over 8, and a table that lacks some would rank wrongly.
    command.add_argument(
        "--limit",
        type=_positive,
        default=8 if is_matrix else 16,
        metavar="N",
        help="layouts a kernel (default: %(default)s)",
    )


def _acceptance(text: str) -> Acceptance:
    kind, *names = text.split(":", 2)

    if kind not in (kinds := [each.value for each in Kind]):
        raise argparse.ArgumentTypeError(f"{kind!r} is no kind of finding: {', '.join(kinds)}")

    return Acceptance(Kind(kind), *names)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")

    return int(text)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (seconds := float(text)) >= 0:
            return seconds

    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 30 or inf")
