"""The JSON document that every benchmark writes."""

import argparse
import datetime
import importlib.metadata
import json
import pathlib
import platform
from typing import Any

import torch
import triton

FORMAT_VERSION = 1


def has_gpu() -> bool:
    return torch.cuda.is_available() and not triton.knobs.runtime.interpret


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
        self._document = {
            "format_version": FORMAT_VERSION,
            "benchmark": title,
            "date": datetime.date.today().isoformat(),
            "hardware": {
                "gpu": torch.cuda.get_device_name() if has_gpu() else None,
                "machine": platform.machine(),
            },
            "versions": {"python": platform.python_version(), "cuda": torch.version.cuda}
            | {
                name: importlib.metadata.version(name)
                for name in ("ninetoothed", "ninetoothed-spec", "torch", "triton")
            },
            "results": self.rows,
        }

        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)

    def add(self, row: dict[str, Any]) -> None:
        self.rows.append(row)

        if self._path is not None:
            self._path.write_text(json.dumps(self._document, indent=2) + "\n")
