"""Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

_Item = TypeVar("_Item")


def console(stderr: bool = False) -> Console:
    """Users' names and messages are text, not markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def say(text: str) -> None:
    console(stderr=True).print(text, soft_wrap=True)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2))


def tracked(
    items: Sequence[_Item], verb: str, names: Sequence[str], logs: bool = True
) -> Iterable[_Item]:
    """A bar on a terminal. Elsewhere, if it ``logs``, a line for each new name."""
    errors = console(stderr=True)
    _, *bar = Progress.get_default_columns()
    columns = (TextColumn("{task.description}", markup=False), *bar, MofNCompleteColumn())

    with Progress(
        *columns,
        console=errors,
        transient=True,
        redirect_stdout=False,
        disable=not errors.is_terminal,
    ) as progress:
        task = progress.add_task(verb, total=len(items))

        for done, (item, name) in enumerate(zip(items, names, strict=True)):
            progress.update(task, completed=done, description=f"{verb} {name}")

            if logs and not errors.is_terminal and (done == 0 or name != names[done - 1]):
                say(f"{verb} {name} ({done} of {len(items)} done)")

            yield item
