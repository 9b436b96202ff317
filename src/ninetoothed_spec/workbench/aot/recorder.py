"""Keeps a script's calls of AOT kernels too."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from ninetoothed_spec.aot.kernel import AotKernel
from ninetoothed_spec.runtime.layout import layout_of
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.workbench.aot.builds import Builds
from ninetoothed_spec.workbench.aot.built import Built
from ninetoothed_spec.workbench.aot.declared import declared_call
from ninetoothed_spec.workbench.aot.unlinked import unlinked
from ninetoothed_spec.workbench.recorder import Recorder
from ninetoothed_spec.workbench.subject import Subject, UnfitError


class AotRecorder(Recorder):
    """:param compiles: Whether builds compile their variants even without a GPU."""

    def __init__(self, wanted: str, limit: int, compiles: bool) -> None:
        super().__init__(wanted, limit)
        self._compiles = compiles or torch.cuda.is_available()
        self._links = torch.cuda.is_available() or (compiles and bool(shutil.which("nvcc")))
        self._builds = Builds(self._compiles)
        self._called: set[Built] = set()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        call = AotKernel.__call__

        def record_and_call(kernel: AotKernel, /, *args: Any) -> None:
            if (built := self._builds.find(kernel)) is None:
                return call(kernel, *args)

            probe = self._record_call(built, args)

            if not built.stock.is_interpreted:
                call(kernel, *args)
            elif bound := built.chosen(probe):
                self._interpret(built.name, probe, bound)

        with (
            super().recording(),
            contextlib.nullcontext() if self._links else unlinked(self._compiles),
            self._builds.watching(),
            mock.patch.object(AotKernel, "__call__", record_and_call),
        ):
            yield

        self.script_globals = self.script_globals or self._builds.script_globals

        for group in self._builds.groups:
            self._finish(group)

    def _record_call(self, built: Built, args: tuple[Any, ...]) -> Probe:
        self._called.add(built)
        declared = built.as_declared(args)
        probe = Probe(built.twin, declared, {})
        self._record(
            built, layout_of(probe.call), Subject(built.name, built.twin, declared, aot=built)
        )

        return probe

    def _finish(self, group: list[Built]) -> None:
        name, uncalled = group[0].name, [built for built in group if built not in self._called]
        self.names[name] = None

        if not self._links:
            cause = "`nvcc` is not on PATH" if self._compiles else "of --no-compile"
            self._note(f"The files of `{name}` were not written, because {cause}.")

        if not self._wants(name) or not uncalled:
            return

        if len(uncalled) < len(group):
            return self._note(
                f"The script calls {len(group) - len(uncalled)} of the {len(group)} "
                f"configurations of `{name}`. The others are not checked."
            )

        if len(group) > self._limit:
            self._note(f"`{name}` has over {self._limit} configurations; --limit takes more.")

        for built in group[: self._limit]:
            self._make_up_call(built)

    def _make_up_call(self, built: Built) -> None:
        try:
            args = declared_call(built)
        except UnfitError as error:
            return self._note(
                f"`{built.name}` is not checked. The script never calls it, and no call can be "
                f"made up, since {error}. Call the object that the build returns, with "
                f"({', '.join(built.twin.signature.launch_names)})"
                + " and a configuration's values" * (built.name != built.blueprint.name)
                + "."
            )

        self._note(f"The script never calls `{built.name}`, so it gets made-up arguments.")
        self._kept[built][None] = Subject(built.name, built.twin, args, calls=0, aot=built)
