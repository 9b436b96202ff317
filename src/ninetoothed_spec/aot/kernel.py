"""One AOT kernel: building it, calling it, and saying which variant a call takes."""

from __future__ import annotations

import functools
import os
from typing import Any

from ninetoothed_spec.aot.blueprint import Blueprint
from ninetoothed_spec.aot.library import Library, check_count, check_tensor
from ninetoothed_spec.aot.output import Output
from ninetoothed_spec.aot.variants import Candidate, Menu, used_arguments
from ninetoothed_spec.aot.workers import generate_files, warn_of_faults
from ninetoothed_spec.ir.expr import evaluate
from ninetoothed_spec.ir.signature import Role


class AotKernel:
    """Call it with the application's arguments, as the function that stock returns."""

    def __init__(self, blueprint: Blueprint, library: Library) -> None:
        self.blueprint = blueprint
        self._built = library.variants[blueprint.name]
        kernel, _ = blueprint.read()
        self._used = used_arguments(kernel, blueprint.hints)
        self._indexed = frozenset(access.argument for access in kernel.accesses)
        self._launch = library.launcher(blueprint, self._used, self._indexed)

    def __deepcopy__(self, memo: dict[int, Any]) -> AotKernel:
        return self

    def __call__(self, *args: Any) -> None:
        self._launch(*args)

    @functools.cached_property
    def menu(self) -> Menu:
        """Without the candidates that the build left out."""
        menu = Menu(self.blueprint)
        menu.candidates = [c for c in menu.candidates if c.name in self._built]

        return menu

    def preview(self, args: tuple[Any, ...]) -> tuple[Candidate | None, dict[str, int]]:
        """The candidate, unless the grid is empty, and the values that its guard saw."""
        kernel = self.menu.kernel
        labels = list(kernel.signature.arguments)
        check_count(self.blueprint, args)
        tensors = {n: v for n, v in zip(labels, args) if n in self._used and kernel.sizes[n]}
        values = dict(self.menu.constants)

        for label, tensor in tensors.items():
            check_tensor(self.blueprint, label, tensor, label in self._indexed)

        for name, parameter in kernel.signature.parameters.items():
            if (tensor := tensors.get(parameter.argument or "")) is None:
                continue

            if parameter.role is Role.POINTER:
                values[name] = tensor.data_ptr()
            else:
                read = tensor.size if parameter.role is Role.SIZE else tensor.stride
                values[name] = read(parameter.dim)

        if (programs := evaluate(kernel.grid, values) or 0) <= 0:
            return None, values

        if programs >= 2**31 or (chosen := self.menu.choose(values)) is None:
            raise OverflowError(f"`{kernel.name}` would refuse this call, which is too large.")

        return chosen, values


def build_kernel(blueprint: Blueprint, folder: str | os.PathLike[str] | None) -> AotKernel:
    output = Output(blueprint.name, folder)
    # A kernel that cannot be built is refused before anything is written.
    blueprint.read()

    with output.locked(), output.staged() as stage:
        files, faults = generate_files([blueprint])
        warn_of_faults(blueprint.name, faults)
        stage.add(files)

        return AotKernel(blueprint, Library(stage.link()))
