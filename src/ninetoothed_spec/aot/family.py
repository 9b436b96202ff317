"""``build``: one kernel for each configuration, behind a function that takes their numbers."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from ninetoothed_spec.aot.cubins import compiler_key
from ninetoothed_spec.aot.interface import BANNER, header, prototypes
from ninetoothed_spec.aot.kernel import AotKernel
from ninetoothed_spec.aot.library import Library
from ninetoothed_spec.aot.members import OPTIONS, Member
from ninetoothed_spec.aot.meta_tuning import find_winners
from ninetoothed_spec.aot.output import Output
from ninetoothed_spec.aot.workers import generate_files, warn_of_faults
from ninetoothed_spec.compat.gpu import gpu_name
from ninetoothed_spec.compiler.cache import library_digest
from ninetoothed_spec.mode import current_mode
from ninetoothed_spec.stock.aot import as_integer, header_path, launch_error

_NO_SUCH_CONFIGURATION = 1

_AFTER_FAULT = "-after-fault"


class Family:
    """Call it with the applications' arguments, then the numbers of a configuration."""

    def __init__(self, output: Output, members: Sequence[Member]) -> None:
        self._output = output
        longest_first = sorted((member.labels for member in members), key=len, reverse=True)
        self._tensors = list(dict.fromkeys(label for labels in longest_first for label in labels))
        self._integers = list(dict.fromkeys(name for member in members for name in member.key))
        self._find = functools.lru_cache(4096)(self._search)
        digest = _digest(members)
        # Whoever turns to `strict` for a fault's traceback has to meet the fault again.
        reusable = [digest] if current_mode().raises_faults else [digest, digest + _AFTER_FAULT]

        with output.locked():
            if not any(map(output.is_current, reusable)):
                self._build(members, digest)

            self._manifest = manifest = output.manifest()
            self._winners = [m for m in members if m.blueprint.name in manifest.dispatched]
            self._library = Library(output.library)

    def __deepcopy__(self, memo: dict[int, Any]) -> Family:
        return self

    def __call__(self, *args: Any) -> None:
        kernel, passed = self.route(args)
        kernel(*passed)

    def route(self, args: tuple[Any, ...]) -> tuple[AotKernel, tuple[Any, ...]]:
        """The configuration's kernel, and its arguments."""
        numbers = args[len(self._tensors) :]
        missing = self._integers[len(numbers) :]

        if not len(self._tensors) <= len(args) <= len(self._tensors) + len(self._integers) or any(
            name not in OPTIONS for name in missing
        ):
            usage = ", ".join([*self._tensors, *(n.removesuffix("_") for n in self._integers)])

            raise TypeError(f"`{self._output.name}({usage})` cannot take {len(args)} arguments.")

        kernel, positions = self._find(numbers)

        return kernel, tuple(args[position] for position in positions)

    def _search(self, numbers: tuple[Any, ...]) -> tuple[AotKernel, list[int]]:
        given = {name: as_integer(name, value) for name, value in zip(self._integers, numbers)}

        for member in self._winners:
            if member.key.items() <= given.items():
                built = self._manifest.variants[member.blueprint.name]
                kernel = AotKernel(member.blueprint, self._library, built)

                return kernel, list(map(self._tensors.index, member.labels))

        error = launch_error(_NO_SUCH_CONFIGURATION)
        error.args = (f"{error} `{self._output.name}` was not built for {numbers}.",)

        raise error

    def _build(self, members: Sequence[Member], digest: str) -> None:
        with self._output.staged() as stage:
            generated = generate_files([member.blueprint for member in members])
            warn_of_faults(self._output.name, generated.faults)
            stage.digest = digest + _AFTER_FAULT * bool(generated.faults)
            stage.add(generated.files)
            winners = find_winners(members, lambda: Library(stage.link()))
            stage.variants = generated.variants
            stage.dispatched = [winner.blueprint.name for winner in winners]
            stage.add(self._dispatcher(members, winners))
            stage.link()

    def _dispatcher(self, members: Sequence[Member], winners: Sequence[Member]) -> dict[str, str]:
        name, tensors = self._output.name, [f"{label}_" for label in self._tensors]
        # A parameter of `premake` may have the name of one of the application's.
        integers = {key: f"{key}config" if key in tensors else key for key in self._integers}
        launch, variant = prototypes(name, tensors, list(integers.values()))

        def function(head: str, prefix: str, first: list[str], otherwise: object) -> str:
            lines = [f"{head} {{"]

            for member in winners:
                tests = " && ".join(f"{integers[key]} == {n}" for key, n in member.key.items())
                passed = ", ".join([*first, *(f"{label}_" for label in member.labels)])
                lines.append(f"    if ({tests or 'true'})")
                lines.append(f"        return {prefix}{member.blueprint.name}({passed});")

            return "\n".join([*lines, f"    return {otherwise};", "}"])

        includes = [f'#include "{n}.h"' for n in (name, *(m.blueprint.name for m in members))]
        sections = [
            "\n".join([BANNER, *includes]),
            function(launch, "launch_", ["stream"], _NO_SUCH_CONFIGURATION),
            function(variant, "variant_of_", [], "nullptr"),
        ]

        return {
            f"{name}.h": header(name, tensors, list(integers.values())),
            f"{name}.cpp": "\n\n".join(sections) + "\n",
        }


class LazyFamily:
    """Builds on first use."""

    def __init__(self, build: Callable[[], Any]) -> None:
        self.built = functools.cache(build)

    def __deepcopy__(self, memo: dict[int, Any]) -> LazyFamily:
        return self

    def __call__(self, *args: Any) -> None:
        self.built()(*args)


def _digest(members: Sequence[Member]) -> str:
    """Of the generated code itself, since `premake`'s text does not show what it calls."""
    gpu = gpu_name() if any(member.tuned for member in members) else None
    compiler = compiler_key(members[0].blueprint.architecture)
    parts = (list(members), gpu, str(header_path()), compiler, library_digest())

    return hashlib.sha256(repr(parts).encode()).hexdigest()
