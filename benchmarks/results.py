"""The JSON document that every benchmark writes."""

import argparse
import json
import pathlib
from typing import Any

from ninetoothed_spec.workbench.document import has_gpu, header


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--output", type=pathlib.Path, help="write the results here as JSON")

    return parser


def require_gpu() -> None:
    if not has_gpu():
        raise SystemExit("This benchmark measures only times, and needs a CUDA GPU.")


class Results:
    """Saved after each addition, so that a failure does not cost the earlier results."""

    def __init__(self, title: str, path: pathlib.Path | None) -> None:
        self.rows: list[dict[str, Any]] = []
        self._path = path
        self._document = header(benchmark=title) | {"results": self.rows}

        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)

    def add(self, row: dict[str, Any]) -> None:
        self.rows.append(row)

        if self._path is not None:
            self._path.write_text(json.dumps(self._document, indent=2) + "\n")
