"""Compiles a typed launch, and runs it without asking Triton what its arguments are like."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from triton.runtime.errors import OutOfResources

from ninetoothed_spec.arith.guard_function import guard_function
from ninetoothed_spec.compat.compiling import compile_source, launch_compiled, type_of
from ninetoothed_spec.compat.driver import current_target
from ninetoothed_spec.compiler import cache
from ninetoothed_spec.compiler.binary import Binary, Encoding
from ninetoothed_spec.compiler.call import Call
from ninetoothed_spec.compiler.program import Argument, Descriptor, Integer, Launch, Program, Scalar
from ninetoothed_spec.compiler.source import typed_source
from ninetoothed_spec.runtime.direct import Direct
from ninetoothed_spec.runtime.keys import constant_key, scalar_type
from ninetoothed_spec.runtime.launch import Bound
from ninetoothed_spec.runtime.layout import is_portable
from ninetoothed_spec.runtime.loader import Loader, binary_of, options_of
from ninetoothed_spec.runtime.modules import Loaded, onto_device
from ninetoothed_spec.stock.cpu import has_device


class Code:
    """For the current device.

    :param call: Any of the program's typing.
    :ivar key: Equal for launches that take the same code.
    """

    def __init__(self, loader: Loader, program: Program, launch: Launch, call: Call) -> None:
        self._loader, self._launch, self._variant = loader, launch, program.name
        self._types = [_type_of(argument, program, call) for argument in launch.arguments]
        values = call.named(program.schedule)
        self._constants = {
            position: values[argument.name]
            for position, argument in enumerate(launch.arguments)
            if isinstance(argument, Scalar) and self._types[position] == "constexpr"
        }
        aligned = (getattr(argument, "is_aligned", False) for argument in launch.arguments)
        constants = (repr(constant_key(value)) for value in self._constants.values())
        self._compilation = (*self._types, *aligned, *constants)
        self._target = current_target()
        self.key = loader.key(launch, (*self._compilation, *self._constants.values()))
        self.binary: Binary | None = None
        self._kernel: Any = None

    def job(self) -> Callable[[], None]:
        """What any thread may call to make it ready."""
        loader, launch = self._loader, self._launch
        is_plain = all(is_portable(value) for value in self._constants.values())
        name = (
            is_plain
            and not loader.stock.is_interpreted
            and loader.entry_for(launch, self._compilation)
        )
        self.binary = cache.load(name, (Binary, Encoding)) if name else None

        if self.binary is None:
            loader.note(launch, self.key, self._variant)
            loader.function(launch, list(self._constants.values()))

        def compile() -> None:
            if self.binary is None and not loader.stock.is_interpreted:
                self.binary = binary_of(self._compiled)

                if name and self.binary:
                    cache.save(name, self.binary)

        return compile

    def load(self, is_direct: bool) -> None:
        """:raises OutOfResources: If the device cannot run it."""
        if is_direct and self.binary:
            if self.loaded is None:
                raise OutOfResources(self.binary.shared_bytes, 0, "shared memory or registers")
        elif not self._loader.stock.is_interpreted and has_device():
            # This builds Triton's launcher.
            self._compiled[1, 1, 1]

    @cached_property
    def loaded(self) -> Loaded | None:
        return onto_device(self.binary) if self.binary else None

    def submit(self, launch: Launch, arguments: Sequence[Any], grid: int, warmup: bool) -> Any:
        if self._loader.stock.is_interpreted:
            return self._loader.submit(launch, arguments, grid, warmup)

        if not warmup:
            for hook in self._compiled.src.fn.pre_run_hooks:
                hook(*arguments, num_warps=launch.num_warps, num_stages=launch.num_stages)

            launch_compiled(self._compiled, grid, arguments, self._types)

        return self._compiled

    @property
    def _compiled(self) -> Any:
        # Before Python 3.12, a `cached_property` has one lock for all objects.
        if self._kernel is None:
            self._kernel = self._compile()

        return self._kernel

    def _compile(self) -> Any:
        launch = self._launch
        function = self._loader.function(launch, list(self._constants.values()))
        source = typed_source(function, launch, self._types, self._constants)

        return compile_source(source, self._target, options_of(launch))


class Compiled(NamedTuple):
    """:param codes: One for each launch.
    :param holds: Its guard.
    :param rank: Lower ones are tried first, and among equals those whose ``point`` is nearest.
    """

    program: Program
    codes: tuple[Code, ...]
    holds: Callable[[Mapping[str, Any]], bool]
    rank: int
    point: tuple[float, ...]

    @staticmethod
    def of(
        program: Program, codes: Sequence[Code], rank: int, point: tuple[float, ...]
    ) -> Compiled:
        holds = guard_function(check.condition for check in program.guard)

        return Compiled(program, tuple(codes), holds, rank, point)


class Served(Bound):
    """It runs the code that it is given, whatever Triton would specialize on."""

    def __init__(
        self,
        compiled: Compiled,
        call: Call,
        loader: Loader,
        direct: Direct | None,
        without_buffers: Callable[[Call], Bound],
    ) -> None:
        super().__init__(compiled.program, call, loader, direct, without_buffers)
        self._codes = compiled.codes

    def _load(self, position: int, call: Call) -> Loaded | None:
        return self._codes[position].loaded

    def _submit(self, position: int, call: Call, values: Mapping[str, Any], warmup: bool) -> Any:
        launch = self._launches[position]
        arguments, grid = self._arguments(launch, values), self._evaluate(launch.grid)

        return self._codes[position].submit(launch, arguments, grid, warmup)

    def _submitter(self, position: int, arguments: list[Any]) -> Callable[..., Any]:
        code, launch = self._codes[position], self._launches[position]
        grid = self._evaluate(launch.grid)

        return lambda *given: code.submit(launch, given, grid, warmup=False)


def _type_of(argument: Argument, program: Program, call: Call) -> Any:
    def pointer_type(name: str) -> str:
        dtypes = {buffer.name: getattr(torch, buffer.dtype) for buffer in program.buffers}
        dtype = dtypes[name] if name in dtypes else call.values[name].dtype

        return str(type_of(torch.empty(0, dtype=dtype, device="meta")))

    match argument:
        case Integer(_, width):
            return f"i{width}"
        case Descriptor(pointer, _, _, box):
            return f"tensordesc<{pointer_type(pointer)[1:]}{list(box)}>"
        case Scalar(name):
            is_constant = call.signature.parameters[name].is_constexpr

            return "constexpr" if is_constant else scalar_type(call.values[name])

    return pointer_type(argument.name)
