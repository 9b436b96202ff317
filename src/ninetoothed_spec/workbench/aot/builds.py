"""Notes each AOT kernel that is built."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

from ninetoothed_spec.aot import blueprint as blueprints
from ninetoothed_spec.aot import entry
from ninetoothed_spec.aot.blueprint import Blueprint
from ninetoothed_spec.aot.family import Family
from ninetoothed_spec.aot.kernel import AotKernel
from ninetoothed_spec.aot.library import Library
from ninetoothed_spec.aot.members import Member
from ninetoothed_spec.aot.output import Output
from ninetoothed_spec.stock.generate import Request, Stock
from ninetoothed_spec.workbench.aot.built import Built

_UNBOUNDED = 2**31


class Builds:
    """:param compiles: Whether the variants are compiled.
    :ivar groups: For each build, its kernel or the configurations that it dispatches to.
    :ivar script_globals: Those of the script, once it has built a kernel.
    """

    def __init__(self, compiles: bool) -> None:
        self.groups: list[list[Built]] = []
        self.script_globals: dict[str, Any] = {}
        self._compiles = compiles
        self._generated: dict[int, tuple[Stock, int]] = {}
        self._by_blueprint: dict[int, Built] = {}

    def find(self, kernel: AotKernel) -> Built | None:
        """``None`` while its build lasts, which may time it."""
        return self._by_blueprint.get(id(kernel.blueprint))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        generate, build_kernel = vars(blueprints)["generate"], vars(entry)["build_kernel"]
        build_family = Family.__init__

        def generate_and_note(request: Request) -> Stock:
            stock: Stock = generate(request)
            # The blueprint holds the same tuple, and nothing else of `stock`.
            self._generated[id(stock.arguments)] = stock, _max_size(request)

            return stock

        def build_kernel_and_note(blueprint: Blueprint, folder: Any) -> AotKernel:
            kernel: AotKernel = build_kernel(blueprint, folder)
            self.groups.append([self._note(blueprint.name, blueprint, lambda: kernel)])

            return kernel

        def build_family_and_note(
            family: Family, output: Output, members: Sequence[Member]
        ) -> None:
            build_family(family, output, members)
            self._note_family(output, [member.blueprint for member in members])

        with (
            mock.patch.object(blueprints, "generate", generate_and_note),
            mock.patch.object(entry, "build_kernel", build_kernel_and_note),
            mock.patch.object(Family, "__init__", build_family_and_note),
        ):
            yield

    def _note_family(self, output: Output, members: Sequence[Blueprint]) -> None:
        # Now, since the script may delete the folder.
        manifest, library = output.manifest(), Library(output.library)

        def load(blueprint: Blueprint) -> AotKernel:
            return AotKernel(blueprint, library, manifest.variants[blueprint.name])

        winners = (blueprint for blueprint in members if blueprint.name in manifest.dispatched)
        self.groups.append(
            [self._note(output.name, b, functools.partial(load, b)) for b in winners]
        )

    def _note(self, name: str, blueprint: Blueprint, load: Callable[[], AotKernel]) -> Built:
        stock, max_size = self._generated[id(blueprint.arguments)]
        built = Built(name, blueprint, stock, max_size, self._compiles, load)
        self._by_blueprint[id(blueprint)] = built
        self.script_globals = vars(sys.modules["__main__"])

        return built


def _max_size(request: Request) -> int:
    tensors = inspect.get_annotations(request.func).values()
    sizes = (size for tensor in tensors for size in tensor.source.shape)

    return min((getattr(size, "upper_bound", _UNBOUNDED) for size in sizes), default=_UNBOUNDED)
