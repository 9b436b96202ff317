"""Keeps a copy of each distinct launch that a script makes."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import sys
from collections.abc import Hashable, Iterator
from typing import Any
from unittest import mock

from triton.runtime.errors import InterpreterError

from ninetoothed_spec.compat.pytorch import is_compiling
from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.runtime.handle import Handle
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.layout import layout_of
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.stock.lifetime import is_capturing
from ninetoothed_spec.workbench import interpreter
from ninetoothed_spec.workbench.errors import one_line
from ninetoothed_spec.workbench.simulated import run_simulated
from ninetoothed_spec.workbench.subject import Subject
from ninetoothed_spec.workbench.tensors import copies


class Recorder:
    """:param wanted: Text that a kernel's name must contain.
    :param limit: Layouts to keep for each kernel.
    :ivar script_globals: Those of the script, once it has used a kernel.
    """

    def __init__(self, wanted: str, limit: int) -> None:
        self._wanted = wanted
        self._limit = limit
        self._kept: dict[Hashable, dict[Hashable, Subject]] = collections.defaultdict(dict)
        self._notes: dict[str, None] = {}
        self._schedules: dict[Hashable, Schedule] = {}
        self.names: dict[str, None] = {}
        self.script_globals: dict[str, Any] = {}

    @property
    def subjects(self) -> list[Subject]:
        return [subject for layouts in self._kept.values() for subject in layouts.values()]

    @property
    def notes(self) -> list[str]:
        return list(self._notes)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        launch, call = Handle.launch, Handle.__call__

        def record_and_launch(handle: Handle, args: tuple[Any, ...], kwargs: Any) -> None:
            try:
                hash(layout := layout_of(given := handle.runner.binder.bind(args, kwargs)))
            except Exception:
                # The launch itself says what is wrong with the call, or hands it to stock.
                return launch(handle, args, kwargs)

            name = _name_of(handle)
            self._record(
                handle.runner.identity.token, layout, Subject(name, handle, given.arguments)
            )

            if handle.stock.is_interpreted:
                probe = Probe(handle, args, kwargs)
                self._interpret(name, probe, self._likely(probe, layout))
            else:
                launch(handle, args, kwargs)

        def call_through_launch(handle: Handle, /, *args: Any, **kwargs: Any) -> None:
            if is_compiling():
                return call(handle, *args, **kwargs)

            handle.launch(args, handle.renamed(kwargs))

        with mock.patch.multiple(Handle, launch=record_and_launch, __call__=call_through_launch):
            yield

    def _wants(self, name: str) -> bool:
        return self._wanted in name

    def _note(self, text: str) -> None:
        self._notes[text] = None

    def _record(self, kernel: Hashable, layout: Hashable, live: Subject) -> None:
        """:param live: With the script's own tensors."""
        self.names[live.name] = None
        self.script_globals = vars(sys.modules["__main__"])

        if not self._wants(live.name):
            return

        layouts = self._kept[kernel]

        if layout in layouts:
            layouts[layout].calls = (layouts[layout].calls or 0) + 1
        elif len(layouts) >= self._limit:
            self._note(f"`{live.name}` has over {self._limit} layouts; --limit takes more.")
        elif not is_capturing():
            arguments = copies(live.probe().call.arguments)
            layouts[layout] = dataclasses.replace(live, args=arguments, calls=1)

    def _likely(self, probe: Probe, layout: Hashable) -> Bound:
        """At a likely configuration: the first one has many times as many programs."""
        key = (probe.handle, layout)
        self._schedules[key] = self._schedules.get(key) or probe.schedules[0]

        return probe.bound(self._schedules[key])

    def _interpret(self, name: str, probe: Probe, bound: Bound) -> None:
        obstacle = interpreter.obstacle(probe, bound, interpreter.MAX_SECONDS)
        obstacle = obstacle or interpreter.misreading(probe)

        try:
            if obstacle is None:
                return bound.run(probe.call)
        except InterpreterError as error:
            if not isinstance(error.__cause__, NotImplementedError):
                raise

            obstacle = f"the interpreter cannot run it ({one_line(error)})"

        result = "a simulated result" if run_simulated(probe) else "no result"
        self._note(f"The script got {result} from `{name}`, since {obstacle}.")


def _name_of(handle: Handle) -> str:
    """Operator libraries call every kernel ``application``, so the module is part of it."""
    return f"{handle.stock.module}.{handle.stock.name}".removeprefix("__main__.")
