"""What a build has made: in memory, and as the manifest in its folder."""

from __future__ import annotations

import json
from dataclasses import dataclass, field

from ninetoothed_spec.aot.interface import FORMAT_VERSION
from ninetoothed_spec.mode import BuildError


@dataclass
class Generated:
    """:param files: Their texts, by name.
    :param variants: For each kernel, the labels of the programs that were built.
    :param faults: Those for which optional variants were left out.
    """

    files: dict[str, str] = field(default_factory=dict)
    variants: dict[str, list[str]] = field(default_factory=dict)
    faults: list[BuildError] = field(default_factory=list)


@dataclass(frozen=True)
class Manifest:
    """:param variants: For each kernel, its programs' labels, in the order in which they are tried.
    :param dispatched: For ``build``, the kernels that its function may choose.
    """

    files: list[str]
    variants: dict[str, list[str]]
    dispatched: list[str]

    def text(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **vars(self)}, indent=2) + "\n"

    @staticmethod
    def read(text: bytes) -> Manifest:
        document = json.loads(text)
        variants = {kernel: list(labels) for kernel, labels in dict(document["variants"]).items()}

        return Manifest(list(document["files"]), variants, list(document["dispatched"]))
