"""Lets one process run an operator with stock's kernel and with the library's.

An operator makes its kernel once and keeps it, so what it gets from ``ninetoothed.make`` is a
stand-in that passes each call to the kernel of the side that is running.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar
from unittest import mock

import ninetoothed
import torch
import triton

import ninetoothed_spec
from ninetoothed_spec.operators.linear import NUM_STAGES

STOCK_MAKE = ninetoothed.make


class Side:
    """Its kernels are its own, so its first call makes and tunes them."""

    running: ClassVar[Side]

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make
        self._kernels: dict[_StandIn, Any] = {}
        self._reports: list[ninetoothed_spec.Report] | None = None

    def run(self, operator: Callable[..., Any], *inputs: Any) -> Any:
        Side.running = self

        return operator(*inputs)

    def explain(self, operator: Callable[..., Any], *inputs: Any) -> ninetoothed_spec.Report:
        """Of the operator's last launch."""
        reports: list[ninetoothed_spec.Report] = []
        self._reports = reports

        try:
            self.run(operator, *inputs)
        finally:
            self._reports = None

        return reports[-1]

    def launch(self, stand_in: _StandIn, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if (kernel := self._kernels.get(stand_in)) is None:
            with mock.patch.object(ninetoothed, "make", STOCK_MAKE):
                kernel = self._kernels[stand_in] = self._make(*stand_in.args, **stand_in.options)

        kernel(*args, **kwargs)

        if self._reports is not None:
            self._reports.append(ninetoothed_spec.explain(kernel, *args, **kwargs))


class _StandIn:
    def __init__(self, *args: Any, **options: Any) -> None:
        self.args, self.options = args, options

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        Side.running.launch(self, args, kwargs)


def stock_make(blocks: Mapping[str, Any]) -> Callable[..., Any]:
    """:param blocks: For the arrangement. With any, the stages are bounded too."""

    def make(arrangement: Callable[..., Any], *args: Any, **options: Any) -> Any:
        bounded = functools.partial(arrangement, **blocks)
        kernel = STOCK_MAKE(bounded, *args, **options | {"num_stages": NUM_STAGES})

        return _taking_meta_tensors(kernel) if triton.knobs.runtime.interpret else kernel

    return make if blocks else STOCK_MAKE


def _taking_meta_tensors(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """ntops' attention passes one for an absent mask, and the interpreter cannot copy it."""

    def real(arg: Any) -> Any:
        return torch.zeros_like(arg, device="cpu") if getattr(arg, "is_meta", False) else arg

    return lambda *args: kernel(*map(real, args))


def install() -> None:
    """It is not undone, so it is for a process of its own."""
    ninetoothed.make = _StandIn
