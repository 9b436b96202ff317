"""Keeps a copy of each distinct launch that a script makes."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Hashable, Iterator
from typing import Any
from unittest import mock

from torch.compiler import is_compiling
from triton.runtime.errors import InterpreterError

from ninetoothed_spec.compiler.schedule import Schedule
from ninetoothed_spec.runtime.handle import Handle
from ninetoothed_spec.runtime.layout import layout_of
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.stock.lifetime import is_capturing
from ninetoothed_spec.workbench import interpreter
from ninetoothed_spec.workbench.errors import one_line
from ninetoothed_spec.workbench.subject import Subject
from ninetoothed_spec.workbench.tensors import copies


class Recorder:
    """:param wanted: Text that a kernel's name must contain.
    :param limit: Layouts to keep for each kernel.
    """

    def __init__(self, wanted: str, limit: int) -> None:
        self._wanted = wanted
        self._limit = limit
        self._kept: dict[str, dict[Hashable, Subject]] = collections.defaultdict(dict)
        self._notes: dict[str, None] = {}
        self._schedules: dict[Hashable, Schedule] = {}
        self.names: dict[str, None] = {}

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
                hash(layout := layout_of(handle.runner.binder.bind(args, kwargs)))
            except Exception:
                # The launch itself says what is wrong with the call, or hands it to stock.
                return launch(handle, args, kwargs)

            self._record(handle, layout, args, kwargs)

            if handle.stock.is_interpreted:
                self._interpret(Probe(handle, args, kwargs), layout)
            else:
                launch(handle, args, kwargs)

        def call_through_launch(handle: Handle, /, *args: Any, **kwargs: Any) -> None:
            if is_compiling():
                return call(handle, *args, **kwargs)

            handle.launch(args, handle.renamed(kwargs))

        with mock.patch.multiple(Handle, launch=record_and_launch, __call__=call_through_launch):
            yield

    def _record(
        self, handle: Handle, layout: Hashable, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.names[name := _name_of(handle)] = None

        if self._wanted not in name:
            return

        layouts = self._kept[handle.runner.identity.token]

        if layout in layouts:
            layouts[layout].calls = (layouts[layout].calls or 0) + 1
        elif len(layouts) >= self._limit:
            self._notes[f"`{name}` has over {self._limit} layouts; --limit takes more."] = None
        elif not is_capturing():
            arguments = copies(handle.runner.check(args, kwargs).arguments)
            layouts[layout] = Subject(name, handle, arguments, calls=1)

    def _interpret(self, probe: Probe, layout: Hashable) -> None:
        """At a likely configuration: the first one has many times as many programs."""
        key = (probe.handle, layout)
        self._schedules[key] = self._schedules.get(key) or probe.schedules[0]
        bound = probe.bound(self._schedules[key])

        obstacle = interpreter.obstacle(probe, bound, interpreter.MAX_SECONDS)

        try:
            if obstacle is None:
                return bound.run(probe.call)
        except InterpreterError as error:
            if not isinstance(error.__cause__, NotImplementedError):
                raise

            obstacle = f"the interpreter cannot run it ({one_line(error)})"

        name = _name_of(probe.handle)
        self._notes[f"The script got no result from `{name}`, since {obstacle}."] = None


def _name_of(handle: Handle) -> str:
    """Operator libraries call every kernel ``application``, so the module is part of it."""
    return f"{handle.stock.module}.{handle.stock.name}".removeprefix("__main__.")
