"""Says what a build left in its folder."""

from __future__ import annotations

import json
from dataclasses import dataclass

from ninetoothed_spec.aot.interface import FORMAT_VERSION


@dataclass(frozen=True)
class Manifest:
    """:param variants: For each kernel, its programs' names by number, in the order they are tried.
    :param dispatched: For ``build``, the kernels that its function may choose.
    """

    files: list[str]
    variants: dict[str, dict[int, str]]
    dispatched: list[str]

    def text(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **vars(self)}, indent=2) + "\n"

    @staticmethod
    def read(text: bytes) -> Manifest:
        document = json.loads(text)
        variants = {
            kernel: {int(number): name for number, name in dict(names).items()}
            for kernel, names in dict(document["variants"]).items()
        }

        return Manifest(list(document["files"]), variants, list(document["dispatched"]))
