"""One AOT kernel: building it, calling it, and saying which variant a call takes."""

from __future__ import annotations

import functools
import os
from collections.abc import Container
from typing import Any

from ninetoothed_spec.aot.blueprint import Blueprint
from ninetoothed_spec.aot.library import Library, check_count, check_tensor
from ninetoothed_spec.aot.output import Output
from ninetoothed_spec.aot.variants import Dispatch, used_arguments
from ninetoothed_spec.aot.workers import generate_files, warn_of_faults
from ninetoothed_spec.compiler.program import Program
from ninetoothed_spec.guards.formulas import PROGRAMS
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.signature import Role
from ninetoothed_spec.memory import address_of


class AotKernel:
    """Call it with the application's arguments, as the function that stock returns.

    :param built: The labels of the programs that the library holds.
    """

    def __init__(self, blueprint: Blueprint, library: Library, built: Container[str]) -> None:
        self.blueprint = blueprint
        self._built = built
        kernel, _ = blueprint.read()
        self._used = used_arguments(kernel, blueprint.hints)
        self._indexed = frozenset(access.argument for access in kernel.accesses)
        self._launch = library.launcher(blueprint, self._used, self._indexed)

    def __deepcopy__(self, memo: dict[int, Any]) -> AotKernel:
        return self

    def __call__(self, *args: Any) -> None:
        self._launch(*args)

    @functools.cached_property
    def dispatch(self) -> Dispatch:
        """Without the programs that the build left out."""
        dispatch = Dispatch(self.blueprint)
        dispatch.programs = {n: p for n, p in dispatch.programs.items() if n in self._built}

        return dispatch

    def preview(self, args: tuple[Any, ...]) -> tuple[Program | None, dict[str, int]]:
        """The program, unless the grid is empty, and the values that its guard saw."""
        kernel = self.dispatch.kernel
        labels = list(kernel.signature.arguments)
        check_count(self.blueprint, args)
        tensors = {n: v for n, v in zip(labels, args) if n in self._used and kernel.sizes[n]}
        values = dict(self.dispatch.constants)

        for label, tensor in tensors.items():
            check_tensor(self.blueprint, label, tensor, label in self._indexed)

        for name, parameter in kernel.signature.parameters.items():
            if (tensor := tensors.get(parameter.argument or "")) is None:
                continue

            if parameter.role is Role.POINTER:
                values[name] = address_of(tensor, labels.index(str(parameter.argument)))
            else:
                read = tensor.size if parameter.role is Role.SIZE else tensor.stride
                values[name] = read(parameter.dim)

        if (programs := evaluate(kernel.grid, values) or 0) <= 0:
            return None, values

        if programs >= 2**31 or (chosen := self.dispatch.choose(values)) is None:
            raise OverflowError(f"`{kernel.name}` would refuse this call, which is too large.")

        return chosen, values | {PROGRAMS: programs}


def build_kernel(blueprint: Blueprint, folder: str | os.PathLike[str] | None) -> AotKernel:
    output = Output(blueprint.name, folder)
    # A kernel that cannot be built is refused before anything is written.
    blueprint.read()

    with output.locked(), output.staged() as stage:
        generated = generate_files([blueprint])
        warn_of_faults(blueprint.name, generated.faults)
        stage.add(generated.files)
        stage.variants = generated.variants

        return AotKernel(blueprint, Library(stage.link()), stage.variants[blueprint.name])
