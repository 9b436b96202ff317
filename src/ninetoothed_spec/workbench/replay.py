"""Runs a launch again, on copies of its tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, Protocol

import torch

from ninetoothed_spec.compat.pytorch import device_module
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.memory import bytes_around, distinct_elements
from ninetoothed_spec.runtime.probe import Probe
from ninetoothed_spec.workbench.document import has_gpu
from ninetoothed_spec.workbench.subject import Subject
from ninetoothed_spec.workbench.tensors import copies


class Runnable(Protocol):
    def run(self, call: Call) -> None: ...


Bind = Callable[[Probe], Runnable]


class Replay:
    """Copies of a call's tensors, after a run of ``bind`` if there is one."""

    def __init__(self, subject: Subject, bind: Bind | None) -> None:
        args = copies(subject.args if has_gpu() else map(_off_meta, subject.args))
        self._probe = probe = dataclasses.replace(subject, args=args).probe()
        self.outputs = probe.tensors(probe.effects.writes)

        if bind is not None:
            bind(probe).run(probe.call)

        if has_gpu():
            device_module().synchronize()

    def surroundings(self) -> dict[str, torch.Tensor]:
        """The memory of every tensor. It clears the outputs, so it comes last."""
        for tensor in self.outputs.values():
            distinct_elements(tensor).zero_()

        tensors = self._probe.tensors(frozenset(self._probe.handle.signature.parameters))

        return {name: bytes_around(tensor) for name, tensor in tensors.items()}


def _off_meta(value: Any) -> Any:
    """A meta tensor stands for an unused argument, and the interpreter takes none."""
    if isinstance(value, torch.Tensor) and value.is_meta:
        return torch.zeros((), dtype=value.dtype).expand(value.shape)

    return value
