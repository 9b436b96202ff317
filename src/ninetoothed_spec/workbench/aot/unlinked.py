"""Lets a script's builds succeed without ``nvcc``, where no GPU could load their libraries."""

from __future__ import annotations

import contextlib
import pathlib
from collections.abc import Iterator, Mapping, Sequence
from typing import cast
from unittest import mock

from ninetoothed_spec.aot import entry, family, kernel
from ninetoothed_spec.aot.blueprint import Blueprint
from ninetoothed_spec.aot.manifest import Generated, Manifest
from ninetoothed_spec.aot.output import Output, Stage


@contextlib.contextmanager
def unlinked(compiles: bool) -> Iterator[None]:
    """Builds within it leave their folders alone.

    :param compiles: Whether Triton still compiles their variants.
    """
    with contextlib.ExitStack() as patches:
        for module in (entry, kernel):
            patches.enter_context(mock.patch.object(module, "Output", _NoOutput))

        for module in () if compiles else (family, kernel):
            patches.enter_context(mock.patch.object(module, "generate_files", _no_files))

        yield


class _NoOutput(Output):
    def manifest(self) -> Manifest:
        return Manifest([], self._stage.variants, self._stage.dispatched)

    def is_current(self, digest: str) -> bool:
        return False

    @contextlib.contextmanager
    def staged(self) -> Iterator[Stage]:
        self._stage = _NoStage("nvcc", self.name, self.folder)

        yield self._stage


class _NoStage(Stage):
    def add(self, files: Mapping[str, str]) -> None:
        pass

    def link(self) -> pathlib.Path:
        return self.folder


class _EveryVariant:
    """Listing them takes seconds for each configuration, and few may be called."""

    def __contains__(self, label: object) -> bool:
        return True


def _no_files(blueprints: Sequence[Blueprint]) -> Generated:
    return Generated(variants={b.name: cast(list[str], _EveryVariant()) for b in blueprints})
